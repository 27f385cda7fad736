package check

import (
	"slices"
	"strings"
	"time"
)

// Kind is a kind of fault.
type Kind string

// The kinds of fault.
const (
	KillWorker    Kind = "kill worker"
	KillAgent     Kind = "kill agent"
	KillPlugin    Kind = "kill plugin"
	KillClient    Kind = "kill Nomad client"
	KillLeader    Kind = "kill Consul leader"
	KillMachine   Kind = "kill machine"
	FreezeMember  Kind = "freeze member"
	FreezeMachine Kind = "freeze machine"
	Partition     Kind = "partition"
	CutFromConsul Kind = "cut from Consul servers"
	CutFromPeers  Kind = "cut from peers"
	Scale         Kind = "scale"
	EditNP        Kind = "edit np"
)

// Kinds lists them all.
var Kinds = []Kind{
	KillWorker, KillAgent, KillPlugin, KillClient, KillLeader, KillMachine,
	FreezeMember, FreezeMachine, Partition, CutFromConsul, CutFromPeers, Scale, EditNP,
}

// Harmless reports whether workers must run on through the fault.
func (k Kind) Harmless() bool { return k == KillPlugin || k == KillClient || k == KillLeader }

// Resize reports whether the fault is a planned change of size.
func (k Kind) Resize() bool { return k == Scale || k == EditNP }

// Total reports whether nobody can hear the host's member until the fault is repaired.
func (k Kind) Total() bool {
	return k == KillMachine || k == FreezeMember || k == FreezeMachine || k == Partition
}

// Outage reports whether somebody cannot hear the host's member until the fault is repaired.
func (k Kind) Outage() bool { return k.Total() || k == CutFromConsul || k == CutFromPeers }

// Moment is a point in a member's work at which a kill is aimed.
type Moment string

// The moments. The last two are the halves of a hand-over.
const (
	// OptimizerStep is between the updates of two parameters.
	OptimizerStep Moment = "optimizer step"
	// Save is while a worker that has to stop has given its agent part of its state.
	Save Moment = "save"
	// Fetch is while an agent has sent another part of a state.
	Fetch Moment = "fetch"
)

// Moments lists them all.
var Moments = []Moment{OptimizerStep, Save, Fetch}

// Fault is one fault that was injected. Host is empty for a resize.
type Fault struct {
	Kind Kind
	Host string
	At   time.Time
	// During is set for a timed kill, and Missed if that landed at another time.
	During Moment
	Missed bool
}

func (f Fault) String() string {
	text := strings.TrimSpace(string(f.Kind) + " " + f.Host)
	if f.Missed {
		text += ", missing the " + string(f.During)
	} else if f.During != "" {
		text += " during the " + string(f.During)
	}
	return "(" + text + ")"
}

// Round is a few faults that overlap. The job was training when it began, and again when it ended.
type Round struct {
	Faults                 []Fault
	Began, Repaired, Ended time.Time
	// Durable is the step of the newest copy in state.dir when it began.
	Durable int
}

func (r Round) only(is func(Kind) bool) bool {
	return !slices.ContainsFunc(r.Faults, func(f Fault) bool { return !is(f.Kind) })
}

func (r Round) holds(t time.Time) bool { return !t.Before(r.Began) && !t.After(r.Ended) }
