package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gofrs/flock"

	"nomad-driver-elastic/internal/dev/toolchain"
)

// release is a commit that users run.
type release struct {
	// commit is the whole hash, as a shallow clone can fetch no other.
	commit string
	// lacks names the features that later members have and this release's do not.
	lacks []string
}

// releases are the commits that TestUpgrade starts from.
var releases = []release{
	{commit: "09dde346db06ece6f83c40b25670779b9a41eee2", lacks: []string{"restart_backoff"}},
}

func (r release) name() string { return r.commit[:7] }

// version is what the release's programs say of themselves, which tells them from the clone's.
func (r release) version() string { return "0.0.0-g" + r.name() }

func (r release) dir() string { return filepath.Join(repo, ".tools", "release-"+r.name()) }

// elastic is the path of the release's command, once it is built.
func (r release) elastic() string { return filepath.Join(r.dir(), "elastic") }

// build runs the release's own make build, unless .tools has the result, and returns tools with its plugins.
func (r release) build(t testing.TB) toolchain.Tools {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(r.dir()), 0o755))
	lock := flock.New(r.dir() + ".lock")
	must(t, lock.Lock())
	defer func() { must(t, lock.Unlock()) }()
	if _, err := os.Stat(r.dir()); err != nil {
		source, partial := t.TempDir(), r.dir()+".partial"
		r.export(t, source)
		mustSucceed(t, exec.Command("make", "-C", source, "build", "VERSION="+r.version()))
		must(t, os.RemoveAll(partial))
		must(t, os.CopyFS(partial, os.DirFS(filepath.Join(source, "bin"))))
		must(t, os.Rename(partial, r.dir()))
	}
	built := shipped
	built.Plugins = filepath.Join(r.dir(), "plugins")
	return built
}

// export writes the release's source into dir.
func (r release) export(t testing.TB, dir string) {
	t.Helper()
	needProgram(t, "git")
	git := func(args ...string) *exec.Cmd { return exec.Command("git", append([]string{"-C", repo}, args...)...) }
	if git("cat-file", "-e", r.commit+"^{commit}").Run() != nil {
		if output, err := git("fetch", "--quiet", "origin", r.commit).CombinedOutput(); err != nil {
			t.Fatalf("This test builds the released commit %s, which this clone lacks and cannot fetch. "+
				"Use a clone with the whole history (git fetch --unshallow).\ngit fetch: %v\n%s", r.name(), err, output)
		}
	}
	archive := filepath.Join(t.TempDir(), "source.tar")
	mustSucceed(t, git("archive", "--output", archive, r.commit))
	mustSucceed(t, exec.Command("tar", "--extract", "--file", archive, "--directory", dir))
}

// runsAs reports whether a driver or an agent is of this release, even if its file has been replaced since.
func (r release) runsAs(t testing.TB, pid int) bool {
	t.Helper()
	return strings.Contains(mustSucceed(t, exec.Command(fmt.Sprintf("/proc/%d/exe", pid), "--version")), r.version())
}
