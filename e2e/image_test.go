package e2e

import (
	"archive/tar"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"nomad-driver-elastic/internal/cli/report"
	"nomad-driver-elastic/internal/dev/devcluster"
	"nomad-driver-elastic/internal/dev/testimage"
)

const forever = "while :; do sleep 1; done"

func TestImages(t *testing.T) {
	t.Parallel()
	volume, open := openDir(t), startRegistry(t, "")
	c := privateCluster(t, devcluster.Options{Root: true, Clients: 2, Client: devcluster.ClientOptions{
		Config: fmt.Sprintf("client {\nhost_volume \"data\" { path = %q }\n}", volume), Env: []string{"PYTHONHOME=/of/the/host"},
	}})
	for name, test := range map[string]func(*testing.T, *cluster, registry){
		"view":        func(t *testing.T, c *cluster, r registry) { testImageIsTheWorkersRoot(t, c, r, volume) },
		"memory":      testMemoryLimitHoldsInAnImage,
		"tags":        testTagIsResolvedOnceForARun,
		"slow pull":   testPullHoldsUpNobody,
		"bad names":   testImageThatCannotBeHad,
		"task's auth": testTaskBringsItsOwnLogin,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, c.in(t), registry{open.Registry, t})
		})
	}
}

func testImageIsTheWorkersRoot(t *testing.T, c *cluster, r registry, volume string) {
	image := shellImage(t, testimage.Text("etc/old", "x"), testimage.Text("etc/name", "lower"), testimage.Text("opt/bin/tool", "#!/bin/sh\necho the tool\n"),
		testimage.File{Header: tar.Header{Name: "etc/private", Mode: 0o600}, Content: "root's"})
	image.Layers = append(image.Layers, testimage.Layer(testimage.Text("etc/.wh.old", ""), testimage.Text("etc/name", "upper")))
	image.Env = []string{"PATH=/opt/bin:/bin", "FROM=the image", "BOTH=the image"}
	j := c.run(inImage(r.push("view:1", image), `
		echo "$(tool), $(cat /etc/name), $FROM, $BOTH, [$PYTHONHOME], $(id -un), $(grep NoNewPrivs /proc/self/status | tr -d '\t')"
		for path in /etc/old /usr/bin/env $SHARED; do [ -e $path ] && echo "LEAK $path"; done
		cat /etc/private && echo "LEAK private"
		touch /tmp/a /dev/shm/a$$ "$HOME/a" "$NOMAD_ALLOC_DIR/data/a" /data/saved && rm /dev/shm/a$$ && echo "generation $ELASTIC_GENERATION can write"
		`+forever, spec{
		Env: map[string]string{"BOTH": "the job"}, Group: "volume \"data\" {\ntype = \"host\"\nsource = \"data\"\n}",
		Task: "user = \"daemon\"\nvolume_mount {\nvolume = \"data\"\ndestination = \"/data\"\n}",
	}))
	j.waitLog("the tool, upper, the image, the job, [], daemon, NoNewPrivs:1", "generation 1 can write")
	j.waitEvent("The image is " + r.Address + "/view:1@sha256:")
	if logs := j.logs(); strings.Contains(logs, "LEAK") {
		t.Errorf("the worker saw too much:\n%s", logs)
	}
	_, err := os.Stat(filepath.Join(volume, "saved"))
	must(t, err)
	if output, code := j.exec("", "tool"); code != 0 || output != "the tool\n" {
		t.Errorf("alloc exec gave %d: %s", code, output)
	}
	g := j.waitGeneration(0, 1)
	must(t, syscall.Kill(j.workerPids(g.Seats...)[0], syscall.SIGKILL))
	j.waitLog("generation 2 can write")
	c.cli("nomad", "alloc", "restart", g.Seats[0].Alloc)
	j.waitLog("generation 3 can write")
}

func testMemoryLimitHoldsInAnImage(t *testing.T, c *cluster, r registry) {
	j := c.run(inImage(r.push("memory:1", shellImage(t)), `a=x; while :; do a=$a$a; done`, spec{Config: "max_restarts = 0", Task: "resources { memory = 32 }"}))
	j.waitFailed(1)
	j.waitEvent("was killed for exceeding the task's memory limit")
}

func testTagIsResolvedOnceForARun(t *testing.T, c *cluster, r registry) {
	build := func(text string) string { return r.push("moving:latest", shellImage(t, testimage.Text("build", text))) }
	j := c.run(inImage(build("first"), `echo "$(cat /build) build, rank $ELASTIC_RANK"; `+forever, spec{Config: `np = "1:3"`}))
	j.waitLog("first build, rank 0")
	build("second")
	j.scale(3)
	j.waitLog("first build, rank 1", "first build, rank 2")
	if logs := j.logs(); strings.Contains(logs, "second") {
		t.Errorf("a late member got the moved tag:\n%s", logs)
	}
	j.stop(false)
	j.waitEnded(3)
	j.register().waitLog("second build, rank 0")
}

