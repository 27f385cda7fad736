package run

// PrepareExitCode is what a task exits with if it cannot be prepared. It is EX_UNAVAILABLE.
const PrepareExitCode = 69

// Preparing is what a member is doing before it can be ready.
type Preparing struct {
	Step string `json:"step"`
	// Detail says how far that has got.
	Detail string `json:"detail,omitempty"`
}

// Active reports whether the member is still preparing.
func (p Preparing) Active() bool { return p.Step != "" }

func (p Preparing) String() string {
	if p.Detail == "" {
		return p.Step
	}
	return p.Step + ": " + p.Detail
}

// PinsFor returns the run's pins, if it is certainly a member's own. A job that is stopped and run again
// first finds the earlier run's record, and must not take that run's image. r may be nil.
func (r *Run) PinsFor(member *Profile) (pins map[string]string, own bool) {
	if r == nil || r.Phase.Over() || r.Job.CreateIndex != member.Job.CreateIndex || r.Job.Version < member.Job.Version {
		return nil, false
	}
	return r.Pins, true
}
