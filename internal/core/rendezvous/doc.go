// Package rendezvous decides what the members of a run do next. It has no I/O and no clock.
//
// Each member calls [Step] whenever something that it can observe changes, and at
// [Actions.Wake]. It then carries out the actions: it starts or stops workers, keeps its own key
// equal to [Actions.Publish], and tries the write. Writes may fail or be repeated and reads may
// be stale; the member just steps again.
//
// One member at a time is the coordinator, and decides for the run as well as for itself.
// Safety never depends on there being only one:
//
//   - The run record changes only by check-and-set, so a generation number names one assignment.
//   - A generation forms only when every member of the last one has promised that it has no
//     workers, or has been found lost. This is the stop barrier.
//   - The budget is charged at the barrier, once, when it is known whether a member was lost.
//   - A member follows the most advanced record that it has seen, and puts it back if Consul
//     forgets it.
//
// The code has five parts:
//
//   - step is what every member does: step.go, follow.go, election.go and describe.go.
//   - roster is the coordinator's list of members, and livenessCheck says which are alive.
//   - sizing works out each role's np: roles.go.
//   - planner picks and orders the members of the next generation: plan.go and order.go.
//   - coordinator takes the run through its [run.Stage]s: running.go, forming.go and judge.go.
//     It also picks the training state to resume from, and moves it off leavers: resume.go and handover.go.
package rendezvous
