package image

import (
	"archive/tar"
	"bytes"
	"crypto/rand"
	"encoding/json"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/iotest"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"nomad-driver-elastic/internal/dev/testimage"
	"nomad-driver-elastic/internal/host/cache"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// node is a cache, and a registry to fill it from.
type node struct {
	*testimage.Registry
	t     *testing.T
	cache cache.Cache
}

func newNode(t *testing.T, password string) node {
	if _, err := exec.LookPath(testimage.Program); err != nil || os.Geteuid() != 0 {
		if os.Getenv("CI") == "" {
			t.Skip("this test needs root and " + testimage.Program)
		}
		t.Fatal("this test needs root and " + testimage.Program)
	}
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	registry, err := testimage.StartRegistry(t.TempDir(), password)
	must(t, err)
	t.Cleanup(registry.Close)
	return node{registry, t, cache.Cache{Dir: t.TempDir(), MaxBytes: 4 << 20}}
}

func (n node) push(tag string, layers ...v1.Layer) string {
	reference, err := n.Push(n.t.Context(), tag, testimage.Image{Layers: layers})
	must(n.t, err)
	return reference
}

// pull returns the helper's last reply.
func (n node) pull(reference, logins string) (last Reply) {
	request, err := json.Marshal(Request{Action: PullImage, Reference: reference, Logins: []byte(logins), Cache: n.cache})
	must(n.t, err)
	holder, err := n.cache.NewHolder()
	must(n.t, err)
	defer holder.Close()
	replies, output := io.Pipe()
	go func() { output.CloseWithError(Serve(n.t.Context(), bytes.NewReader(request), output, holder)) }()
	defer replies.Close()
	for decoder := json.NewDecoder(replies); ; {
		var reply Reply
		if must(n.t, decoder.Decode(&reply)); reply.Progress == "" {
			return reply
		}
	}
}

// refuses also wants no layer left that is not whole.
func (n node) refuses(reference, logins, want string) {
	n.t.Helper()
	if got := n.pull(reference, logins).Error; !strings.Contains(got, want) {
		n.t.Errorf("%s gave %q, want %q", reference, got, want)
	}
	layers, _ := os.ReadDir(n.cache.KindDir(layersKind))
	for _, layer := range layers {
		if _, whole := Layer(n.cache, layer.Name()).Size(); !whole {
			n.t.Errorf("%s left a broken layer", reference)
		}
	}
}

// through returns the address of a proxy that may change the body of each large download.
func (n node) through(change func(body io.Reader) io.Reader) string {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: n.Address})
	proxy.ModifyResponse = func(response *http.Response) error {
		if response.Request.Method == http.MethodGet && response.ContentLength > 10_000 {
			response.Body = struct {
				io.Reader
				io.Closer
			}{change(response.Body), response.Body}
		}
		return nil
	}
	server := httptest.NewServer(proxy)
	n.t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func noise(size int) v1.Layer {
	content := make([]byte, size)
	rand.Read(content)
	return testimage.Layer(testimage.Text("noise", string(content)))
}

func TestLayersAreSharedAndCollected(t *testing.T) {
	n := newNode(t, "")
	base := noise(1 << 20)
	n.push("a:1", base, noise(1<<20))
	n.push("b:1", base, noise(1<<20))
	n.push("c:1", noise(3<<20))
	var downloads atomic.Int32
	address := n.through(func(body io.Reader) io.Reader { downloads.Add(1); return body })
	a, b, again := n.pull(address+"/a:1", ""), n.pull(address+"/b:1", ""), n.pull(address+"/a:1", "")
	if a.Error+b.Error+again.Error != "" || downloads.Load() != 3 {
		t.Fatalf("%d downloads gave %+v and %+v", downloads.Load(), a, b)
	}
	n.pull(address+"/c:1", "")
	if _, kept := Layer(n.cache, b.Layers[1]).Size(); kept {
		t.Error("the layer that was used longest ago is still there")
	}
}

func TestBadDownloadsLeaveTheCacheWhole(t *testing.T) {
	n := newNode(t, "")
	n.push("a:1", noise(1<<20))
	cut := func(body io.Reader) io.Reader {
		return io.MultiReader(io.LimitReader(body, 500_000), iotest.ErrReader(io.ErrUnexpectedEOF))
	}
	n.refuses(n.through(cut)+"/a:1", "", "layer 1 of 1: its download was cut off")
	forged, err := noise(1 << 20).Compressed()
	must(t, err)
	other, err := io.ReadAll(forged)
	must(t, err)
	n.refuses(n.through(func(io.Reader) io.Reader { return bytes.NewReader(other) })+"/a:1", "", "layer 1 of 1: its download was cut off or damaged")

	var tries atomic.Int32
	once := n.through(func(body io.Reader) io.Reader {
		if tries.Add(1) == 1 {
			return cut(body)
		}
		return body
	})
	if reply := n.pull(once+"/a:1", ""); reply.Error != "" {
		t.Errorf("one cut was fatal: %s", reply.Error)
	}
}

