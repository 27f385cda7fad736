package sim

import (
	"fmt"
	"slices"
	"time"

	"nomad-driver-elastic/internal/core/run"
)

const (
	taskName    = "train"
	killTimeout = 40 * time.Second
)

// Job is a jobspec.
type Job struct {
	Service bool
	Groups  []Group
}

// Group is a task group with one elastic task.
type Group struct {
	Name, Role     string
	Count, Workers int
	Auxiliary      bool
	// Pinned keeps Nomad from restarting or rescheduling the group's failed tasks.
	Pinned bool
	// Old members have no features, as those of the first release.
	Old    bool
	Policy run.Policy
}

type nomad struct {
	job     Job
	ref     run.JobRef
	stopped bool
	// submission counts the times that the job was run from a standstill.
	submission int
	allocs     []*alloc
	placed     int
	apiDown    bool
	// room is how many allocations fit in the cluster, or 0 for any number.
	room    int
	blocked int
	// delay is added to the time that a new allocation takes to start.
	delay time.Duration
	// failures counts the tasks that exited non-zero since the last generation formed.
	failures int
}

// alloc is an allocation, alone on its machine.
type alloc struct {
	machine
	group              Group
	index, submission  int
	starts             int
	outgoing, terminal bool
	// done is the version of the job at which Nomad stopped replacing it.
	done *run.JobRef
	task *agent
}

// Submit runs a job. The allocations of an earlier version are stopped.
func (w *World) Submit(job Job) {
	w.Stop()
	n := &w.nomad
	n.job, n.stopped, n.failures = Job{job.Service, slices.Clone(job.Groups)}, false, 0
	n.ref.CreateIndex, n.ref.Service = max(n.ref.CreateIndex, 1), job.Service
	n.submission++
	w.jobChanged()
}

// Stop is nomad job stop.
func (w *World) Stop() {
	if n := &w.nomad; n.submission > 0 && !n.stopped {
		n.stopped = true
		n.ref.Version++
		w.schedule()
		n.ref.Version++
	}
}

// Purge is nomad job stop -purge.
func (w *World) Purge() {
	w.Stop()
	w.nomad.ref = run.JobRef{CreateIndex: w.nomad.ref.CreateIndex + 1}
}

// Scale is nomad job scale, for the group at an index.
func (w *World) Scale(group, count int) {
	w.nomad.job.Groups[group].Count = count
	w.nomad.ref.Version++
	w.jobChanged()
}

// SetRoom limits how many allocations fit in the cluster. Zero lifts the limit.
func (w *World) SetRoom(room int) {
	w.nomad.room = room
	w.schedule()
}

// SetStartDelay makes new allocations slow to start.
func (w *World) SetStartDelay(delay time.Duration) { w.nomad.delay = delay }

// SetNomadDown takes Nomad's API away from the agents, or gives it back.
func (w *World) SetNomadDown(down bool) {
	w.nomad.apiDown = down
	w.nomadChanged()
}

// PlaceLate places one more allocation of the job as it stands, as a late reschedule would.
func (w *World) PlaceLate() { w.place(w.nomad.job.Groups[0], 0) }

func (w *World) jobChanged() {
	w.noteSizes()
	w.schedule()
}

// schedule stops and places allocations to match the job.
func (w *World) schedule() {
	n := &w.nomad
	n.allocs = slices.DeleteFunc(n.allocs, func(al *alloc) bool {
		return al.terminal && (al.done == nil || *al.done != n.ref)
	})
	active := 0
	for _, al := range n.allocs {
		i := slices.IndexFunc(n.job.Groups, func(g Group) bool { return g.Name == al.group.Name })
		if n.stopped || i < 0 || al.index >= n.job.Groups[i].Count {
			w.stopAlloc(al)
		}
		if !al.terminal && !al.outgoing {
			active++
		}
	}
	n.blocked = 0
	for _, group := range n.job.Groups {
		for index := 0; index < group.Count && !n.stopped; index++ {
			fills := func(al *alloc) bool { return al.group.Name == group.Name && al.index == index && !al.outgoing }
			switch {
			case slices.ContainsFunc(n.allocs, fills):
			case n.room > 0 && active >= n.room:
				n.blocked++
			default:
				active++
				w.place(group, index)
			}
		}
	}
	w.nomadChanged()
}

func (w *World) place(group Group, index int) {
	n := &w.nomad
	al := &alloc{group: group, index: index, submission: n.submission}
	for i := n.placed; i >= 0; i = i/26 - 1 {
		al.name = string(rune('a'+i%26)) + al.name
	}
	al.skew = w.between(0, 3*time.Hour) - time.Hour
	n.placed++
	n.allocs = append(n.allocs, al)
	w.after(n.delay+w.between(100*ms, 3*time.Second), func() { w.startTask(al) })
}

