package worker

import (
	"strings"
	"testing"

	"nomad-driver-elastic/internal/core/jobspec"
)

func TestSpoiltScriptIsNamed(t *testing.T) {
	const crlf, bom = "line ends (CRLF)", "byte order mark"
	for name, c := range map[string]struct {
		job          jobspec.Config
		script, want string
	}{
		"CRLF":                {jobspec.Config{Command: "./go.sh"}, "#!/bin/sh\r\ntrue\r\n", crlf},
		"CRLF with env":       {jobspec.Config{Command: "./go.sh"}, "#!/usr/bin/env python3\r\npass\r\n", crlf},
		"BOM":                 {jobspec.Config{Command: "./go.sh"}, "\ufeff#!/bin/sh\ntrue\n", bom},
		"CRLF given to bash":  {jobspec.Config{Command: "bash", Args: []string{"go.sh"}}, "set -e\r\ntrue\r\n", crlf},
		"BOM in a shell line": {shell("cd . && ./go.sh"), "\ufeff#!/usr/bin/env python3\nprint(1)\n", bom},
		"env -S takes CRLF":   {jobspec.Config{Command: "./go.sh"}, "#!/usr/bin/env -S python3 -u\r\n1 / 0\r\n", "ZeroDivisionError"},
		"Python takes both":   {python(t, "go.sh"), "\ufeff#!/usr/bin/env python3\r\n1 / 0\r\n", "ZeroDivisionError"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1, c.job, files{"go.sh": c.script})
			r.start(0)
			f := r.awaitEnd().Failure
			if f == nil || !strings.Contains(f.Summary, c.want) || strings.Contains(f.Summary, "go.sh") != (c.want == crlf || c.want == bom) {
				t.Errorf("failure = %#v", f)
			}
		})
	}
}
