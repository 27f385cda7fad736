package nomadjob

import (
	"testing"

	nomad "github.com/hashicorp/nomad/api"
)

func TestStageOf(t *testing.T) {
	job := func(status string) *nomad.Job { return &nomad.Job{Status: &status, Stop: new(false)} }
	stopped := func(status string) *nomad.Job { return &nomad.Job{Status: &status, Stop: new(true)} }
	for name, c := range map[string]struct {
		evidence Evidence
		want     Stage
	}{
		"being placed":               {Evidence{Job: job("pending")}, Active},
		"training":                   {Evidence{Job: job("running"), Running: true}, Active},
		"between allocations":        {Evidence{Job: job("running")}, Active},
		"on its way to 0":            {Evidence{Job: job("running"), Yielded: true, Running: true}, Yielded},
		"at 0 for another job":       {Evidence{Job: job("dead"), Yielded: true}, Yielded},
		"stopped while at 0":         {Evidence{Job: stopped("dead"), Yielded: true}, Stopped},
		"purged while at 0":          {Evidence{Yielded: true}, Gone},
		"complete":                   {Evidence{Job: job("dead")}, Finished},
		"lost by Nomad, but alive":   {Evidence{Job: job("dead"), Running: true}, Leaving},
		"stopped, and checkpointing": {Evidence{Job: stopped("dead"), Running: true}, Leaving},
		"stopped before a delay":     {Evidence{Job: stopped("pending")}, Stopping},
		"stopped":                    {Evidence{Job: stopped("dead")}, Stopped},
		"purged":                     {Evidence{}, Gone},
	} {
		if got := StageOf(c.evidence); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestWhichStagesHaveEnded(t *testing.T) {
	type answers struct{ ended, withdrawn, final bool }
	for stage, want := range map[Stage]answers{
		Active:   {},
		Yielded:  {},
		Leaving:  {},
		Finished: {ended: true},
		Stopping: {ended: true, withdrawn: true},
		Stopped:  {ended: true, withdrawn: true, final: true},
		Gone:     {ended: true, withdrawn: true, final: true},
	} {
		if got := (answers{stage.Ended(), stage.Withdrawn(), stage.Final()}); got != want {
			t.Errorf("%s: got %+v, want %+v", stage, got, want)
		}
	}
}
