package queue

import (
	"cmp"
	"path"
	"slices"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/cluster/nomadjob"
)

// contender is what the decisions need to know of a job.
type contender struct {
	Registration
	modifyIndex uint64
	version     uint64
	priority    int
	// stage is Nomad's own view, in which a job at 0 has ended: it needs no room until it is back.
	stage nomadjob.Stage
	// counts holds the groups that have an elastic task, in the job's order.
	counts      []Group
	pool        string
	datacenters []string
	hasDevices  bool

	// stuck is true while its run is short of members that Nomad has no room for.
	stuck bool
	// needsDevices is true when devices are all that Nomad lacks for it.
	needsDevices bool
	// record is nil unless it has yielded, or tried to.
	record *Record
}

func (c contender) count(group string) (int, bool) {
	i := slices.IndexFunc(c.counts, func(g Group) bool { return g.Name == group })
	if i < 0 {
		return 0, false
	}
	return c.counts[i].Count, true
}

// cannotYield is true for a while after Nomad refused to scale the job.
func (c contender) cannotYield(now time.Time) bool {
	return c.record != nil && c.record.State == Refused && now.Before(c.record.Until)
}

// comparePrecedence puts first the job that should get the room. The order is total, so of two jobs only one yields.
func comparePrecedence(a, b contender) int {
	return cmp.Or(cmp.Compare(b.priority, a.priority), cmp.Compare(a.CreateIndex, b.CreateIndex))
}

// couldHelp reports whether what c holds may be of use to another job. Only the scheduler can
// evaluate constraints, so it errs towards yes, which costs little as c is not training.
func (c contender) couldHelp(other contender) bool {
	samePool := c.pool == other.pool || c.pool == nomad.NodePoolAll || other.pool == nomad.NodePoolAll
	sameDatacenter := slices.ContainsFunc(c.datacenters, func(mine string) bool {
		return slices.ContainsFunc(other.datacenters, func(theirs string) bool {
			return matches(mine, theirs) || matches(theirs, mine)
		})
	})
	return samePool && sameDatacenter && (c.hasDevices || !other.needsDevices)
}

func matches(pattern, name string) bool {
	matched, _ := path.Match(pattern, name) // A bad pattern matches nothing.
	return matched
}

// yieldTo returns the job that a stuck one should make room for, if any.
func yieldTo(self contender, others []contender, now time.Time) (contender, bool) {
	if !self.stuck || self.cannotYield(now) || self.record != nil && self.record.State == Yielded {
		return contender{}, false
	}
	others = slices.DeleteFunc(slices.Clone(others), func(other contender) bool {
		if other.JobID == self.JobID || other.stage.Ended() || !self.couldHelp(other) {
			return true
		}
		if other.stuck {
			return comparePrecedence(self, other) < 0 && !other.cannotYield(now)
		}
		// A job that came back too early goes away again, or it would wait out its join_timeout
		// beside the job that it made room for, or beside one that had yielded too.
		cameBack := self.record != nil && self.record.State == Returned
		return !cameBack || other.Registration != self.record.To.Registration && other.record == nil
	})
	if len(others) == 0 {
		return contender{}, false
	}
	return slices.MinFunc(others, comparePrecedence), true
}

// step is what to do about a record.
type step int

const (
	wait step = iota
	// forget drops the record and leaves the job as it is.
	forget
	// restore gives its counts back to the groups that are at 0.
	restore
)

// nextStep decides about a record. job and rival are nil if Nomad no longer has them. settled is
// false while the driver that wrote the record may still be scaling the job down.
func nextStep(record Record, job, rival *contender, settled bool, now time.Time) step {
	switch {
	case job == nil || job.stage.Withdrawn():
		return forget
	case record.State != Yielded && job.stage.Ended():
		return forget
	case record.State != Yielded:
		return wait
	case len(zeroed(record, *job)) < len(record.Groups):
		// Either that driver died half-way, or a user has given the job new counts.
		if settled {
			return restore
		}
		return wait
	case rival == nil || rival.stage.Ended() || !now.Before(record.Until):
		return restore
	}
	return wait
}

// zeroed returns the record's groups that are at 0 in the job.
func zeroed(record Record, job contender) []Group {
	return slices.DeleteFunc(slices.Clone(record.Groups), func(g Group) bool {
		count, exists := job.count(g.Name)
		return !exists || count > 0
	})
}
