package e2e

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"nomad-driver-elastic/internal/dev/devcluster"
)

// pageReader follows a page of the docs as a new user does: it types the page's own sh blocks into a shell.
type pageReader struct {
	t    *testing.T
	text string
	// unread are the sh blocks that are still to run.
	unread []string
	// dir stands in for the clone, so that the clone stays clean. exports is what elastic dev printed.
	dir, exports string
}

func readPage(t *testing.T, page string) *pageReader {
	text, err := os.ReadFile(filepath.Join(repo, page))
	must(t, err)
	r := &pageReader{t: t, text: string(text), dir: openDir(t)}
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(r.text, -1) {
		r.unread = append(r.unread, block[1])
	}
	for _, name := range []string{"bin", "example", "scripts", ".tools"} {
		must(t, os.Symlink(filepath.Join(repo, name), filepath.Join(r.dir, name)))
	}
	return r
}

// next returns the next block, which must hold part.
func (r *pageReader) next(part string) string {
	r.t.Helper()
	if len(r.unread) == 0 || !strings.Contains(r.unread[0], part) {
		r.t.Fatalf("the next block lacks %q: %q", part, r.unread)
	}
	block := r.unread[0]
	r.unread = r.unread[1:]
	return block
}

func (r *pageReader) shell(script string) *invocation {
	i := &invocation{Cmd: exec.Command("sh", "-ec", r.exports+script), t: r.t}
	path := strings.Join([]string{filepath.Dir(tools.Nomad), filepath.Dir(tools.Consul), os.Getenv("PATH")}, ":")
	i.Dir, i.Env, i.Stdout, i.Stderr = r.dir, []string{"PATH=" + path, "HOME=" + os.Getenv("HOME")}, &i.stdout, &i.stderr
	return i
}

// startCluster runs the block that ends in elastic dev, but for its make build, which the suite has done.
func (r *pageReader) startCluster() {
	r.t.Helper()
	script := strings.NewReplacer("make build\n", "", "bin/elastic dev", "exec bin/elastic dev").Replace(r.next("make build\n"))
	dev := r.shell(script)
	dev.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	dev.start()
	r.t.Cleanup(func() {
		_ = dev.Process.Signal(syscall.SIGINT)
		dev.exits(0)
	})
	eventually(r.t, "the cluster", func() error {
		if !devcluster.Alive(dev.Process.Pid) {
			return hopeless{errors.New(dev.String())}
		}
		return containsAll(dev.stdout.String(), "Ready")
	})
	r.exports = strings.Join(regexp.MustCompile(`export .*\n`).FindAllString(dev.stdout.String(), -1), "")
}

// run runs the next block once, and wants success and some output.
func (r *pageReader) run(part string, output ...string) {
	r.t.Helper()
	r.shell(r.next(part)).prints(output...)
}

// repeat runs the next block until it gives some output.
func (r *pageReader) repeat(part string, output ...string) {
	r.t.Helper()
	block := r.next(part)
	eventually(r.t, block, func() error { return containsAll(r.shell(block).prints(), output...) })
}

func TestREADMEsFirstJobsRunAsWritten(t *testing.T) {
	t.Parallel()
	r := readPage(t, "README.md")
	jobspec, err := os.ReadFile(filepath.Join(repo, "example/hello/job.nomad.hcl"))
	must(t, err)
	must(t, containsAll(r.text, "```hcl\n"+string(jobspec)+"```"))

	greetings := []string{"hello from rank 0 of 4", "hello from rank 1 of 4", "hello from rank 2 of 4", "hello from rank 3 of 4"}
	r.startCluster()
	r.run("elastic run", greetings...)
	r.run("nomad job run", greetings...)
}

func TestTutorialRunsAsWritten(t *testing.T) {
	t.Parallel()
	pythonEnv(t, "torch")
	heavy(t)
	r := readPage(t, "docs/tutorial.md")
	r.startCluster()
	r.run("elastic doctor")
	r.run("elastic run", "tutorial")
	r.repeat("elastic logs", "starting at step 0 on 2 workers", "step 10 loss")
	r.run("elastic scale", "np is 3")
	r.repeat("elastic logs", "resuming at step", "on 3 workers")
	r.run("elastic status", "2: 3 members, 3 workers", "0 of 3 used", "resized from 2 to 3 members")
	r.run("FINISH", "finished at step")
	if len(r.unread) > 0 {
		t.Errorf("these blocks were not run: %q", r.unread)
	}
}

func TestLinksInTheDocsLeadSomewhere(t *testing.T) {
	t.Parallel()
	read := func(path string) string {
		text, err := os.ReadFile(path)
		must(t, err)
		return regexp.MustCompile("(?s)```.*?```").ReplaceAllString(string(text), "")
	}
	anchors := func(path string) (names []string) {
		for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(read(path), -1) {
			name := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), "")
			names = append(names, strings.ReplaceAll(name, " ", "-"))
		}
		return names
	}
	for _, pattern := range []string{"README.md", "docs/*.md", "docs/*/*.md"} {
		pages, _ := filepath.Glob(filepath.Join(repo, pattern))
		if len(pages) == 0 {
			t.Errorf("no page matches %s", pattern)
		}
		for _, page := range pages {
			for _, link := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`).FindAllStringSubmatch(read(page), -1) {
				target := page
				if link[1] != "" {
					target = filepath.Join(filepath.Dir(page), link[1])
				}
				if _, err := os.Stat(target); err != nil {
					t.Errorf("%s: %v", page, err)
				} else if link[2] != "" && !slices.Contains(anchors(target), link[2]) {
					t.Errorf("%s: %s has no heading #%s", page, target, link[2])
				}
			}
		}
	}
}
