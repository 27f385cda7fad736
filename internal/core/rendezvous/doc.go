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
package rendezvous
