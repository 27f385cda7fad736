package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"nomad-driver-elastic/internal/cli/report"
	"nomad-driver-elastic/internal/dev/devcluster"
	"nomad-driver-elastic/internal/dev/testimage"
)

const showsPackages = `import os, pwd, sys, time, deep
print("deep", deep.VERSION, "in rank", os.environ["ELASTIC_RANK"], "owned by", pwd.getpwuid(os.stat(deep.__file__).st_uid).pw_name)
print("prefix", sys.prefix, os.stat(sys.prefix + "/pyvenv.cfg").st_mtime_ns)
time.sleep(float(sys.argv[1]))
`

// index has the package "top", which needs "deep". links is the start of a requirements file that uses it.
func index(t *testing.T) (dir, links string) {
	dir = t.TempDir()
	writeWheel(t, dir, "top", "1.0", "deep")
	writeWheel(t, dir, "deep", "1.0")
	return dir, "--no-index\n--find-links " + serveWheels(t, dir) + "\n"
}

func TestPackages(t *testing.T) {
	t.Parallel()
	c := privateCluster(t, devcluster.Options{Root: true, Clients: 2, Client: devcluster.ClientOptions{Driver: fmt.Sprintf("uv = %q", uvPath(t))}})
	for name, test := range map[string]func(*testing.T, *cluster){
		"one set of versions": testMembersGetTheSameVersions,
		"cache":               testEnvironmentsAreCachedByUserAndContent,
		"resolver":            testResolversErrorReachesStatus,
		"pyproject":           testLockedProject,
		"in an image":         testPackagesGoOnTopOfAnImage,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, c.in(t))
		})
	}
}

func testMembersGetTheSameVersions(t *testing.T, c *cluster) {
	dir, links := index(t)
	j := c.launched(map[string]string{"train.py": showsPackages, "requirements.txt": "\ufeff-r more/base.txt\r\n", "more/base.txt": links + "top\n"})
	j.launch("--detach", "--nnodes", "1", "--constraint", "distinct_hosts", "--requirements", "requirements.txt", "train.py", "600").exits(0)
	j.waitLog("deep 1.0 in rank 0")
	writeWheel(t, dir, "deep", "2.0")
	c.elastic("scale", j.ID, "2").exits(0)
	j.waitLog("deep 1.0 in rank 1")
}

func testEnvironmentsAreCachedByUserAndContent(t *testing.T, c *cluster) {
	dir, links := index(t)
	writeWheel(t, dir, "deep", "2.0")
	prefix := func(user, wanted, version string) string {
		j := c.launched(map[string]string{"train.py": showsPackages, "requirements.txt": links + wanted})
		output := j.launch("--user", user, "--constraint", "node.unique.name=client-0", "--requirements", "requirements.txt", "train.py", "0").
			prints(fmt.Sprintf("deep %s in rank 0 owned by %s", version, user))
		_, rest, _ := strings.Cut(output, "prefix")
		return rest
	}
	first := prefix("nobody", "top", "2.0")
	if first == prefix("daemon", "top", "2.0") || first == prefix("nobody", "deep<2", "1.0") {
		t.Errorf("another user or file also got %s", first)
	}
	must(t, os.RemoveAll(dir))
	if again := prefix("nobody", "top", "2.0"); again != first {
		t.Errorf("the same file got %s and then %s", first, again)
	}
}

func testResolversErrorReachesStatus(t *testing.T, c *cluster) {
	_, links := index(t)
	asPowerShellWrites, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(links + "top\r\ndeep>=7\r\n")
	must(t, err)
	j := c.launched(map[string]string{"train.py": showsPackages, "requirements.txt": asPowerShellWrites})
	j.launch("--detach", "--nnodes", "2", "--requirements", "requirements.txt", "train.py").exits(0)
	j.waitReport(report.Failed, "requirements.txt", "No solution found", "deep>=7")
	c.elastic("status", j.ID).prints("No solution found")
}

func testLockedProject(t *testing.T, c *cluster) {
	dir := t.TempDir()
	writeWheel(t, dir, "deep", "1.0")
	j := c.launched(map[string]string{"train.py": showsPackages, "pyproject.toml": fmt.Sprintf(
		"[project]\nname = \"lab\"\nversion = \"0\"\nrequires-python = \">=3.9\"\ndependencies = [\"deep\"]\n[tool.uv]\nno-index = true\nfind-links = [%q]\n", serveWheels(t, dir))})
	j.launch("--requirements", "pyproject.toml", "train.py", "0").refuses("uv.lock", "`uv lock`")
	mustSucceed(t, exec.Command(uvPath(t), "lock", "--no-cache", "--python", plainPython(t), "--directory", j.Dir))
	writeWheel(t, dir, "deep", "2.0")
	j.launch("--requirements", "pyproject.toml", "train.py", "0").prints("deep 1.0 in rank 0")
}

func testPackagesGoOnTopOfAnImage(t *testing.T, c *cluster) {
	dir, links := index(t)
	writeWheel(t, dir, "extra", "1.0", "torch", "deep")
	writeWheel(t, dir, "torch", "9.0")
	image, site, err := testimage.Python(t.Context(), plainPython(t), t.TempDir())
	must(t, err)
	image.Layers = append(image.Layers, testimage.Layer(
		testimage.Text(filepath.Join(site, "torch.py")[1:], `VERSION = "of the image"`),
		testimage.Text(filepath.Join(site, "torch-2.0+site.dist-info", "METADATA")[1:], "Metadata-Version: 2.1\nName: torch\nVersion: 2.0+site\n"),
	))
	reference := startRegistry(t, "").push("python:3", image)
	for wanted, version := range map[string]string{"extra": "of the image", "extra\ntorch==9.0": "9.0"} {
		j := c.launched(map[string]string{"train.py": "import deep, torch\nprint('deep', deep.VERSION, 'torch', torch.VERSION)", "requirements.txt": links + wanted})
		j.launch("--image", reference, "--requirements", "requirements.txt", "train.py").prints("deep 1.0 torch " + version)
	}
}

func TestRequirementsWithoutRootOrUV(t *testing.T) {
	t.Parallel()
	_, links := index(t)
	files := map[string]string{"train.py": showsPackages, "requirements.txt": links + "top"}
	c := sharedCluster(t)
	args := []string{"--requirements", "requirements.txt", "train.py", "0"}
	c.launched(files).launch(append([]string{"-e", "PATH=" + filepath.Dir(uvPath(t))}, args...)...).prints("deep 1.0 in rank 0")
	if _, err := exec.LookPath("uv"); err != nil {
		c.launched(files).launch(args...).exits(1).shows("uv is neither on the Nomad client's PATH nor on the task's")
	}
}