func testPullHoldsUpNobody(t *testing.T, c *cluster, r registry) {
	program, err := os.ReadFile(needProgram(t, "busybox"))
	must(t, err)
	r.push("slow:1", shellImage(t, testimage.Text("only-in-this-image", string(program))))
	g := r.behindGate()
	j := c.run(inImage(g.Address+"/slow:1", forever, spec{Config: `np = "1:2"`, Group: "constraint { distinct_hosts = true }"}))
	first := j.waitGeneration(0, 1)
	g.shut.Store(true)
	j.scale(2)
	eventually(t, "the newcomer's progress", func() error {
		return containsAll(c.elastic("status", j.ID).prints(), "training", "preparing", "pulling "+g.Address+"/slow:1: ", " MiB")
	})
	must(t, syscall.Kill(j.workerPids(first.Seats...)[0], syscall.SIGKILL))
	if again := j.waitGeneration(first.Number, 1); !slices.ContainsFunc(j.status().Members, func(m report.Member) bool { return m.State == report.MemberPreparing }) {
		t.Errorf("nobody was preparing in generation %d", again.Number)
	}
	close(g.opened)
	j.waitGeneration(first.Number, 2)
}

func testImageThatCannotBeHad(t *testing.T, c *cluster, r registry) {
	other := shellImage(t)
	other.Architecture = "s390x"
	for reference, want := range map[string]string{
		r.Address + "/nosuch:1":  "the registry has no such repository, tag or digest",
		r.push("s390x:1", other): "it is built for linux/s390x, and this node is linux/",
		"127.0.0.1:1/train":      "connection refused",
	} {
		j := c.launched(map[string]string{"train.sh": "#!/bin/sh\n"})
		j.launch("--image", reference, "train.sh").exits(1).shows(reference, want)
		j.waitReport(report.Failed, want)
	}
}

func testTaskBringsItsOwnLogin(t *testing.T, c *cluster, _ registry) {
	private := startRegistry(t, "open sesame")
	reference := private.push("team/private:1", shellImage(t, testimage.Text("secret", "the team's work")))
	launch := func(password string, flags ...string) (*job, *invocation) {
		j := c.launched(map[string]string{"train.sh": "#!/bin/sh\ncat /secret; echo\n", "docker/config.json": private.DockerConfig(password)})
		args := append(flags, "--constraint", "node.unique.name=client-0", "--image", reference, "train.sh")
		return j, j.launch(args...).with("DOCKER_CONFIG=" + filepath.Join(j.Dir, "docker"))
	}
	j, run := launch("open sesame", "--send-login")
	run.prints("the team's work")
	if stored := c.cli("nomad", "job", "inspect", j.ID); strings.Contains(stored, "auths") || strings.Contains(stored, "sesame") {
		t.Errorf("the login is in the job:\n%s", stored)
	}
	t.Log("the layers are cached now, and that helps no other job")
	_, run = launch("open sesame")
	run.exits(1).shows("the registry refused the login", "registry_auth")
	_, run = launch("wrong", "--send-login")
	run.exits(1).shows("the registry refused the login")
}

func TestImageFromTheClientsLoginOutlastsClientAndRegistry(t *testing.T) {
	t.Parallel()
	private, dir := startRegistry(t, "open sesame"), openDir(t)
	helper := fmt.Sprintf("#!/bin/sh\necho '{\"Username\": %q, \"Secret\": \"open sesame\"}'\n", testimage.User)
	must(t, os.WriteFile(filepath.Join(dir, "docker-credential-site"), []byte(helper), 0o700))
	c := privateCluster(t, devcluster.Options{Root: true, Client: devcluster.ClientOptions{
		Env: []string{"DOCKER_CONFIG=" + dir, "PATH=" + dir + ":" + os.Getenv("PATH")},
	}})
	g := private.behindGate()
	must(t, os.WriteFile(filepath.Join(dir, "config.json"), fmt.Appendf(nil, `{"credHelpers": {%q: "site"}}`, g.Address), 0o600))
	private.push("private:1", shellImage(t, testimage.Text("name", "private")))
	j := c.run(inImage(g.Address+"/private:1", forever, spec{}))
	first := j.waitGeneration(0, 1)
	worker := j.workerPids(first.Seats...)[0]

	g.server.Close()
	must(t, c.Clients[0].Restart(t.Context()))
	eventually(t, "alloc exec", func() error { output, _ := j.exec("", "cat", "/name"); return containsAll(output, "private") })
	must(t, syscall.Kill(worker, syscall.SIGKILL))
	next := j.workerPids(j.waitGeneration(first.Number, 1).Seats...)
	j.stop(false)
	j.waitGone(next...)
}