func (w *World) startTask(al *alloc) {
	n := &w.nomad
	switch {
	case al.terminal || al.dead:
		return
	case al.outgoing:
		al.terminal = true
		w.nomadChanged()
		return
	}
	id := al.name
	al.starts++
	if al.starts > 1 {
		id += fmt.Sprint(al.starts)
	}
	a := &agent{process: process{w: w}, alloc: al, startedAt: w.now, self: run.Profile{
		ID: id, Alloc: al.name, AllocIndex: al.index, Group: al.group.Name, Task: taskName, Node: al.name,
		Role:    al.group.Role,
		Address: fmt.Sprintf("10.0.0.%d", 250-len(w.truth.agents)%250), Workers: al.group.Workers,
		Auxiliary: al.group.Auxiliary,
		Job:       n.ref, Policy: al.group.Policy,
	}}
	a.old = al.group.Old || (w.MixedReleases && w.oneIn(3))
	if !a.old {
		a.self.Features = run.SupportedFeatures()
		if w.State != NoState {
			a.self.Peer = &run.Peer{Address: id, Key: id}
		}
	}
	a.loop, a.presence = a.newLoop(), a.newPresence()
	a.workerState = run.Workers{Ports: run.Ports{Lead: 20000}, Warming: w.WarmUp > 0}
	if w.WarmUp > 0 {
		a.after(w.WarmUp, func() { a.workerState.Warming = false; a.changed() })
	}
	if w.PullTime > 0 {
		a.workerState.Preparing.Step = "pulling"
	}
	al.task, w.truth.agents[id], w.agents = a, a, append(w.agents, a)
	w.logDetail("%s starts, at job version %d, with the features %v", id, n.ref.Version, a.self.Features)
	a.setFrozen(al.has(Frozen | AgentFrozen))
	a.after(0, a.advance)
	w.conditionsChanged()
}

func (w *World) stopAlloc(al *alloc) {
	if al.outgoing {
		return
	}
	al.outgoing = true
	if a := al.task; a != nil {
		a.after(w.between(20*ms, time.Second), func() {
			w.logDetail("%s is asked to leave", a.self.ID)
			a.askedToLeave = true
			a.loop.Leave(a.Now().Add(killTimeout))
			a.advance()
			asked := w.now
			a.after(killTimeout, func() {
				if !a.unreachableSince(asked) {
					w.fail("guarantee 10: %s outlasted kill_timeout", a.self.ID)
				}
			})
		})
	}
}

// taskEnded restarts a failed task once in place, and then reschedules it.
func (w *World) taskEnded(a *agent, code int) {
	n, al := &w.nomad, a.alloc
	if code != 0 && !al.dead {
		n.failures++
	}
	ref := n.ref
	switch {
	case al.dead:
		w.after(w.between(20*time.Second, 40*time.Second), func() { al.terminal = true; w.schedule() })
	case al.outgoing:
		al.terminal = true
	case (code == 0 && !n.job.Service) || al.group.Pinned || n.failures > 3*len(n.allocs):
		al.terminal, al.done = true, &ref
	case al.starts == 1:
		w.after(w.between(5*time.Second, 15*time.Second), func() { w.startTask(al) })
	default:
		w.after(w.between(time.Second, 5*time.Second), func() { al.terminal = true; w.schedule() })
	}
	w.nomadChanged()
}

func (n *nomad) slots() []run.Slot {
	slots := make([]run.Slot, len(n.job.Groups))
	for i, group := range n.job.Groups {
		slots[i] = run.Slot{
			Group: group.Name, Task: taskName, Role: group.Role, Count: group.Count, Movable: !group.Pinned,
		}
	}
	return slots
}

func (n *nomad) view() *run.Job {
	if n.apiDown {
		return nil
	}
	view := &run.Job{Ref: n.ref, Slots: n.slots()}
	if n.stopped && n.ref.Version > 0 {
		view.Ref.Version--
	}
	if n.blocked > 0 {
		view.Blocked = fmt.Sprintf("%d blocked: out of gpu", n.blocked)
	}
	for _, al := range n.allocs {
		if !al.terminal {
			troubled := al.starts > 1 || (al.task != nil && al.task.gone && !al.dead)
			view.Allocs = append(view.Allocs, run.Alloc{
				ID: al.name, Group: al.group.Name, Outgoing: al.outgoing, Troubled: troubled,
			})
		}
	}
	return view
}

func (w *World) nomadChanged() {
	for _, a := range w.agents {
		a.readNomad()
	}
}

func (a *agent) WatchJob(on bool) {
	a.watchingJob = on
	a.readNomad()
}

func (a *agent) readNomad() {
	if a.gone || !a.watchingJob || a.readingNomad {
		return
	}
	a.readingNomad = true
	a.after(a.w.between(5*ms, 300*ms), func() {
		a.readingNomad = false
		a.loop.SetJob(a.w.nomad.view())
		a.advance()
	})
}
