package format

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
)

type part struct {
	Name    string  `json:"name"`
	Unknown Unknown `json:"-"`
}

type Body struct {
	Count   uint64  `json:"count,omitempty"`
	Lead    *part   `json:"lead,omitempty"`
	Parts   []part  `json:"parts,omitempty"`
	Unknown Unknown `json:"-"`
}

type whole struct {
	Format int `json:"format"`
	*Body
}

func rewrite(t *testing.T, text string, change func(*Body)) string {
	t.Helper()
	value := whole{Body: &Body{}}
	if err := Decode([]byte(text), &value, 1); err != nil {
		t.Fatal(err)
	}
	change(value.Body)
	data, err := Encode(value)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestUnknownFieldsFollowTheirObject(t *testing.T) {
	got := rewrite(t,
		`{"format":1,"count":3,"step":18446744073709551615,"lead":{"name":"a","x":1},"parts":[{"name":"b","x":2},{"name":"c","x":[{}]}]}`,
		func(b *Body) { b.Count, b.Lead, b.Parts = 0, &part{Name: "new"}, b.Parts[1:] })
	if want := `{"format":1,"lead":{"name":"new"},"parts":[{"name":"c","x":[{}]}],"step":18446744073709551615}`; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestAnyAddedFieldSurvivesARewrite(t *testing.T) {
	values := []string{`null`, `0`, `-1.50`, `9007199254740993`, `"é<\n"`, `[]`, `[1,{"name":"z"}]`, `{"count":{}}`, `false`}
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		added := func() (text string) {
			for i := range random.IntN(3) {
				text += fmt.Sprintf(`,"later_%d":%s`, i, values[random.IntN(len(values))])
			}
			return text
		}
		text := fmt.Sprintf(`{"format":1,"count":%d,"lead":{"name":"a"%s},"parts":[{"name":"b"%s},{"name":"c"%s}]%s}`,
			random.Uint64()|1, added(), added(), added(), added())
		rewritten := rewrite(t, text, func(*Body) {})
		var want, got any
		if err := errors.Join(parse([]byte(text), &want), parse([]byte(rewritten), &got)); err != nil || !reflect.DeepEqual(want, got) {
			t.Fatalf("seed %d: %s became %s (%v)", seed, text, rewritten, err)
		}
	}
}

func TestWhatCannotBeRead(t *testing.T) {
	for text, want := range map[string]string{
		`{"format":2}`:                  "its format is 2, and this release reads up to 1",
		`{"count":"many","format":2}`:   "its format is 2",
		`{"count":1}`:                   "no format version",
		`{"format":1,"count":"many"}`:   "cannot unmarshal",
		`{"format":1} {"format":1}`:     "after top-level value",
		`{"format":1,"parts":[{"name":`: "unexpected end",
	} {
		err := Decode([]byte(text), &whole{Body: &Body{}}, 1)
		if err == nil || !strings.Contains(err.Error(), want) || errors.Is(err, ErrNewer) != strings.Contains(want, "is 2") {
			t.Errorf("%s gives %v, want %q", text, err, want)
		}
	}
}