func TestImageNeedsAClientThatIsRoot(t *testing.T) {
	t.Parallel()
	j := sharedCluster(t).run(inImage("train:1", "true", spec{}))
	j.waitFailed(1)
	j.waitEvent("image: that needs Nomad to run as root")
	sharedCluster(t).launched(map[string]string{"train.py": ""}).launch("--image", "train:1", "train.py").start().
		shows("an image needs a client that runs as root")
}

// The library and the tool stand in for libcuda and nvidia-smi. The spec is shaped as nvidia-ctk writes its own.
func TestHostsDriverAppearsInAnImage(t *testing.T) {
	t.Parallel()
	needRoot(t)
	dir, r := openDir(t), startRegistry(t, "")
	compile := func(source, output string, flags ...string) string {
		cc := exec.Command(needProgram(t, "cc"), append([]string{"-x", "c", "-", "-o", filepath.Join(dir, output)}, flags...)...)
		cc.Stdin = strings.NewReader(source)
		mustSucceed(t, cc)
		built, err := os.ReadFile(filepath.Join(dir, output))
		must(t, err)
		return string(built)
	}
	library := func(version int, output string) string {
		return compile(fmt.Sprintf("int version(void) { return %d; }", version), output, "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1")
	}
	library(570, "libcuda.so.570.1")
	user := compile(`#include <dlfcn.h>
		#include <stdio.h>
		int main(void) {
			void *library = dlopen("libcuda.so.1", RTLD_NOW);
			return library ? printf("driver %d\n", ((int (*)(void))dlsym(library, "version"))()) < 0 : puts(dlerror());
		}`, "user")
	files := []testimage.File{testimage.Text("bin/user", user), testimage.Text("etc/ld.so.cache", "stale"), testimage.Text("usr/lib/libcuda.so.1", library(1, "stub"))}
	for word := range strings.FieldsSeq(mustSucceed(t, exec.Command("ldd", filepath.Join(dir, "user"))) + " /sbin/ldconfig") {
		if content, err := os.ReadFile(word); err == nil && filepath.IsAbs(word) {
			files = append(files, testimage.Text(word[1:], string(content)))
		}
	}
	makeDeviceNode(t, filepath.Join(dir, "gpu0"), npuMinors["2"])
	const cdi = `{"cdiVersion": "0.5.0", "kind": "example.com/gpu",
		"devices": [{"name": "0", "containerEdits": {"env": ["STAND_IN=DIR/gpu0"], "deviceNodes": [{"path": "DIR/gpu0"}]}}],
		"containerEdits": {
			"mounts": [
				{"hostPath": "DIR/libcuda.so.570.1", "containerPath": "/usr/lib/driver/libcuda.so.570.1", "options": ["ro", "nosuid", "nodev", "bind"]},
				{"hostPath": "DIR/smi", "containerPath": "/usr/bin/smi", "options": ["ro", "nosuid", "nodev", "bind"]}],
			"hooks": [
				{"hookName": "createContainer", "path": "/usr/bin/nvidia-cdi-hook",
				 "args": ["nvidia-cdi-hook", "create-symlinks", "--link", "libcuda.so.1::/usr/lib/driver/libcuda.so"]},
				{"hookName": "createContainer", "path": "/usr/bin/nvidia-cdi-hook",
				 "args": ["nvidia-cdi-hook", "update-ldcache", "--folder", "/usr/lib/driver"]}]}}`
	must(t, os.WriteFile(filepath.Join(dir, "gpu.json"), []byte(strings.ReplaceAll(cdi, "DIR", dir)), 0o644))
	must(t, os.WriteFile(filepath.Join(dir, "smi"), []byte("#!/bin/sh\necho the host tool\n"), 0o755))
	c := privateCluster(t, devcluster.Options{Root: true, Client: devcluster.ClientOptions{
		Device: fmt.Sprintf("nvidia = false\ncdi_dirs = [%q]", dir), Driver: fmt.Sprintf("cdi_dirs = [%q]", dir),
	}})
	c.waitDevices(1)

	reference := r.push("cuda:1", shellImage(t, files...))
	j := c.run(inImage(reference, `user; smi; [ -e /usr/lib/driver/libcuda.so ] && : <"$STAND_IN" && echo "opened, [$LD_LIBRARY_PATH]"`,
		spec{Task: wantDevices("example/gpu", 1, "")}))
	j.waitComplete(1)
	j.waitLog("driver 570", "the host tool", "opened, []")
	c.run(inImage(reference, "user", spec{})).waitLog("driver 1\n")
}
