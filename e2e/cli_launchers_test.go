package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"nomad-driver-elastic/internal/cli/launch"
)

type noDevices struct{}

func (noDevices) HasDevice(_, _ string) bool { return false }
func (noDevices) Cores(string) int           { return 2 }

// effectOf returns the jobspec of a command line with the notes on what was ignored, or else the error.
func effectOf(args ...string) (effect string, err error) {
	flags := pflag.NewFlagSet("run", pflag.ContinueOnError)
	flags.SetNormalizeFunc(launch.NormalizeFlag)
	var options launch.Options
	options.Register(flags)
	if err := flags.Parse(args); err != nil {
		return "", err
	}
	job, err := options.Job(flags.Args(), "default", noDevices{})
	if err != nil {
		return "", err
	}
	if strings.HasPrefix(job.Name, "train-") {
		job.Name = "random"
	}
	effect = job.HCL()
	if slices.ContainsFunc(options.Notes, func(note string) bool { return strings.HasPrefix(note, "Ignoring") }) {
		effect += "ignored"
	}
	return effect, nil
}

// This test sets variables, so it runs alone.
func TestRunTakesWhatTheLaunchersTake(t *testing.T) {
	values := map[string]string{
		"rdzv-conf": "join_timeout=7", "role": "learner", "run-mode": "ps", "sort-ip": "true", "elastic-level": "0", "elastic-timeout": "9",
		"auto-cluster-config": "true", "enable-auto-mapping": "true", "backend": "gloo", "start-port": "7000",
	}
	// These mean what happens anyway.
	defaults := []string{"standalone", "run-path"}
	// These are flags of elastic's own, and mean that.
	taken := []string{"--np", "--print", "--device"}
	for _, launcher := range []string{"torch", "paddle"} {
		t.Run(launcher, func(t *testing.T) {
			output, err := exec.Command(pythonEnv(t, launcher), filepath.Join(repo, "e2e", "testdata", "launcher_options.py"), launcher).Output()
			must(t, err)
			var options []struct {
				Flag                 string
				Switch               bool
				Spellings, Variables []string
			}
			must(t, json.Unmarshal(output, &options))
			t.Chdir(t.TempDir())
			must(t, os.WriteFile("train.py", []byte("import "+launcher), 0o644))
			plain, err := effectOf("train.py")
			must(t, err)
			spellings, variables := 0, 0
			for _, option := range options {
				name := strings.ReplaceAll(option.Flag[2:], "_", "-")
				value := cmp.Or(values[name], "2")
				line := func(flag string) []string {
					if option.Switch {
						return []string{flag, "train.py"}
					}
					return []string{flag, value, "train.py"}
				}
				want, wantErr := effectOf(line(option.Flag)...)
				if wantErr != nil && !strings.Contains(wantErr.Error(), "jobspec") {
					t.Errorf("%s is refused with no way out: %v", option.Flag, wantErr)
				} else if want == plain && !slices.Contains(defaults, name) {
					t.Errorf("%s is dropped without a word", option.Flag)
				}
				same := func(what, got string, err error) {
					if got != want || (err == nil) != (wantErr == nil) {
						t.Errorf("%s differs from %s: %v\n%s", what, option.Flag, err, got)
					}
				}
				for _, spelling := range option.Spellings {
					got, err := effectOf(line(spelling)...)
					// The two launchers read a few prefixes differently.
					if spellings++; !slices.Contains(taken, spelling) && !strings.Contains(fmt.Sprint(err), "could be any of") {
						same(spelling, got, err)
					} else if t.Logf("%s is not %s: %v", spelling, option.Flag, err); len(spelling) > len("--start_") {
						t.Errorf("%s is too long to be in doubt", spelling)
					}
				}
				for _, variable := range option.Variables {
					if variable == "PADDLE_DEVICES" && name != "devices" {
						continue
					}
					t.Setenv(variable, value)
					got, err := effectOf("train.py")
					must(t, os.Unsetenv(variable))
					same(variable, got, err)
					variables++
				}
			}
			if len(options) < 30 || spellings < 100 || variables < 20 {
				t.Errorf("the parser gave only %d flags, %d other spellings and %d variables", len(options), spellings, variables)
			}
		})
	}
}
