package preload

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"nomad-driver-elastic/internal/agent/worker/cause"
	"nomad-driver-elastic/internal/core/run"
)

// maxEvents bounds the events of one task, of which Nomad keeps only ten anyway.
const maxEvents = 100

// An outcome is how warm one worker's start is, and why not more so.
type outcome struct {
	warmth run.Warmth
	reason string
}

var stillImporting = outcome{warmth: run.Warming}

func coldBecause(reason string) outcome { return outcome{run.Cold, cause.Summary(reason)} }

var warmestFirst = []run.Warmth{"", run.Warm, run.PartlyWarm, run.Warming, run.Cold}

func colder(a, b outcome) outcome {
	if slices.Index(warmestFirst, b.warmth) > slices.Index(warmestFirst, a.warmth) {
		return b
	}
	return a
}

// Preload describes the member by its coldest worker.
func (s *Set) Preload() run.Preload {
	s.mu.Lock()
	defer s.mu.Unlock()
	var next, started, last outcome
	for _, slot := range s.slots {
		started, last = colder(started, slot.started), colder(last, slot.next)
		if slot.state != settled {
			slot.next = stillImporting
		}
		next = colder(next, slot.next)
	}
	// The last reason stands while the next interpreter warms, as it will most likely hold again.
	return run.Preload{Next: next.warmth, Started: started.warmth, Reason: cmp.Or(last.reason, started.reason)}
}

// outcomeOf also tells the user what was left out. It needs s.mu, as do the functions below.
func (s *Set) outcomeOf(p progress) outcome {
	for _, name := range slices.Sorted(maps.Keys(p.Left)) {
		s.notifyNotPreloaded(name, p.Left[name])
	}
	problems := map[string]string{}
	for name, excluded := range s.plan.Excluded {
		problems[name] = excluded.Problem
	}
	maps.Copy(problems, p.Left)
	if len(problems) == 0 {
		return outcome{warmth: run.Warm}
	}
	first := slices.Min(slices.Collect(maps.Keys(problems)))
	reason := first + " " + problems[first]
	if len(problems) > 1 {
		reason += fmt.Sprintf(" (and %d more: see the task's events)", len(problems)-1)
	}
	result := coldBecause(reason)
	if p.Loaded {
		result.warmth = run.PartlyWarm
	}
	return result
}

func (s *Set) notifyNotPreloaded(module, problem string) {
	s.notifyOnce(fmt.Sprintf("Module %s is not preloaded, so its import starts cold: it %s", module, problem))
}

// notifyOnce reports a problem once, however many workers and generations meet it.
func (s *Set) notifyOnce(event string) {
	event = cause.Summary(event)
	if !s.notified[event] && len(s.notified) < maxEvents && s.ctx.Err() == nil {
		s.notified[event] = true
		s.config.Notify(event)
	}
}
