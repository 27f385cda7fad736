package sim

import (
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"time"

	"nomad-driver-elastic/internal/core/run"
)

const (
	fatalCode = 3
	freeCode  = 101
	// recoveryTime is how long a job may take to recover once the faults have stopped.
	recoveryTime = 10 * time.Minute
)

// Outcome is what came of one seed.
type Outcome struct {
	// Err is the first broken guarantee.
	Err                        error
	Steps, Faults, Generations int
	// HistoryLost is true if Consul lost the run record while no member in its reach remembered it.
	HistoryLost bool
}

// Run plays one seed: a job, some faults, and the recovery. It writes what happens to trace, unless that is nil.
func Run(seed uint64, trace io.Writer) Outcome {
	random := rand.New(rand.NewPCG(seed, 0))
	options := Options{
		Random: random, PeersBlock: random.IntN(3) == 0, IgnoreStop: random.IntN(6) == 0, Encode: random.IntN(20) == 0,
		Firewall:      pick(random, 0, 0, 0, 0, 0, 0, 0, 0, FirewallDrops, FirewallRefuses),
		WarmUp:        pick(random, 0, 0, 0, time.Second),
		MixedReleases: random.IntN(5) == 0,
	}
	if seed%5 == 0 && !options.MixedReleases {
		options.PullTime = time.Second
	}
	if seed%3 == 0 {
		options.State, options.StateDir = Replicated+StateKind(seed/3%2), seed/6%2 == 0
	}
	if trace != nil {
		options.Story = func(at time.Duration, line string) {
			_, _ = fmt.Fprintf(trace, "%8.3f %s\n", at.Seconds(), line)
		}
		options.Detail = func(at time.Duration, line string) { options.Story(at, "    "+line) }
	}
	w := NewWorld(options)
	job := drawJob(random)
	w.logStory("firewall %d, peers block %t, ignore stop %t, job %+v", w.Firewall, w.PeersBlock, w.IgnoreStop, job)
	w.Submit(job)
	faults := w.injectFaults()
	w.checkRecovery()
	return Outcome{
		Err: w.err, Steps: w.steps, Faults: faults, HistoryLost: w.truth.historyLosses > 0, Generations: w.truth.formed,
	}
}

// DefaultPolicy has the jobspec's defaults.
func DefaultPolicy() run.Policy {
	return run.Policy{
		Step: 1, MaxRestarts: 3, JoinTimeout: 10 * time.Minute, Settle: 2 * time.Second, Lease: 3 * time.Second,
		StopGrace: 30 * time.Second, FailureGrace: time.Second, BanAfter: 3, BanFor: 10 * time.Minute,
	}
}

func drawJob(random *rand.Rand) Job {
	policy := DefaultPolicy()
	policy.Lease = pick(random, 500*ms, time.Second, 3*time.Second, 3*time.Second, 10*time.Second)
	policy.MaxRestarts = pick(random, 0, 1, 3, 10, 10)
	policy.JoinTimeout = pick(random, 30*time.Second, 2*time.Minute)
	policy.Settle = pick(random, 0, 2*time.Second, 2*time.Second)
	policy.StopGrace = pick(random, 3*time.Second, 30*time.Second)
	policy.RefillAfter = pick(random, 0, 0, 15*time.Second)
	policy.BanAfter, policy.BanFor = pick(random, 0, 1, 2), 20*time.Second
	policy.FatalExitCodes, policy.FreeExitCodes = []int{fatalCode}, []int{freeCode}
	policy.SortByAddress = random.IntN(20) == 0
	if random.IntN(10) == 0 {
		policy.Tolerance = pick(random, run.ToleratePeers, run.TolerateNothing)
	}

	trainers := Group{
		Name: "trainers", Role: "trainer", Count: 1 + random.IntN(4), Workers: 1 + random.IntN(2), Policy: policy,
	}
	if trainers.Count > 1 && random.IntN(4) == 0 {
		trainers.Policy.Step = 2
	}
	if random.IntN(3) > 0 {
		least := 1 + random.IntN(trainers.Count-trainers.Count%trainers.Policy.Step)
		trainers.Policy.NP = run.NP{Min: least, Max: least + trainers.Policy.Step - 1 + random.IntN(3)}
	}
	job := Job{Service: random.IntN(8) == 0, Groups: []Group{trainers}}
	switch random.IntN(6) {
	case 0:
		job.Groups = append(job.Groups, Group{
			Name: "servers", Role: "pserver", Count: 1 + random.IntN(2), Workers: 1, Auxiliary: true, Policy: policy,
		})
	case 1:
		trainers.Name, trainers.Count, trainers.Workers = "large", 1, 3
		job.Groups = append(job.Groups, trainers)
	}
	return job
}

type fault struct {
	name   string
	weight int
	inject func(w *World, victim Member)
}

func forAWhile(conditions Condition) func(*World, Member) {
	return func(w *World, victim Member) {
		victim.SetConditions(victim.a.conditions | conditions)
		w.after(w.between(100*ms, time.Minute), func() {
			w.logStory("> %s heals of conditions %06b", victim.a.name, conditions)
			victim.SetConditions(victim.a.conditions &^ conditions)
		})
	}
}

func consulAway(begin func(*World)) func(*World, Member) {
	return func(w *World, _ Member) {
		if !w.consulDown {
			begin(w)
			w.after(w.between(50*ms, time.Minute), func() { w.logStory("> Consul is back"); w.StartConsul(w.oneIn(2)) })
		}
	}
}

