package e2e

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"

	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/dev/devcluster"
)

// untilDone is shell that idles until job.finish is called.
const untilDone = `until [ -e "$SHARED/done" ]; do sleep 0.2; done`

// documentedDisconnect is the block that the examples have.
const documentedDisconnect = "disconnect {\nlost_after = \"2m\"\nreconcile = \"keep_original\"\n}"

// spec is a job with one group, "workers", of one task, "train". Nomad neither restarts nor reschedules it,
// unless Group says otherwise. Its workers find job.Dir in $SHARED.
type spec struct {
	// ID is made from the test's name if unset. Count is 1 if unset. Type is "batch" if unset.
	ID, Type string
	Count    int
	// Script is the worker's source. Interpreter runs it, and is /bin/sh if unset.
	Script, Interpreter string
	// Framework is "none" if unset.
	Framework string
	Env       map[string]string
	// These are HCL, added to the block of that name.
	Config, Task, Group, Job string
}

// hclString quotes text so that HCL takes it as it is.
func hclString(text string) string {
	return strings.NewReplacer("${", "$${", "%{", "%%{").Replace(strconv.Quote(text))
}

func (s spec) hcl(scriptPath string) string {
	unless := func(given, pattern, text string) string {
		if regexp.MustCompile(`(?m)^\s*` + pattern + `\b`).MatchString(given) {
			return ""
		}
		return text + "\n"
	}
	config := unless(s.Config, "command", "command = "+hclString(cmp.Or(s.Interpreter, "/bin/sh"))) +
		unless(s.Config, "(args|command)", "args = ["+hclString(scriptPath)+"]") +
		unless(s.Config, "framework", "framework = "+hclString(cmp.Or(s.Framework, "none")))
	group := unless(s.Group, "restart", "restart {\nattempts = 0\nmode = \"fail\"\n}") +
		unless(s.Group, "reschedule", "reschedule {\nattempts = 0\nunlimited = false\n}") +
		unless(s.Group, "disconnect", documentedDisconnect) +
		unless(s.Group, "ephemeral_disk", "ephemeral_disk { size = 110 }")
	if s.Type == "service" {
		group += unless(s.Group, "update", "update { max_parallel = 0 }")
	}
	return fmt.Sprintf("job \"test\" {\ntype = %q\n%s\ngroup \"workers\" {\ncount = %d\n%s\ntask \"train\" {\ndriver = \"elastic\"\n%s\nconfig {\n%s\n}\n}\n}\n}\n",
		cmp.Or(s.Type, "batch"), s.Job, cmp.Or(s.Count, 1), group+s.Group,
		unless(s.Task, "resources", "resources { memory = 2048 }")+s.Task, config+s.Config)
}

// run submits a spec.
func (c *cluster) run(s spec) *job {
	c.t.Helper()
	return c.prepare(s).register()
}

// prepare parses a spec, so that the caller can change job.Spec or fill job.Dir before job.register.
func (c *cluster) prepare(s spec) *job {
	c.t.Helper()
	dir := openDir(c.t)
	script := filepath.Join(dir, "worker-script")
	must(c.t, os.WriteFile(script, []byte(s.Script+"\n"), 0o644))
	// The server parses it, as the nomad command takes an emulated machine ten seconds to start.
	parsed, err := c.Nomad.Jobs().ParseHCL(s.hcl(script), false)
	if err != nil {
		c.t.Fatalf("%v\n%s", err, s.hcl(script))
	}
	j := c.newJob(parsed, dir)
	for name, value := range s.Env {
		j.setenv(name, value)
	}
	if s.ID != "" {
		j.rename(s.ID)
	}
	return j
}

// submit runs a whole jobspec under a name of its own. Each variable is "name=value".
// Its tasks find job.Dir in $SHARED.
func (c *cluster) submit(jobspec string, variables ...string) *job {
	c.t.Helper()
	return c.parse(jobspec, repo, openDir(c.t), variables).register()
}

// example runs a file under example/ as submit does, from the root of the clone.
func (c *cluster) example(path string, variables ...string) *job {
	c.t.Helper()
	return c.prepareExample(path, variables...).register()
}

func (c *cluster) prepareExample(path string, variables ...string) *job {
	c.t.Helper()
	parsed, err := devcluster.ParseJob(c.Tools.Nomad, filepath.Join("example", path), repo, variables...)
	must(c.t, err)
	return c.newJob(parsed, openDir(c.t))
}

func (c *cluster) parse(jobspec, workDir, sharedDir string, variables []string) *job {
	c.t.Helper()
	path := filepath.Join(sharedDir, "job.nomad.hcl")
	must(c.t, os.WriteFile(path, []byte(jobspec), 0o644))
	parsed, err := devcluster.ParseJob(c.Tools.Nomad, path, workDir, variables...)
	if err != nil {
		c.t.Fatalf("%v\n%s", err, jobspec)
	}
	return c.newJob(parsed, sharedDir)
}

var (
	jobCount  atomic.Int64
	notInName = regexp.MustCompile(`[^a-z0-9]+`)
)

func (c *cluster) newJob(parsed *nomad.Job, dir string) *job {
	j := &job{c: c, t: c.t, Spec: parsed, Dir: dir}
	name := notInName.ReplaceAllString(strings.ToLower(strings.TrimPrefix(c.t.Name(), "Test")), "-")
	j.rename(fmt.Sprintf("%s-%d", strings.Trim(name[:min(len(name), 32)], "-"), jobCount.Add(1)))
	j.setenv("SHARED", dir)
	c.t.Cleanup(j.cleanUp)
	return j
}

func (j *job) rename(id string) { j.ID, j.Spec.ID, j.Spec.Name = id, &id, &id }

// setenv sets a variable in every task of job.Spec.
func (j *job) setenv(name, value string) {
	for _, group := range j.Spec.TaskGroups {
		for _, task := range group.Tasks {
			if task.Env == nil {
				task.Env = map[string]string{}
			}
			task.Env[name] = value
		}
	}
}

// inNamespace moves job.Spec to a namespace, which it makes if need be.
func (j *job) inNamespace(name string) *job {
	j.t.Helper()
	_, err := j.c.Nomad.Namespaces().Register(&nomad.Namespace{Name: name}, nil)
	must(j.t, err)
	j.Spec.Namespace = &name
	return j
}
