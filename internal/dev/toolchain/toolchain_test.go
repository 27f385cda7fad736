package toolchain

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
)

var tool = Program{"tool", "1.2.3"}

// withPath makes PATH hold just these shell scripts, and has releases come from handler.
func withPath(t *testing.T, scripts map[string]string, handler http.Handler) string {
	dir := t.TempDir()
	for name, script := range scripts {
		if err := os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\nPATH=/usr/bin:/bin\n"+script), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("PATH", dir)
	server := httptest.NewServer(handler)
	releasesURL = server.URL
	t.Cleanup(func() { server.Close(); releasesURL = "" })
	return dir
}

// A stand-in for conda, whose fourth argument is the prefix.
const installs = `echo "$@" >> "$0.calls"; echo downloading; mkdir -p "$4/bin"; touch "$4/bin/tool"`

func TestPathComesFirst(t *testing.T) {
	dir := withPath(t, map[string]string{"tool": "", "micromamba": installs}, http.NotFoundHandler())
	if path, err := tool.Ensure(t.Context(), t.TempDir(), io.Discard); err != nil || path != filepath.Join(dir, "tool") {
		t.Errorf("got %q, %v", path, err)
	}
}

func TestConcurrentCallsInstallOnce(t *testing.T) {
	dir := withPath(t, map[string]string{"micromamba": installs}, http.NotFoundHandler())
	cache := t.TempDir()
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			if path, err := tool.Ensure(t.Context(), cache, io.Discard); err != nil || !exists(path) {
				t.Errorf("got %q, %v", path, err)
			}
		})
	}
	callers.Wait()
	calls, _ := os.ReadFile(filepath.Join(dir, "micromamba.calls"))
	if bytes.Count(calls, []byte("\n")) != 1 || !bytes.Contains(calls, []byte("--override-channels --channel conda-forge tool=1.2.3")) {
		t.Errorf("micromamba was called as:\n%s", calls)
	}
}

func TestNextSourceIsTriedAndProgressShown(t *testing.T) {
	withPath(t, map[string]string{"micromamba": `mkdir -p "$4/bin"; touch "$4/bin/half"; exit 1`, "conda": installs}, http.NotFoundHandler())
	var progress strings.Builder
	path, err := tool.Ensure(t.Context(), t.TempDir(), &progress)
	if err != nil || exists(filepath.Join(filepath.Dir(path), "half")) {
		t.Errorf("got %q, %v, or the failed install's files", path, err)
	}
	if !strings.Contains(progress.String(), "with conda") || !strings.Contains(progress.String(), "downloading") {
		t.Errorf("the progress was %q", progress.String())
	}
}

func TestUnsignedReleaseIsRefused(t *testing.T) {
	var archive bytes.Buffer
	zipper := zip.NewWriter(&archive)
	if _, err := zipper.Create("tool"); err != nil || zipper.Close() != nil {
		t.Fatal("cannot make an archive")
	}
	signatureAsked := false
	withPath(t, nil, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch filepath.Base(r.URL.Path) {
		case "index.json":
			w.Header().Set("Content-Type", "application/json")
			_, _ = fmt.Fprintf(w, `{"name": "tool", "version": "1.2.3", "shasums": "sums", "shasums_signatures": ["tool_SHA256SUMS.sig"],
				"builds": [{"name": "tool", "version": "1.2.3", "os": %q, "arch": %q, "filename": "tool.zip", "url": "http://%s/tool.zip"}]}`,
				runtime.GOOS, runtime.GOARCH, r.Host)
		case "sums":
			_, _ = fmt.Fprintf(w, "%x  tool.zip\n", sha256.Sum256(archive.Bytes()))
		case "tool_SHA256SUMS.sig":
			signatureAsked = true
			_, _ = io.WriteString(w, "not a signature")
		default:
			_, _ = w.Write(archive.Bytes())
		}
	}))
	cache := t.TempDir()
	_, err := tool.Ensure(t.Context(), cache, io.Discard)
	if err == nil || !signatureAsked || !strings.Contains(err.Error(), "Put tool on PATH") || !strings.Contains(err.Error(), "signature") {
		t.Errorf("got %v; the signature was asked for: %t", err, signatureAsked)
	}
	if exists(filepath.Join(cache, "tool-1.2.3", "bin", "tool")) {
		t.Error("the program was installed")
	}
}

func TestCacheDir(t *testing.T) {
	if dir, err := CacheDir(); err != nil || !exists(filepath.Join(filepath.Dir(dir), "GNUmakefile")) || filepath.Base(dir) != ".tools" {
		t.Errorf("in the clone: %q, %v", dir, err)
	}
	home := t.TempDir()
	t.Chdir(home)
	t.Setenv("XDG_CACHE_HOME", home)
	if dir, err := CacheDir(); err != nil || dir != filepath.Join(home, "nomad-driver-elastic") {
		t.Errorf("outside the clone: %q, %v", dir, err)
	}
}
