package e2e

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/core/run"
	"nomad-driver-elastic/internal/dev/devcluster"
)

// job is a Nomad job. When its test ends it is purged, and described first if the test failed.
type job struct {
	ID   string
	Spec *nomad.Job
	// Dir is a directory that the test and all the workers can write to.
	Dir string

	c *cluster
	t testing.TB
}

func (j *job) namespace() string {
	if j.Spec.Namespace == nil {
		return nomad.DefaultNamespace
	}
	return cmp.Or(*j.Spec.Namespace, nomad.DefaultNamespace)
}

func (j *job) query() *nomad.QueryOptions { return &nomad.QueryOptions{Namespace: j.namespace()} }
func (j *job) write() *nomad.WriteOptions { return &nomad.WriteOptions{Namespace: j.namespace()} }

// register submits job.Spec, again if need be.
func (j *job) register() *job {
	j.t.Helper()
	_, _, err := j.c.Nomad.Jobs().Register(j.Spec, j.write())
	must(j.t, err)
	return j
}

// scale sets the count of the first group.
func (j *job) scale(count int) {
	j.t.Helper()
	_, _, err := j.c.Nomad.Jobs().Scale(j.ID, *j.Spec.TaskGroups[0].Name, &count, "", false, nil, j.write())
	must(j.t, err)
}

// stop is nomad job stop. It does not wait.
func (j *job) stop(purge bool) {
	j.t.Helper()
	_, _, err := j.c.Nomad.Jobs().Deregister(j.ID, purge, j.write())
	must(j.t, err)
}

// touch makes an empty file in job.Dir.
func (j *job) touch(name string) {
	j.t.Helper()
	must(j.t, os.WriteFile(filepath.Join(j.Dir, name), nil, 0o644))
}

// finish ends the workers that wait in untilDone.
func (j *job) finish() { j.touch("done") }

// lines returns the lines of a file in job.Dir, and none if it is missing.
func (j *job) lines(name string) []string {
	text, _ := os.ReadFile(filepath.Join(j.Dir, name))
	return strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
}

// key is the full name of one of the job's keys in Consul, such as "np".
func (j *job) key(name string) string { return devcluster.JobPrefix(j.namespace(), j.ID) + name }

// record reads the run record from Consul.
func (j *job) record() (*run.Run, error) {
	return devcluster.ReadRun(j.c.Consul, j.namespace(), j.ID)
}

// allocs lists the job's allocations, oldest first, or none while Nomad is away.
func (j *job) allocs() []*nomad.AllocationListStub {
	allocs, _, _ := j.c.Nomad.Jobs().Allocations(j.ID, false, j.query())
	slices.SortFunc(allocs, func(a, b *nomad.AllocationListStub) int {
		return cmp.Or(cmp.Compare(a.CreateIndex, b.CreateIndex), cmp.Compare(a.Name, b.Name))
	})
	return allocs
}

// pick returns the allocations with these ids, or all of them for no id.
func (j *job) pick(ids []string) []*nomad.AllocationListStub {
	return slices.DeleteFunc(j.allocs(), func(a *nomad.AllocationListStub) bool { return len(ids) > 0 && !slices.Contains(ids, a.ID) })
}

// client returns the client that an allocation is on.
func (j *job) client(allocID string) *devcluster.Client {
	j.t.Helper()
	allocs := j.pick([]string{allocID})
	if len(allocs) == 0 {
		j.t.Fatalf("job %s has no allocation %s", j.ID, allocID)
	}
	return j.c.ClientOf(allocs[0].NodeID)
}

// events returns the task events of some allocations, or of all, one a line.
func (j *job) events(allocIDs ...string) string {
	var text strings.Builder
	for _, alloc := range j.pick(allocIDs) {
		for _, state := range alloc.TaskStates {
			for _, event := range state.Events {
				fmt.Fprintf(&text, "%s: %s\n", event.Type, event.DisplayMessage)
			}
		}
	}
	return text.String()
}

// logs returns what nomad alloc logs shows for some allocations, or for all: standard output, then standard error.
func (j *job) logs(allocIDs ...string) string {
	return j.logFiles("*.stdout.*", allocIDs) + j.logFiles("*.stderr.*", allocIDs)
}

// logFiles joins the files under alloc/logs that match a pattern, such as "train/workerlog.0".
func (j *job) logFiles(pattern string, allocIDs []string) string {
	var text strings.Builder
	for _, alloc := range j.pick(allocIDs) {
		paths, _ := filepath.Glob(filepath.Join(j.c.ClientOf(alloc.NodeID).AllocDir(alloc.ID), "alloc", "logs", pattern))
		for _, path := range paths {
			if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
				content, _ := os.ReadFile(path)
				text.Write(content)
			}
		}
	}
	return text.String()
}

// cleanUp waits for the agents to go, so that they take no time from the next test.
func (j *job) cleanUp() {
	allocs := j.allocs()
	if j.t.Failed() {
		j.t.Log(j.describe())
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	if _, _, err := j.c.Nomad.Jobs().Deregister(j.ID, true, j.write().WithContext(ctx)); err != nil {
		return
	}
	for _, alloc := range allocs {
		for ctx.Err() == nil && alloc.ClientStatus == nomad.AllocClientStatusRunning && len(j.c.Agents(alloc.ID)) > 0 {
			time.Sleep(100 * time.Millisecond)
		}
	}
}

func (j *job) describe() string {
	text := "job " + j.ID + "\n"
	if run, err := j.record(); err == nil {
		text += "run: " + describeRun(run) + "\n"
	}
	for _, alloc := range j.allocs() {
		logs := j.logs(alloc.ID)
		text += fmt.Sprintf("--- %s %s on %s is %s\n%s%s", alloc.ID[:8], alloc.Name, alloc.NodeName, alloc.ClientStatus,
			j.events(alloc.ID), logs[max(len(logs)-2500, 0):])
	}
	return text
}

func describeRun(record *run.Run) string {
	return fmt.Sprintf("%s, generation %d with %d members (%s), %d restarts, waiting %q, result %q, incident %+v", record.Phase,
		record.Generation.Number, len(record.Generation.Seats), record.Generation.Reason, record.Restarts, record.Waiting, record.Result, record.Incident)
}

// lastEvent returns an allocation's latest task event of a type, such as "Terminated".
func (j *job) lastEvent(allocID, kind string) (last string) {
	for line := range strings.Lines(j.events(allocID)) {
		if strings.HasPrefix(line, kind+": ") {
			last = line
		}
	}
	return last
}
