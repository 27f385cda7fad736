package run

// Stage is how far the latest generation has come. It refines Phase, and is not stored.
type Stage int

// The stages, in the order in which one generation goes through them.
const (
	// StageRunning means that the generation's workers should run.
	StageRunning Stage = iota
	// StageStopping lasts from an incident until every member has stopped its workers or is lost.
	StageStopping
	// StageGathering waits for the members of the next generation. A new run begins here.
	StageGathering
	// StageOver is final.
	StageOver
)

// Stage returns how far the latest generation has come.
func (r *Run) Stage() Stage {
	switch {
	case r.Phase == Running:
		return StageRunning
	case r.Phase.Over():
		return StageOver
	case r.Incident != nil && !r.Incident.Judged:
		return StageStopping
	}
	return StageGathering
}