var faults = []fault{
	{"crash", 8, func(w *World, m Member) {
		m.Crash(pick(w.random, 1, 1, 1, 1, 1, 1, 2, freeCode, freeCode, fatalCode))
	}},
	{"hang", 2, func(_ *World, m Member) { m.Hang() }},
	{"kill", 5, func(_ *World, m Member) { m.Kill() }},
	{"power off", 3, func(_ *World, m Member) { m.PowerOff() }},
	{"drain", 3, func(_ *World, m Member) { m.Drain() }},
	{"expire", 3, func(_ *World, m Member) { m.Expire() }},
	{"freeze", 3, forAWhile(Frozen)},
	{"freeze agent", 2, forAWhile(AgentFrozen)},
	{"cut from Consul", 3, forAWhile(NoConsul)},
	{"cut from Consul's servers", 3, forAWhile(NoConsul | KeepsSession)},
	{"cut from peers", 3, forAWhile(NoPeers)},
	{"cut from all", 3, forAWhile(NoConsul | NoPeers)},
	{"slow", 4, forAWhile(Slow)},
	{"Consul stops", 3, consulAway((*World).StopConsul)},
	{"Consul is wiped", 2, consulAway((*World).WipeConsul)},
	{"damage the record", 1, func(w *World, _ Member) { w.DamageRecord(false) }},
	{"Nomad's API stops", 1, func(w *World, _ Member) {
		w.SetNomadDown(true)
		w.after(w.between(time.Second, time.Minute), func() { w.SetNomadDown(false) })
	}},
	{"scale", 5, func(w *World, _ Member) {
		policy := w.nomad.job.Groups[0].Policy
		count := policy.NP.Least(policy.Step) + w.random.IntN(4)
		w.logStory("  to %d", max(count, policy.Step))
		w.Scale(0, max(count, policy.Step))
	}},
	{"edit np", 3, func(w *World, _ Member) {
		text := pick(w.random, "1", "2", "2", "3", "1:2", "1:4", "2:6", "4:2", "many", "")
		w.logStory("  to %q", text)
		w.EditNP(run.MainNPKey, text)
	}},
	{"finish", 2, func(w *World, _ Member) { w.Finish() }},
	{"run again", 1, func(w *World, _ Member) { w.runAgain(w.between(0, 10*time.Second)) }},
}

func (w *World) runAgain(pause time.Duration) {
	if w.oneIn(3) {
		w.logStory("  after a purge")
		w.Purge()
	}
	w.Stop()
	w.Wait(pause)
	w.Submit(w.nomad.job)
}

// injectFaults uses a few kinds of fault only, so that rare pairs meet often. It returns how many it injected.
func (w *World) injectFaults() (count int) {
	var kinds []fault
	for len(kinds) == 0 {
		for _, kind := range faults {
			if w.oneIn(3) {
				kinds = append(kinds, slices.Repeat([]fault{kind}, kind.weight)...)
			}
		}
	}
	w.Wait(w.between(0, 10*time.Second))
	for range 1 + w.random.IntN(12) {
		w.Wait(w.between(0, pick(w.random, 50*ms, 2*time.Second, 10*time.Second, 30*time.Second)))
		if live := w.live(); len(live) > 0 && w.err == nil {
			kind, victim := pick(w.random, kinds...), pick(w.random, live...)
			w.logStory("> %s (%s)", kind.name, victim.self.ID)
			kind.inject(w, Member{victim})
			count++
		}
	}
	return count
}

// checkRecovery demands that the job recovers, ends for all, stays ended, and can be run again.
func (w *World) checkRecovery() {
	if w.Wait(time.Minute + w.catchUp()); w.err != nil {
		return
	}
	w.logStory("> the faults are over")
	w.await("agree on a record", func() bool { return !w.truth.historyLost })
	w.await("recover", w.recovered)
	if w.nomad.job.Service {
		w.Stop()
	} else if w.Finish() {
		w.logStory("> the script ends")
		finishing := w.truth.latest
		w.await("end", func() bool {
			// A ban that expires just now resizes the job before the script's end.
			if latest := w.truth.latest; latest != finishing && !finishing.succeeded() && w.Finish() {
				finishing = latest
			}
			return len(w.live()) == 0
		})
		if record := w.Record(); record.Phase != run.Succeeded {
			w.fail("guarantee 7: every worker exited 0, but the run is %s", record.Phase)
		}
		last := w.truth.latest
		w.PlaceLate()
		if w.Wait(10 * time.Second); w.truth.latest != last || len(w.live()) > 0 {
			w.fail("guarantee 7: an allocation that was placed after the end did not just exit")
		}
	}
	if w.oneIn(3) {
		w.logStory("> the job is run again")
		last := w.truth.latest
		w.truth.staleEdits = len(w.truth.edits)
		w.runAgain(w.between(0, 10*time.Second))
		w.await("start clean", func() bool { return w.truth.latest != last && w.recovered() && len(w.live()) > 0 })
		w.Stop()
	}
	w.checkNothingLeft()
}

func (w *World) await(what string, done func() bool) {
	// Looking once a second keeps the conditions' cost down.
	for deadline := w.now + recoveryTime; w.err == nil && !done(); w.Wait(time.Second) {
		if w.now > deadline {
			w.fail("the job does not %s: %q", what, w.Statuses())
		}
	}
}
