package report

import (
	"cmp"
	"slices"

	"nomad-driver-elastic/internal/rendezvous"
	"nomad-driver-elastic/internal/store"
)

// members lists the latest generation, then every other live member.
func members(keys *rendezvous.Snapshot, run *rendezvous.Run) []Member {
	if run == nil {
		run = &rendezvous.Run{}
	}
	unseated := map[string]rendezvous.Entry{}
	for _, entry := range keys.Members {
		unseated[entry.ID] = entry
	}
	list := []Member{}
	rank, anyAlive := 0, store.Alive(keys)
	for nodeRank, seat := range run.Generation.Seats {
		entry := unseated[seat.Member]
		delete(unseated, seat.Member)
		member := Member{
			NodeRank: &nodeRank, State: seatedState(run, seat, entry, anyAlive), Role: seat.Role, Node: seat.Node,
			Alloc: seat.Alloc, Address: seat.Address, DeviceType: seat.DeviceType, Devices: []string{},
		}
		if entry.Member != nil {
			member.Devices = append(member.Devices, entry.Devices...)
			member.Preload = preload(entry)
		}
		for range seat.Workers {
			member.Ranks, rank = append(member.Ranks, rank), rank+1
		}
		list = append(list, member)
	}
	for _, entry := range unseated {
		if entry.Held {
			list = append(list, Member{
				Ranks: []int{}, State: unseatedState(run, entry), Role: entry.Role, Node: entry.Node, Alloc: entry.Alloc,
				Address: entry.Address, DeviceType: entry.DeviceType, Devices: append([]string{}, entry.Devices...), Preload: preload(entry),
			})
		}
	}
	slices.SortFunc(list[len(run.Generation.Seats):], func(a, b Member) int {
		return cmp.Or(cmp.Compare(a.Role, b.Role), cmp.Compare(a.Node, b.Node), cmp.Compare(a.Alloc, b.Alloc), cmp.Compare(a.State, b.State))
	})
	return list
}

func preload(entry rendezvous.Entry) *Preload {
	if entry.Preload == (rendezvous.Preload{}) {
		return nil
	}
	return &Preload{Started: string(entry.Preload.Started), Next: string(entry.Preload.Next), Reason: entry.Preload.Reason}
}

func seatedState(run *rendezvous.Run, seat rendezvous.Seat, entry rendezvous.Entry, anyAlive bool) MemberState {
	running := run.Phase == rendezvous.Running
	started := entry.Member != nil && entry.Run == run.ID && entry.Started == run.Generation.Number
	cause := run.LastFailure
	switch {
	case run.Phase == rendezvous.Succeeded, running && started && entry.Succeeded:
		return MemberFinished
	case run.Phase == rendezvous.Failed && cause != nil && cause.Generation == run.Generation.Number && cause.Member == seat.Member:
		return MemberFailed
	case !entry.Held && running && anyAlive:
		return MemberSilent
	case !entry.Held:
		return MemberGone
	case entry.Leaving, !running && entry.Running, running && started && entry.Failure != nil:
		return MemberStopping
	case !running, started && entry.Awaiting != "":
		return MemberWaiting
	case !started:
		return MemberStarting
	}
	return MemberTraining
}

func unseatedState(run *rendezvous.Run, entry rendezvous.Entry) MemberState {
	switch {
	case entry.Leaving, entry.Running:
		return MemberStopping
	case slices.ContainsFunc(run.Bans, func(ban rendezvous.Ban) bool { return ban.Covers(&entry.Profile) }):
		return MemberBanned
	case run.Phase == rendezvous.Running:
		return MemberSpare
	}
	return MemberWaiting
}
