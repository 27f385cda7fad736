package jobspec

import (
	"path"
	"strings"
	"time"
)

// RawState is the state block as typed.
type RawState struct {
	Dir   string  `json:"dir"`
	Every *string `json:"every"`
}

// State says how training state is kept.
type State struct {
	// Dir is empty if state is kept in memory alone.
	Dir string
	// Every is the time between the copies in Dir.
	Every time.Duration
}

func (c *checker) state(raw *RawState) *State {
	if raw == nil {
		return nil
	}
	state := &State{Dir: strings.TrimSpace(raw.Dir), Every: c.duration("state.every", raw.Every, 10*time.Minute, time.Second)}
	switch {
	case state.Dir == "" && raw.Every != nil:
		c.fail("state.every", *raw.Every, "it is the time between the copies in state.dir, which is not set")
	case state.Dir != "" && !path.IsAbs(state.Dir):
		c.fail("state.dir", raw.Dir, "want an absolute path that outlives the allocation, such as a volume's")
	}
	return state
}
