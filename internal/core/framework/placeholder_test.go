package framework

import (
	"os"
	"strings"
	"testing"
)

func TestPlaceholders(t *testing.T) {
	for arg, want := range map[string]string{
		"@{rank} of @{world_size}, @{local_rank} of @{local_size}":  "4 of 5, 1 of 2",
		"@{node_rank} of @{num_nodes}, @{role_node_rank}":           "2 of 3, 1",
		"@{role} @{role_rank} of @{role_size}":                      "a 2 of 3",
		"@{generation} @{restart_count} @{world_file} @{interface}": "4 1 /shared/world.json eth1",
		"@{address} @{port} @{endpoint}":                            "fd00::3 301 [fd00::3]:301",
		"@{master} @{master_addr} @{master_port}":                   "10.0.0.1:9000 10.0.0.1 9000",
		"@{master:b} @{port:b} @{world_size:b} @{num_nodes:b}":      "10.0.0.2:9001 200 2 1",
		"@{hosts} @{hosts:a}":                                       "10.0.0.1,10.0.0.2,fd00::3 10.0.0.1,fd00::3",
		"@{endpoints:a}":                                            "10.0.0.1:100,[fd00::3]:300,[fd00::3]:301",
		`@@{rank} me@host {"a":{"b":1}} {{x}} $(y) @ @`:             `@{rank} me@host {"a":{"b":1}} {{x}} $(y) @ @`,
		"": "",
	} {
		l := mustLaunch(t, member("none", "a", 1), member("none", "b", 2), member("none", "a", 2, withArgs(arg), at("fd00::3")))[4]
		if len(l.Argv) != 2 || l.Argv[1] != want {
			t.Errorf("%s became %q, want %q", arg, l.Argv[1:], want)
		}
	}
}

func TestAPortPlaceholderReservesPorts(t *testing.T) {
	for arg, want := range map[string]int{"@{rank}": 0, "@{port}": 2, "@{endpoints:x}": 2} {
		if traits, err := Inspect(member("torch", "trainer", 2, withArgs(arg))); err != nil || traits.Ports != want {
			t.Errorf("%s: %+v, %v", arg, traits, err)
		}
	}
}

func TestPlaceholderRefusals(t *testing.T) {
	using := func(arg string, changes ...func(*Task)) Task {
		return member("none", "a", 1, append(changes, withArgs("fine", arg))...)
	}
	wantRefusals(t, map[string][]Task{
		`args[1] = "x@{rnak}": unknown placeholder "@{rnak}"`: {using("x@{rnak}")},
		`unknown placeholder "@{}"`:                           {using("@{}")},
		"no closing":                                          {using("@{rank")},
		"@{rank} takes no role":                               {using("@{rank:a}")},
		"no role after the colon":                             {using("@{hosts:}")},
		`no role "b", only a`:                                 {using("@{hosts:b}")},
		`role "b" on node-1 has no port`:                      {using("@{endpoints:b}"), member("torch", "b", 1)},
		"no interface of this machine":                        {using("@{interface}", func(t *Task) { t.Interface = "" })},
	})
}

func TestEveryPlaceholderIsInTheManual(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/frameworks/none.md")
	if err != nil {
		t.Fatal(err)
	}
	for name := range placeholders {
		if !strings.Contains(string(manual), "`@{"+name+"}`") {
			t.Errorf("@{%s} is missing", name)
		}
	}
}

func FuzzPlaceholders(f *testing.F) {
	for _, seed := range []string{"@{rank}", "a@@{b}@{hosts:trainer}", "@{", "@@@{port:}", "}@"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, arg string) {
		if launches, err := launch(member("none", "trainer", 1, withArgs(arg))); err == nil && len(launches[0].Argv) != 2 {
			t.Errorf("one argument became %q", launches[0].Argv[1:])
		}
		if len(arg) >= maxExecString {
			return
		}
		escaped := strings.ReplaceAll(arg, "@{", "@@{")
		if got := mustLaunch(t, member("none", "trainer", 1, withArgs(escaped)))[0].Argv[1]; got != arg {
			t.Errorf("%q became %q, want %q", escaped, got, arg)
		}
	})
}
