package schema

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/zclconf/go-cty/cty/json"
	"github.com/zclconf/go-cty/cty/msgpack"
)

var (
	inner  = Object{"port": Attr(Number)}
	sample = Object{
		"name":  Attr(String).Required(),
		"on":    Attr(Bool),
		"args":  Attr(List(String)),
		"tags":  Attr(Map(String)),
		"one":   Block(inner),
		"other": BlockList(inner).Required(),
	}
)

type innerConfig struct {
	Port *int `json:"port"`
}

type sampleConfig struct {
	Name  string            `json:"name"`
	On    bool              `json:"on"`
	Args  []string          `json:"args"`
	Tags  map[string]string `json:"tags"`
	One   *innerConfig      `json:"one"`
	Other []innerConfig     `json:"other"`
}

func pack(t testing.TB, text string) []byte {
	t.Helper()
	value, err := json.Unmarshal([]byte(text), sample.Type())
	if err != nil {
		t.Fatal(err)
	}
	packed, err := msgpack.Marshal(value, sample.Type())
	if err != nil {
		t.Fatal(err)
	}
	return packed
}

const everything = `{"name": "a", "on": false, "args": ["x"], "tags": {"k": "v"}, "one": {"port": 0}, "other": [{}, {"port": 7}]}`

func TestDecode(t *testing.T) {
	defaults := sampleConfig{On: true}
	for name, test := range map[string]struct {
		packed []byte
		want   sampleConfig
	}{
		"absent":      {nil, defaults},
		"null":        {pack(t, `null`), defaults},
		"empty":       {pack(t, `{}`), defaults},
		"empty block": {pack(t, `{"one": {}}`), sampleConfig{On: true, One: &innerConfig{}}},
		"everything": {pack(t, everything), sampleConfig{
			Name: "a", Args: []string{"x"}, Tags: map[string]string{"k": "v"}, One: &innerConfig{new(0)}, Other: []innerConfig{{}, {new(7)}},
		}},
	} {
		got := defaults
		if err := sample.Decode(test.packed, &got); err != nil {
			t.Errorf("%s: %v", name, err)
		}
		if diff := cmp.Diff(test.want, got); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestDecodeNamesTheField(t *testing.T) {
	for text, want := range map[string]string{
		`{"one": {"port": 1.5}}`:        "one.port = 1.5: want a whole number",
		`{"other": [{"port": 1e30}]}`:   "other.port = 1e+30: want a whole number",
		`{"other": [{"port": 1e1000}]}`: "other[0].port = +Inf",
		`{"args": ["x", null]}`:         "args[1] is null",
	} {
		if err := sample.Decode(pack(t, text), &sampleConfig{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", text, err, want)
		}
	}
}

func TestDecodeRefusesAFieldThatTheStructLacks(t *testing.T) {
	if err := sample.Decode(pack(t, `{"name": "a"}`), &innerConfig{}); err == nil {
		t.Error("the name was dropped silently")
	}
}

func TestDecodeSurvivesDamage(t *testing.T) {
	for name, test := range map[string]struct {
		schema Object
		packed string
	}{
		"NaN":                {inner, "\x81\xa4port\xcb\x7f\xf8\x00\x00\x00\x00\x00\x00"},
		"four billion items": {Object{"args": Attr(List(String))}, "\x81\xa4args\xdd\xff\xff\xff\xff"},
	} {
		if err := test.schema.Decode([]byte(test.packed), &sampleConfig{}); err == nil || !strings.Contains(err.Error(), "does not match") {
			t.Errorf("%s gave %v", name, err)
		}
	}
}

func TestSpecMarksWhatIsRequired(t *testing.T) {
	fields := sample.Spec().GetObject().GetAttributes()
	if !fields["name"].GetAttr().GetRequired() || fields["on"].GetAttr().GetRequired() || fields["other"].GetBlockList().GetMinItems() != 1 {
		t.Error(fields)
	}
	if got := fields["args"].GetAttr().GetType(); got != "list(string)" {
		t.Errorf("args has the type %s", got)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(pack(f, everything))
	f.Add(pack(f, `{"one": {"port": 1.5}}`))
	f.Fuzz(func(_ *testing.T, packed []byte) { _ = sample.Decode(packed, &sampleConfig{}) })
}