func TestFullDisk(t *testing.T) {
	n := newNode(t, "")
	must(t, syscall.Mount("tmpfs", n.cache.Dir, "tmpfs", 0, "size=2m"))
	defer func() { _ = syscall.Unmount(n.cache.Dir, syscall.MNT_DETACH) }()
	n.refuses(n.push("large:1", noise(3<<20)), "", "the disk of the cache at "+n.cache.Dir+" is full")
	for _, tag := range []string{"first:1", "in-its-place:1"} {
		if reply := n.pull(n.push(tag, noise(1500<<10)), ""); reply.Error != "" {
			t.Errorf("%s: %s", tag, reply.Error)
		}
	}
}

func TestRefusals(t *testing.T) {
	n := newNode(t, "")
	n.refuses(n.Address+"/nosuch:1", "", "no such repository, tag or digest")
	n.refuses(n.push("large:1", noise(5<<20)), "", "more than the plugin's cache.max_size of 4.0 MiB")
	n.refuses(n.push("swells:1", testimage.Layer(testimage.Text("zeros", strings.Repeat("\x00", 5<<20)))), "", "cache.max_size")
	n.refuses(n.push("empty:1"), "", "it has 0 layers")
	n.refuses(n.Address+"/a:1", `{"auths": "hunter2`, `registry_auth: want a Docker config.json`)

	var index v1.ImageIndex = empty.Index
	for _, architecture := range []string{"s390x", runtime.GOARCH} {
		image, err := testimage.Image{Layers: []v1.Layer{noise(10)}, Architecture: architecture, Env: []string{"FOR=" + architecture}}.Build()
		must(t, err)
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: architecture}}})
		reference, err := n.Put(t.Context(), "index:1", index)
		if must(t, err); architecture == "s390x" {
			n.refuses(reference, "", "it is built for linux/s390x, and this node is linux/"+runtime.GOARCH)
		} else if reply := n.pull(reference, ""); len(reply.Env) != 1 || reply.Env[0] != "FOR="+architecture {
			t.Errorf("the index gave %+v", reply)
		}
	}
}

func TestACachedLayerNeedsTheRightToPullIt(t *testing.T) {
	n, own := newNode(t, "open sesame"), newNode(t, "")
	layer := noise(100_000)
	private := n.push("private:1", layer)
	if reply := n.pull(private, "\ufeff"+n.DockerConfig("open sesame")); reply.Error != "" {
		t.Fatal(reply.Error)
	}
	n.refuses(private, "", "the registry refused the login")
	n.refuses(private, n.DockerConfig("wrong"), "the registry refused the login")
	// Another registry lists the layer, and cannot serve it.
	own.push("claim:1", layer)
	n.refuses(own.through(func(io.Reader) io.Reader { return strings.NewReader("") })+"/claim:1", "", "layer 1 of 1")
}

func TestALayerStaysInItsDirectoryAndGainsNoRights(t *testing.T) {
	n, outside := newNode(t, ""), t.TempDir()
	must(t, os.WriteFile(filepath.Join(outside, "host"), []byte("the host's"), 0o644))
	special := func(header tar.Header) testimage.File { return testimage.File{Header: header} }
	for name, files := range map[string][]testimage.File{
		"dots":     {testimage.Text("../../../../../../../.."+outside+"/escaped", "x")},
		"absolute": {testimage.Text(outside+"/escaped", "x")},
		"symlink":  {testimage.Link("way", outside), testimage.Text("way/escaped", "x"), testimage.Text("way/.wh.host", "")},
		"hardlink": {special(tar.Header{Name: "copy", Typeflag: tar.TypeLink, Linkname: "../../../../../../../.." + outside + "/host"})},
		"rights":   {special(tar.Header{Name: "su", Mode: 0o6755}), special(tar.Header{Name: "disk", Typeflag: tar.TypeBlock, Devmajor: 8})},
	} {
		if reply := n.pull(n.push(name+":1", testimage.Layer(files...)), ""); name == "rights" && reply.Error != "" {
			t.Error(reply.Error)
		}
		if there, _ := os.ReadDir(outside); len(there) != 1 || !there[0].Type().IsRegular() {
			t.Fatalf("%s: the other directory has %v", name, there)
		}
	}
	must(t, filepath.Walk(n.cache.Dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil && (info.Mode()&(fs.ModeSetuid|fs.ModeSetgid) != 0 || info.Name() == "disk" || info.Name() == "copy") {
			t.Errorf("the cache has %s, as %s", path, info.Mode())
		}
		return err
	}))
}
