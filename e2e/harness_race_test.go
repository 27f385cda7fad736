//go:build race

package e2e

import (
	"debug/buildinfo"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"testing"

	"nomad-driver-elastic/internal/dev/devcluster"
	"nomad-driver-elastic/internal/dev/toolchain"
)

// raceDir holds the plugins that were built with the race detector, and their reports.
var raceDir string

// raceOptions is the plugins' GORACE. By default the detector delays each exit by a second.
func raceOptions() string {
	return "atexit_sleep_ms=0 log_path=" + filepath.Join(raceDir, "reports", "race")
}

// pluginsUnderTest builds both plugins with the race detector, and with testdata/race/options.go added to each.
func pluginsUnderTest() (dir string, err error) {
	if raceDir, err = devcluster.TempDir(); err != nil {
		return "", err
	}
	plugins, reports := filepath.Join(raceDir, "plugins"), filepath.Join(raceDir, "reports")
	overlay := filepath.Join(raceDir, "overlay.json")
	build := exec.Command("go", "build", "-race", "-trimpath", "-overlay", overlay,
		"-ldflags", fmt.Sprintf("-X 'main.raceOptions=%s'", raceOptions()), "-o", plugins+"/")
	build.Dir, build.Env = repo, append(os.Environ(), "CGO_ENABLED=1")
	added := map[string]string{}
	for _, name := range []string{toolchain.DriverPlugin, toolchain.DevicePlugin} {
		build.Args = append(build.Args, "./plugin/"+name)
		added[filepath.Join(repo, "plugin", name, "race_options.go")] = filepath.Join(repo, "e2e/testdata/race/options.go")
	}
	text, err := json.Marshal(map[string]any{"Replace": added})
	// An agent may report from a thread that acts as the task's user.
	err = errors.Join(err, os.WriteFile(overlay, text, 0o600), os.Mkdir(reports, 0o700), os.Chmod(reports, 0o777))
	if err == nil {
		if output, buildErr := build.CombinedOutput(); buildErr != nil {
			err = fmt.Errorf("building the plugins with the race detector: %w\n%s", buildErr, output)
		}
	}
	if err != nil {
		return "", errors.Join(err, devcluster.RemoveAll(raceDir))
	}
	return plugins, nil
}

// collectRaces returns every report of the race detector as an error. Call it when no plugin runs any more.
func collectRaces() error {
	reports := filepath.Join(raceDir, "reports")
	entries, err := os.ReadDir(reports)
	errs := []error{err}
	for _, entry := range entries {
		text, err := os.ReadFile(filepath.Join(reports, entry.Name()))
		errs = append(errs, err, fmt.Errorf("FAIL: a plugin or an agent reported a data race:\n%s", text))
	}
	return errors.Join(append(errs, devcluster.RemoveAll(raceDir))...)
}

func TestRaceDetectorWatchesEveryProcess(t *testing.T) {
	t.Parallel()
	j := sharedCluster(t).run(spec{Script: untilDone})
	alloc := j.waitGeneration(0, 1).Seats[0].Alloc
	client := j.client(alloc)
	children := devcluster.Descendants(client.Pid())
	device := slices.IndexFunc(children, func(p devcluster.Process) bool {
		return len(p.Argv) == 1 && filepath.Base(p.Argv[0]) == toolchain.DevicePlugin
	})
	if device < 0 {
		t.Fatalf("no device plugin among %v", children)
	}
	pids := map[string]int{"driver": client.PluginPid(), "agent": j.agentPid(alloc), "device plugin": children[device].Pid}
	for name, pid := range pids {
		info, err := buildinfo.ReadFile(fmt.Sprintf("/proc/%d/exe", pid))
		must(t, err)
		if !slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
			t.Errorf("the %s was built without the race detector: %v", name, info.Settings)
		}
		if got := (devcluster.Process{Pid: pid}).Getenv("GORACE"); got != raceOptions() {
			t.Errorf("the %s has GORACE=%q, want %q", name, got, raceOptions())
		}
	}
}
