package sim

import (
	"slices"
	"time"

	"nomad-driver-elastic/internal/core/run"
)

// recovered reports whether the job trains with all that it can use, or has ended for all.
func (w *World) recovered() bool {
	record, g := w.Record(), w.truth.latest
	if slices.ContainsFunc(w.nomad.allocs, func(al *alloc) bool {
		return !al.terminal && (al.outgoing || al.task == nil || al.task.gone)
	}) {
		return false
	}
	if !slices.ContainsFunc(w.agents, func(a *agent) bool { return !a.gone }) {
		return true
	}
	if record == nil || record.Phase != run.Running || record.ID != g.run || !g.training() {
		return false
	}
	if w.nomad.job.Groups[0].Policy.Tolerance == run.TolerateNothing {
		// Such a run keeps the size that it began with.
		return true
	}
	for _, role := range record.Roles {
		seated, eligible := 0, 0
		for _, a := range w.live() {
			if a.self.Role != role.Name {
				continue
			}
			if record.Generation.NodeRank(a.self.ID) >= 0 {
				seated++
			}
			if !slices.ContainsFunc(record.Bans, func(b run.Ban) bool { return b.Covers(&a.self) }) {
				eligible++
			}
		}
		asked := role.NP == w.nomad.size(role.Name) || slices.Contains(w.truth.edits[w.truth.staleEdits:], role.NP)
		if !asked || seated < role.NP.Fit(eligible, role.Step) ||
			(seated > role.NP.Max && role.NP.Fit(eligible, role.Step) > 0) {
			return false
		}
	}
	return true
}

// checkNothingLeft judges a job whose tasks are all gone.
func (w *World) checkNothingLeft() {
	w.Wait(time.Minute)
	if len(w.store.sessions) > 0 || len(w.live()) > 0 {
		w.fail("guarantee 10: %d sessions and %d agents remain", len(w.store.sessions), len(w.live()))
	}
}
