package run

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"nomad-driver-elastic/internal/base/format"
)

// Member is the record that one member keeps under its own key.
type Member struct {
	Profile
	Report
}

// Check reports what is wrong with a record that decoded but cannot be acted on.
func (m *Member) Check() error {
	switch {
	case m.ID == "" || m.Role == "":
		return errors.New("it has no id or no role")
	case m.Workers < 1 || m.Workers > MaxWorkersPerMember:
		return fmt.Errorf("it has %d workers", m.Workers)
	case m.Policy.Step < 1 || m.Policy.Lease <= 0 || m.Policy.JoinTimeout <= 0:
		return errors.New("its policy is incomplete")
	}
	return nil
}

// Profile is the part of a member's record that never changes.
type Profile struct {
	// ID is new each time the task starts.
	ID    string `json:"id"`
	Alloc string `json:"alloc"`
	// AllocIndex is the allocation's index in its group.
	AllocIndex int      `json:"alloc_index"`
	Group      string   `json:"group"`
	Task       string   `json:"task"`
	Node       string   `json:"node"`
	Role       string   `json:"role"`
	Address    string   `json:"address"`
	Beacon     string   `json:"beacon,omitempty"`
	Workers    int      `json:"workers"`
	DeviceType string   `json:"device_type,omitempty"`
	Devices    []string `json:"devices,omitempty"`
	Auxiliary  bool     `json:"auxiliary,omitempty"`
	Job        JobRef   `json:"job"`
	Policy     Policy   `json:"policy"`
	// Features is what the member's release can do.
	Features []Feature `json:"features,omitempty"`
	// Peer is nil for a member that keeps no training state.
	Peer *Peer `json:"peer,omitempty"`
}

// Contact returns where to reach the member's beacon.
func (p *Profile) Contact() Contact { return Contact{Member: p.ID, Beacon: p.Beacon} }

// Report is what a member tells the coordinator.
type Report struct {
	// Run is the run that the generation numbers below belong to.
	Run string `json:"run,omitempty"`
	// Started is the last generation whose workers the member started.
	Started uint64 `json:"started,omitempty"`
	// Running is true while it has any worker, of whichever run.
	Running bool `json:"running,omitempty"`
	// ReadyFor promises that it has no workers and will start no generation below this one.
	ReadyFor uint64 `json:"ready_for,omitempty"`
	Ports    Ports  `json:"ports,omitzero"`

	Succeeded bool     `json:"succeeded,omitempty"`
	Failure   *Failure `json:"failure,omitempty"`
	Quiet     bool     `json:"quiet,omitempty"`
	Starting  bool     `json:"starting,omitempty"`
	Stalled   bool     `json:"stalled,omitempty"`
	Saving    bool     `json:"saving,omitempty"`
	Warming   bool     `json:"warming,omitempty"`
	Leaving   bool     `json:"leaving,omitempty"`
	Preload   Preload  `json:"preload,omitzero"`
	Awaiting  string   `json:"awaiting,omitempty"`
	// Pins is as in Workers, but has "" where the run has the pin already.
	Pins map[string]string `json:"pins,omitempty"`
	// These are as in Workers.
	Preparing   Preparing `json:"preparing,omitzero"`
	Overdue     int       `json:"overdue,omitempty"`
	Interrupted string    `json:"interrupted,omitempty"`
	// State has only its Origin while the workers run, as each change is a write to Consul's log.
	State Holdings `json:"state,omitzero"`
	// Answered is the last roll call that named this member.
	Answered uint64 `json:"answered,omitempty"`
}

// JobRef identifies one version of one registration of a Nomad job.
type JobRef struct {
	CreateIndex uint64 `json:"create_index"`
	Version     uint64 `json:"version"`
	// Service is true for a job that is meant to run again after it ends.
	Service bool `json:"service,omitempty"`

	Unknown format.Unknown `json:"-"`
}

// Policy is the part of a jobspec that the decisions depend on.
type Policy struct {
	// NP is unset when the role follows its groups' counts.
	NP           NP            `json:"np,omitzero"`
	Step         int           `json:"np_step"`
	MaxRestarts  int           `json:"max_restarts"`
	JoinTimeout  time.Duration `json:"join_timeout_ns"`
	Settle       time.Duration `json:"settle_ns"`
	Lease        time.Duration `json:"lease_ns"`
	StopGrace    time.Duration `json:"stop_grace_ns"`
	FailureGrace time.Duration `json:"failure_grace_ns"`
	// TimeLimit of training ends the run. Zero means never.
	TimeLimit time.Duration `json:"time_limit_ns,omitempty"`
	// RefillAfter of unbroken training gives the whole budget back. Zero means never.
	RefillAfter time.Duration `json:"refill_after_ns,omitempty"`
	// BanAfter first causes in a row set a member aside for BanFor. Zero means never.
	BanAfter int           `json:"ban_after,omitempty"`
	BanFor   time.Duration `json:"ban_for_ns,omitempty"`
	// FatalExitCodes end the run. FreeExitCodes restart it at no cost.
	FatalExitCodes []int     `json:"fatal_exit_codes,omitempty"`
	FreeExitCodes  []int     `json:"free_exit_codes,omitempty"`
	Tolerance      Tolerance `json:"tolerance,omitempty"`
	// ToleranceSetting is what the user wrote to get that tolerance, for messages.
	ToleranceSetting string `json:"tolerance_setting,omitempty"`
	// SortByAddress orders members by IP address instead of keeping survivors in place.
	SortByAddress bool `json:"sort_by_address,omitempty"`
	// RolesAsWritten ranks all roles in the jobspec's order, and keeps node rank 0 in the first.
	RolesAsWritten bool `json:"roles_as_written,omitempty"`
}

// Tolerance is what a run survives.
type Tolerance string

// The tolerances.
const (
	// TolerateAll re-forms after any failure or change of members.
	TolerateAll Tolerance = ""
	// ToleratePeers fails the member whose worker failed, and re-forms the rest.
	ToleratePeers Tolerance = "peers"
	// TolerateNothing fails the run on any failure or change of members.
	TolerateNothing Tolerance = "nothing"
)

// Disagreement reports two groups of one role that ask for different sizes.
func Disagreement(role, groupA string, a Policy, groupB string, b Policy) error {
	if a.NP == b.NP && a.Step == b.Step {
		return nil
	}
	setting := func(p Policy) string {
		switch {
		case a.NP == b.NP:
			return fmt.Sprintf("np_step = %d", p.Step)
		case !p.NP.IsSet():
			return "no np"
		}
		return fmt.Sprintf("np = %q", p.NP)
	}
	sides := []string{fmt.Sprintf("group %q has %s", groupA, setting(a)), fmt.Sprintf("group %q has %s", groupB, setting(b))}
	slices.Sort(sides)
	return fmt.Errorf("the members of role %q disagree on np: %s", role, strings.Join(sides, ", "))
}
