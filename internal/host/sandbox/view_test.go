package sandbox

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

// allocSpec lays out a data directory as Nomad does, closed to all but root.
func allocSpec(t *testing.T) Spec {
	need(t, canMount(), "root and mount namespaces")
	spec := newSpec(t)
	data := filepath.Join(spec.TaskDir, "data")
	must(t, os.Mkdir(data, 0o700))
	spec.AllocDir = filepath.Join(data, "alloc", "mine")
	spec.TaskDir = filepath.Join(spec.AllocDir, "train")
	must(t, os.MkdirAll(spec.TaskDir, 0o755))
	must(t, os.Chmod(spec.TaskDir, 0o777))
	return spec
}

func volume(t *testing.T, text string) string {
	dir := openDir(t)
	must(t, os.WriteFile(filepath.Join(dir, "file"), []byte(text+"\n"), 0o644))
	return dir
}

func wantMissing(t *testing.T, path string) {
	t.Helper()
	if _, err := os.Lstat(path); err == nil {
		t.Errorf("%s was made on the host", path)
	}
}

func TestTaskReachesItsDirectoryBelowAClosedOne(t *testing.T) {
	for _, throughSymlink := range []bool{false, true} {
		spec := allocSpec(t)
		must(t, os.Mkdir(filepath.Join(spec.AllocDir, "..", "other"), 0o777))
		if throughSymlink {
			link := filepath.Join(openDir(t), "link")
			must(t, os.Symlink(filepath.Dir(spec.AllocDir), link))
			spec.AllocDir, spec.TaskDir = link+"/mine", link+"/mine/train"
		}
		spec.Hidden = []string{filepath.Dir(spec.AllocDir)}
		s := open(t, spec)
		must(t, s.AsUser(func() error { return os.WriteFile(filepath.Join(spec.TaskDir, "note"), []byte("hello"), 0o644) }))
		expect(t, s, "ls ../..; cat "+spec.TaskDir+"/note", "mine hello")
		must(t, s.Close())
	}
}

func TestHiddenPathsLookEmpty(t *testing.T) {
	spec := allocSpec(t)
	state, token := volume(t, "state"), volume(t, "token")+"/file"
	closed := filepath.Join(t.TempDir(), "token")
	must(t, os.WriteFile(closed, nil, 0o600))
	spec.Hidden = []string{state, state + "/file", token, closed, "/no/such/path"}
	expect(t, open(t, spec), "ls "+state+"; cat "+token+"; touch "+state+"/x 2>/dev/null || echo closed", "closed")
}

func TestMountsAppearAnywhereAndLeaveTheHostAlone(t *testing.T) {
	spec := allocSpec(t)
	top, existing, beside := "/"+rand.Text(), openDir(t), volume(t, "neighbour")
	writable := volume(t, "a")
	spec.Mounts = []Mount{
		{HostPath: volume(t, "inner"), TaskPath: top + "/deep/inner"},
		{HostPath: writable, TaskPath: top + "/deep"},
		{HostPath: volume(t, "b"), TaskPath: existing, ReadOnly: true},
		{HostPath: volume(t, "c"), TaskPath: "local/data"},
		{HostPath: volume(t, "d") + "/file", TaskPath: beside + "/new"},
	}
	spec.Network.ResolvConf = "nameserver 192.0.2.1\n"
	s := open(t, spec)
	expect(t, s, "cat "+top+"/deep/file "+top+"/deep/inner/file "+existing+"/file local/data/file "+beside+"/* /etc/resolv.conf",
		"a inner b c neighbour d nameserver 192.0.2.1")
	expect(t, s, "touch "+top+"/deep/out; for d in "+existing+" "+beside+"; do touch $d/out 2>/dev/null || echo refused; done", "refused refused")
	must(t, s.Check(Command{Argv: []string{"sh"}, Dir: top + "/deep"}))
	_, err := os.Stat(writable + "/out")
	must(t, err)
	wantMissing(t, top)
	wantMissing(t, beside+"/new")
	wantMissing(t, existing+"/file")
}

func TestSymlinkAtAMountPointMakesNothingAsRoot(t *testing.T) {
	spec := allocSpec(t)
	rootsDir := openDir(t)
	must(t, os.Chmod(rootsDir, 0o755))
	must(t, os.Symlink(rootsDir, filepath.Join(spec.TaskDir, "link")))
	spec.Mounts = []Mount{{HostPath: volume(t, "a"), TaskPath: "link/made"}}
	expect(t, open(t, spec), "cat link/made/file", "a")
	wantMissing(t, rootsDir+"/made")
}

func TestBadMountsAreNamed(t *testing.T) {
	for want, m := range map[string]Mount{
		"bind /no/such/volume: no such file": {HostPath: "/no/such/volume", TaskPath: "data"},
		"replace the root directory":         {HostPath: volume(t, ""), TaskPath: "/"},
		"one is a directory":                 {HostPath: volume(t, ""), TaskPath: "/etc/passwd"},
	} {
		spec := allocSpec(t)
		spec.Mounts = []Mount{m}
		_, err := Open(spec)
		wantError(t, err, want)
	}
	wantError(t, checkWithoutView(Spec{Mounts: []Mount{{HostPath: "/a", TaskPath: "/b"}}}), `mounting "/a" at "/b" needs Nomad to run as root`)
	must(t, checkWithoutView(Spec{Mounts: []Mount{{HostPath: "/a", TaskPath: "/a"}}, Devices: []Device{{HostPath: "/dev/zero"}}}))
}

func TestGrantedDevicesOpenWhateverTheirOwner(t *testing.T) {
	spec := allocSpec(t)
	node, elsewhere := filepath.Join(openDir(t), "accel0"), "/dev/"+rand.Text()
	must(t, unix.Mknod(node, unix.S_IFCHR|0o600, int(unix.Mkdev(1, 5)))) // as /dev/zero
	spec.Devices = []Device{{HostPath: node}, {HostPath: node, TaskPath: elsewhere, ReadOnly: true}}
	expect(t, open(t, spec),
		"head -qc2 "+node+" "+elsewhere+" | wc -c; echo >"+node+"; (echo >"+elsewhere+") 2>/dev/null || echo refused; : </dev/ptmx", "4 refused")
	wantMissing(t, elsewhere)
}
