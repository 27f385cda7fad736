package sim

import (
	"maps"
	"slices"
	"time"

	"nomad-driver-elastic/internal/core/run"
)

// recallTime is how long nothing is decided from a record that was put back, by docs/guarantees.md.
const recallTime = 2 * time.Second

// remembers reports whether a record is as far on as the most advanced one, or follows on from its end.
func (t *truth) remembers(record *run.Run) bool {
	switch {
	case record == nil:
		return false
	case record.ID == t.record.ID:
		return asFarOn(record, t.record)
	}
	return t.record.Phase.Over() && record.Previous != nil && record.Previous.Run == t.record.ID
}

// asFarOn compares two records of one run.
func asFarOn(record, other *run.Run) bool {
	return progress(record) > progress(other) ||
		(progress(record) == progress(other) && record.Restarts <= other.Restarts)
}

// noteRead notes what a read has shown a member, which it must then remember.
func (a *agent) noteRead(snapshot *run.Snapshot) {
	a.noteRunIndex(snapshot.Index)
	record, latest := snapshot.Run, a.w.truth.record
	if record != nil && latest != nil && record.ID == latest.ID &&
		(a.shown == nil || a.shown.ID != record.ID || asFarOn(record, a.shown)) {
		a.shown = record
	}
}

func (w *World) noteRecordLost() {
	w.truth.recordLost, w.truth.lastLoss = w.truth.record != nil, w.now
	w.noteDisturbance()
	w.watchLostRecord()
}

// watchLostRecord switches the checks that compare with the past off, and on again.
func (w *World) watchLostRecord() {
	t := &w.truth
	switch {
	case t.historyLost && w.lossMadeGood():
		w.restartHistory()
	case t.recordLost && !t.historyLost && (w.abandoned() || !slices.ContainsFunc(w.agents, w.canPutBack)):
		w.logDetail("no member in reach remembers the lost record")
		t.historyLost = true
		t.historyLosses++
	}
}

// abandoned reports whether a new run has taken the place of a lost one that had no generation, or whose job
// was purged. The members have nothing to save, and join the new one.
func (w *World) abandoned() bool {
	lost, stored := w.truth.record, w.Record()
	return stored != nil && stored.ID != lost.ID &&
		(lost.Generation.Number == 0 || lost.Job.CreateIndex != stored.Job.CreateIndex)
}

func (w *World) canPutBack(a *agent) bool {
	return !a.gone && !a.outgoing && !a.has(Frozen|AgentFrozen|NoConsul|Slow) && a.client.slowUntil <= w.now &&
		w.truth.remembers(a.shown)
}

// lossMadeGood reports whether every member has had the time to put back what it remembers, and to
// learn what the others have. A leaver puts nothing back, so it must be gone.
func (w *World) lossMadeGood() bool {
	since := w.now - w.catchUp()
	return w.truth.lastLoss < since && !slices.ContainsFunc(w.agents, func(a *agent) bool {
		return !a.gone && (a.outgoing || a.offlineSince(since) || w.Record() == nil)
	})
}

// restartHistory takes the record in Consul, if any, as the past that all later ones must agree with.
func (w *World) restartHistory() {
	w.logDetail("the loss of the record is made good")
	t, record := &w.truth, w.Record()
	t.recordLost, t.historyLost, t.record, t.latest = false, false, record, nil
	// An np key that a lost record wrote cannot be told from an operator's edit.
	for _, key := range slices.Sorted(maps.Keys(w.store.Read(true).NP)) {
		if np, err := run.ParseNP(w.NPKey(key)); err == nil {
			t.edits = append(t.edits, np)
		}
	}
	if record == nil {
		return
	}
	r := t.runs[record.ID]
	r.record, t.latest = record, r.generation(record.Generation.Number)
	// The loss may have had one failure charged twice.
	r.earlierFaults, r.quickFailures = record.Restarts, unknownFailures
	r.generations = nil
	if t.latest == nil {
		r.submission = 0
		return
	}
	r.generations = []*generation{t.latest}
	for _, seat := range record.Generation.Seats {
		r.submission = max(r.submission, t.agents[seat.Member].submission)
	}
}
