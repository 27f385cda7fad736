// Package e2e tests the plugins against real Nomad, Consul and frameworks.
package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"nomad-driver-elastic/internal/dev/devcluster"
	"nomad-driver-elastic/internal/dev/toolchain"
)

// patience bounds every wait. It is long because a passing test never uses it up.
// ELASTIC_E2E_PATIENCE=20s makes a failing test fail sooner.
var patience = 3 * time.Minute

var (
	// repo is the root of the clone.
	repo = toolchain.Checkout()
	// tools is what clusters run. It is shipped, but under -race its plugins are built with the race detector.
	tools, shipped toolchain.Tools
)

func TestMain(m *testing.M) {
	devcluster.Init()
	if err := prepareSuite(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	code := m.Run()
	if err := errors.Join(closeShared(), collectRaces()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func prepareSuite() (err error) {
	if text := os.Getenv("ELASTIC_E2E_PATIENCE"); text != "" {
		if patience, err = time.ParseDuration(text); err != nil {
			return fmt.Errorf("ELASTIC_E2E_PATIENCE: %w", err)
		}
	}
	// An emulated machine would take too long to find that there is nothing to build.
	if os.Getenv("ELASTIC_E2E_BUILT") == "" {
		if output, err := exec.Command("make", "-C", repo, "build").CombinedOutput(); err != nil {
			return fmt.Errorf("make build: %w\n%s", err, output)
		}
	}
	if shipped, err = toolchain.Find(context.Background(), os.Stderr); err != nil {
		return err
	}
	tools = shipped
	tools.Plugins, err = pluginsUnderTest()
	return err
}

// must fails the test on an error.
func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// eventually waits until check returns nil. Its error is the state seen, and the last one is printed on a timeout.
func eventually(t testing.TB, what string, check func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for pause := 20 * time.Millisecond; ; pause = min(pause*2, 200*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if _, final := err.(hopeless); final || time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s: %v", what, err)
		}
		time.Sleep(pause)
	}
}

// hopeless{err} ends an eventually at once.
type hopeless struct{ error }

// holds fails the test if check returns an error at any time in a period.
func holds(t testing.TB, what string, period time.Duration, check func() error) {
	t.Helper()
	for end := time.Now().Add(period); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		if err := check(); err != nil {
			t.Fatalf("%s did not hold: %v", what, err)
		}
	}
}

// containsAll returns nil if text holds every part.
func containsAll(text string, parts ...string) error {
	for _, part := range parts {
		if !strings.Contains(text, part) {
			return fmt.Errorf("no %q in:\n%s", part, text)
		}
	}
	return nil
}

// unavailable skips a test that lacks a program or a privilege. In CI it fails it.
func unavailable(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf(format, args...)
	}
	t.Skipf(format, args...)
}

func needRoot(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		unavailable(t, "this test needs root")
	}
}

// needProgram returns the path of a program on PATH.
func needProgram(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		unavailable(t, "this test needs %s on PATH", name)
	}
	return path
}

// plainPython is an interpreter without frameworks, if possible one that every user can run.
func plainPython(t testing.TB) string {
	t.Helper()
	if path, err := exec.LookPath("/usr/bin/python3"); err == nil {
		return path
	}
	return needProgram(t, "python3")
}

var installedEnvs sync.Map

// pythonEnv installs one of the environments in scripts/envs if need be, and returns its interpreter.
func pythonEnv(t testing.TB, name string) string {
	t.Helper()
	if _, done := installedEnvs.Load(name); !done {
		if output, err := exec.Command(filepath.Join(repo, "scripts", "python-env"), name).CombinedOutput(); err != nil {
			t.Fatalf("installing %s: %v\n%s", name, err, output)
		}
		installedEnvs.Store(name, true)
	}
	return filepath.Join(repo, ".tools", "python", name, "bin", "python")
}

var heavySlots = make(chan struct{}, max(runtime.NumCPU()/2, 2))

// heavy waits until few enough tests are running a framework. Call it after t.Parallel.
func heavy(t testing.TB) {
	heavySlots <- struct{}{}
	t.Cleanup(func() { <-heavySlots })
}

// openDir makes a directory that tasks of any user can write to.
func openDir(t testing.TB) string {
	t.Helper()
	dir, err := devcluster.TempDir()
	must(t, err)
	t.Cleanup(func() { _ = devcluster.RemoveAll(dir) })
	must(t, os.Chmod(dir, 0o777))
	return dir
}
