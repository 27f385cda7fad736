package launch

import (
	"regexp"

	"nomad-driver-elastic/internal/core/jobspec"
)

var importsState = regexp.MustCompile(`(?m)^\s*(?:import|from)\s+(nomad_elastic)\b`)

// keepState adds the state block if a flag asks for it, or the project cannot do without.
func (o *Options) keepState(job *Job) error {
	wanted := o.state || o.given("state-dir") || o.given("state-every")
	if !wanted && (o.given("state") || firstImport(job.Project.Files, importsState) == "") {
		return nil
	}
	job.Config.State = &jobspec.RawState{Dir: o.stateDir}
	if o.given("state-every") {
		job.Config.State.Every = &o.stateEvery
	}
	if o.stateDir != "" && o.name == "" {
		o.note("A later run resumes from --state-dir only if it has --name %s.", job.Name)
	}
	return nil
}
