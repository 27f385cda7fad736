package e2e

import (
	"archive/zip"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"nomad-driver-elastic/internal/dev/testimage"
)

// registry is Debian's docker-registry, on loopback.
type registry struct {
	*testimage.Registry
	t testing.TB
}

func startRegistry(t testing.TB, password string) registry {
	t.Helper()
	needProgram(t, testimage.Program)
	started, err := testimage.StartRegistry(t.TempDir(), password)
	must(t, err)
	t.Cleanup(started.Close)
	return registry{started, t}
}

func (r registry) push(tag string, image testimage.Image) string {
	r.t.Helper()
	reference, err := r.Push(r.t.Context(), tag, image)
	must(r.t, err)
	return reference
}

// shellImage has BusyBox, and these files in a layer above it.
func shellImage(t testing.TB, files ...testimage.File) testimage.Image {
	t.Helper()
	needProgram(t, "busybox")
	shell, err := testimage.Shell()
	must(t, err)
	return testimage.Image{Layers: []v1.Layer{shell, testimage.Layer(files...)}}
}

// gate is a way to a registry whose layers do not come while it is shut.
type gate struct {
	Address string
	server  *httptest.Server
	shut    atomic.Bool
	opened  chan struct{}
}

func (r registry) behindGate() *gate {
	g := &gate{opened: make(chan struct{})}
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: r.Address})
	proxy.ModifyResponse = func(response *http.Response) error {
		// An image's config is a blob too, but a small one.
		if g.shut.Load() && strings.Contains(response.Request.URL.Path, "/blobs/") && response.ContentLength > 100_000 {
			select {
			case <-g.opened:
			case <-response.Request.Context().Done():
			}
		}
		return nil
	}
	server := httptest.NewServer(proxy)
	r.t.Cleanup(func() { server.CloseClientConnections(); server.Close() })
	g.Address, g.server = server.Listener.Addr().String(), server
	return g
}

// inImage is a spec whose script is in the jobspec, since no file of the host shows in an image.
func inImage(reference, script string, s spec) spec {
	s.Config += fmt.Sprintf("\nimage = %q\nargs = [\"-c\", %s]", reference, hclString(script))
	return s
}

func onClient(name string) string {
	return fmt.Sprintf("constraint {\nattribute = \"${node.unique.name}\"\nvalue = %q\n}\n", name)
}

// uvPath returns the uv that scripts/python-env has installed.
func uvPath(t testing.TB) string {
	t.Helper()
	pythonEnv(t, "jax")
	found, _ := filepath.Glob(filepath.Join(repo, ".tools", "python", ".uv-*", "bin", "uv"))
	if len(found) == 0 {
		t.Fatal("scripts/python-env has installed no uv")
	}
	return found[len(found)-1]
}

// writeWheel adds a package whose module has its version in VERSION.
func writeWheel(t testing.TB, dir, name, version string, needs ...string) {
	t.Helper()
	file, err := os.Create(filepath.Join(dir, fmt.Sprintf("%s-%s-py3-none-any.whl", name, version)))
	must(t, err)
	info, metadata := name+"-"+version+".dist-info/", fmt.Sprintf("Metadata-Version: 2.1\nName: %s\nVersion: %s\n", name, version)
	for _, need := range needs {
		metadata += "Requires-Dist: " + need + "\n"
	}
	wheel := zip.NewWriter(file)
	for path, content := range map[string]string{
		name + ".py": fmt.Sprintf("VERSION = %q\n", version), info + "METADATA": metadata, info + "RECORD": name + ".py,,\n",
		info + "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
	} {
		entry, err := wheel.Create(path)
		must(t, err)
		_, err = entry.Write([]byte(content))
		must(t, err)
	}
	must(t, wheel.Close())
	must(t, file.Close())
}

// serveWheels returns the address of a page that links the files in a directory, for --find-links.
func serveWheels(t testing.TB, dir string) string {
	files := http.FileServer(http.Dir(dir))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Del("If-Modified-Since") // a second is too coarse for a test
		w.Header().Set("Cache-Control", "no-store")
		files.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return server.URL + "/"
}
