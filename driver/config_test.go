package driver

import (
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/msgpack"

	"nomad-driver-elastic/internal/core/jobspec"
	"nomad-driver-elastic/internal/nomadplugin"
)

func TestEveryJobspecFieldIsInTheSchemaAndTheDocs(t *testing.T) {
	page, err := os.ReadFile("../docs/jobspec.md")
	if err != nil {
		t.Fatal(err)
	}
	fields := reflect.VisibleFields(reflect.TypeFor[jobspec.Raw]())
	if len(fields) != len(taskSchema) {
		t.Errorf("%d fields, and %d in the schema", len(fields), len(taskSchema))
	}
	for _, field := range fields {
		name := field.Tag.Get("json")
		if _, ok := taskSchema[name]; !ok || !strings.Contains(string(page), "`"+name) {
			t.Errorf("%s is missing from the schema or from docs/jobspec.md", name)
		}
	}
}

func configured(t *testing.T, given map[string]cty.Value) (*settings, error) {
	t.Helper()
	values := map[string]cty.Value{}
	for name, kind := range pluginSchema.Type().AttributeTypes() {
		if values[name] = given[name]; given[name] == cty.NilVal {
			values[name] = cty.NullVal(kind)
		}
	}
	packed, err := msgpack.Marshal(cty.ObjectVal(values), pluginSchema.Type())
	if err != nil {
		t.Fatal(err)
	}
	var d driver
	err = d.configure(nomadplugin.Config{Block: packed})
	return d.settings.Load(), err
}

func TestEmptyPluginConfig(t *testing.T) {
	s, err := configured(t, nil)
	if err != nil || s.Prefix != "elastic" || s.DefaultUser != "nobody" || s.AllowRoot || !s.Consul.Enabled {
		t.Errorf("got %+v, %v", s, err)
	}
}

func TestBadPluginConfigNamesTheField(t *testing.T) {
	for field, value := range map[string]string{"prefix": "a/../b", "state_dir": "relative"} {
		if _, err := configured(t, map[string]cty.Value{field: cty.StringVal(value)}); err == nil || !strings.HasPrefix(err.Error(), field+` = "`+value) {
			t.Errorf("%s: %v", field, err)
		}
	}
}

func TestStateDirThatOthersCanWriteIsRefused(t *testing.T) {
	s := settings{pluginConfig: pluginConfig{StateDir: t.TempDir()}}
	for mode, accepted := range map[os.FileMode]bool{0o700: true, 0o777: false} {
		if err := os.Chmod(s.StateDir, mode); err != nil {
			t.Fatal(err)
		}
		if err := s.prepareStateDir(); (err == nil) != accepted {
			t.Errorf("mode %v: %v", mode, err)
		}
	}
}
