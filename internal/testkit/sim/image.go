package sim

import (
	"slices"

	"nomad-driver-elastic/internal/core/run"
)

const imageKey = "image"

// considerImage is a model of the agent's stage. The tag moves all the time: each member resolves it
// to its own name.
func (a *agent) considerImage() {
	pins, own := a.loop.Run().PinsFor(&a.self)
	use := func(digest string) {
		a.after(0, func() { a.workerState.Pins = map[string]string{imageKey: digest}; a.changed() })
	}
	switch {
	case !a.workerState.Preparing.Active() || a.image != "":
	case pins[imageKey] != "":
		a.image = pins[imageKey]
		use(a.image)
		a.after(a.w.PullTime, func() {
			a.w.logStory("%s has pulled the image that %s resolved", a.self.ID, a.image)
			a.workerState.Preparing = run.Preparing{}
			a.changed()
		})
	case own && a.workerState.Pins == nil:
		use(a.self.ID)
	}
}

func (w *World) checkImages(seats []run.Seat) {
	first := w.truth.agents[seats[0].Member]
	if slices.ContainsFunc(seats, func(seat run.Seat) bool {
		a := w.truth.agents[seat.Member]
		return a.image != first.image || a.workerState.Preparing.Active()
	}) {
		w.fail("guarantee 12: a generation has two images, or a member without one")
	}
}
