package jobspec

import (
	"encoding/json"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"nomad-driver-elastic/internal/core/run"
)

func parse(t *testing.T, fields string) (Config, error) {
	t.Helper()
	raw := Raw{Command: "python3"}
	if err := json.Unmarshal([]byte("{"+fields+"}"), &raw); err != nil {
		t.Fatal(err)
	}
	return Parse(raw)
}

func TestDefaults(t *testing.T) {
	got, err := parse(t, "")
	want := Config{
		Command: "python3", Framework: "torch", Role: "trainer", StopSignal: syscall.SIGTERM, StartTimeout: 10 * time.Minute,
		LogMaxFiles: 5, LogMaxBytes: 50 << 20, PrepareTimeout: time.Hour,
		Policy: run.Policy{
			Step: 1, MaxRestarts: 3, JoinTimeout: 10 * time.Minute, Settle: 2 * time.Second, Lease: 3 * time.Second,
			StopGrace: 30 * time.Second, FailureGrace: time.Second, BanAfter: 3, BanFor: 10 * time.Minute,
		},
	}
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("error %v, difference:\n%s", err, diff)
	}
}

func TestLooseSpellings(t *testing.T) {
	got, err := parse(t, `"np": " 2 : 8 ", "framework": " Torch", "stop_signal": "usr1", "role": "PServer", "max_restarts": 0, "address": "[::1]"`)
	if err != nil {
		t.Fatal(err)
	}
	if got.Policy.NP != (run.NP{Min: 2, Max: 8}) || got.Framework != "torch" || got.StopSignal != syscall.SIGUSR1 ||
		got.Role != "pserver" || got.Policy.MaxRestarts != 0 || got.Address != "::1" {
		t.Errorf("got %+v", got)
	}
}

func TestErrorsNameFieldAndValue(t *testing.T) {
	for fields, want := range map[string]string{
		`"np": "4:2"`:                         `np = "4:2": MIN is greater than MAX`,
		`"np": "0"`:                           `np = "0"`,
		`"np": "2:"`:                          `np = "2:"`,
		`"np": ""`:                            `np = ""`,
		`"np": "3", "np_step": 2`:             `np = "3": no size in it is a multiple of np_step = 2`,
		`"np_step": 0`:                        `np_step = 0`,
		`"nproc": 0`:                          `nproc = 0`,
		`"max_restarts": -1, "settle": "-1s"`: `max_restarts = -1: want at least 0; settle = "-1s"`,
		`"lease": "3"`:                        `lease = "3": want a duration with its unit`,
		`"lease": "10ms"`:                     `lease = "10ms": want at least 500ms`,
		`"join_timeout": "2000000h"`:          `join_timeout = "2000000h"`,
		`"stop_signal": "SIGNOPE"`:            `stop_signal = "SIGNOPE"`,
		`"command": " "`:                      `command = " "`,
		`"role": "a/b"`:                       `role = "a/b"`,
		`"role": "master"`:                    `role = "master"`,
		`"fatal_exit_codes": [3, 0]`:          `fatal_exit_codes = 0`,
		`"preload": ["os; import sys"]`:       `preload = "os; import sys"`,
		`"address": "10.0.0.1:80"`:            `address = "10.0.0.1:80"`,
		`"address": "10.0.0.300"`:             `address = "10.0.0.300"`,
		`"address": "10.0.0"`:                 `address = "10.0.0"`,
		`"address": "010.0.0.1"`:              `address = "010.0.0.1"`,
		`"address": "gpu-1..lab"`:             `address = "gpu-1..lab"`,
		`"address": "0.0.0.0"`:                `address = "0.0.0.0"`,
		`"address": "a", "interface": "eth0"`: `interface = "eth0": set address or interface`,
	} {
		if _, err := parse(t, fields); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("{%s} gives the error %v, want %s", fields, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("2:8", 2, "3s", "trainer", "sigterm")
	f.Add("4:2", -1, "1h", "a b", "")
	f.Fuzz(func(t *testing.T, np string, step int, lease, role, signal string) {
		config, err := Parse(Raw{Command: "x", NP: &np, NPStep: &step, Lease: &lease, Role: role, StopSignal: signal})
		if err != nil {
			return
		}
		policy := config.Policy
		member := run.Member{Profile: run.Profile{ID: "a", Role: config.Role, Workers: 1, Policy: policy}}
		if member.Check() != nil || policy.NP.Fit(policy.NP.Max, policy.Step) == 0 || config.StopSignal == 0 || strings.ContainsAny(config.Role, "/ ") {
			t.Errorf("accepted a config that cannot run: %+v", config)
		}
	})
}
