package report

import (
	"cmp"
	"slices"

	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/core/run"
)

// members lists the latest generation, then every other live member.
func members(keys *run.Snapshot, record *run.Run) []Member {
	if record == nil {
		record = &run.Run{}
	}
	unseated := map[string]run.Entry{}
	for _, entry := range keys.Members {
		unseated[entry.ID] = entry
	}
	list := []Member{}
	rank, anyAlive := 0, store.Alive(keys)
	for nodeRank, seat := range record.Generation.Seats {
		entry := unseated[seat.Member]
		delete(unseated, seat.Member)
		member := Member{
			NodeRank: &nodeRank, State: seatedState(record, seat, entry, anyAlive), Role: seat.Role, Node: seat.Node,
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
				Ranks: []int{}, State: unseatedState(record, entry), Role: entry.Role, Node: entry.Node, Alloc: entry.Alloc,
				Address: entry.Address, DeviceType: entry.DeviceType, Devices: append([]string{}, entry.Devices...), Preload: preload(entry),
				Preparing: entry.Preparing.String(),
			})
		}
	}
	slices.SortFunc(list[len(record.Generation.Seats):], func(a, b Member) int {
		return cmp.Or(cmp.Compare(a.Role, b.Role), cmp.Compare(a.Node, b.Node), cmp.Compare(a.Alloc, b.Alloc), cmp.Compare(a.State, b.State))
	})
	return list
}

func preload(entry run.Entry) *Preload {
	if entry.Preload == (run.Preload{}) {
		return nil
	}
	return &Preload{Started: string(entry.Preload.Started), Next: string(entry.Preload.Next), Reason: entry.Preload.Reason}
}

func seatedState(record *run.Run, seat run.Seat, entry run.Entry, anyAlive bool) MemberState {
	running := record.Phase == run.Running
	started := entry.Member != nil && entry.Run == record.ID && entry.Started == record.Generation.Number
	cause := record.LastFailure
	switch {
	case record.Phase == run.Succeeded, running && started && entry.Succeeded:
		return MemberFinished
	case record.Phase == run.Failed && cause != nil && cause.Generation == record.Generation.Number && cause.Member == seat.Member:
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

func unseatedState(record *run.Run, entry run.Entry) MemberState {
	switch {
	case entry.Leaving, entry.Running:
		return MemberStopping
	case entry.Preparing.Active():
		return MemberPreparing
	case slices.ContainsFunc(record.Bans, func(ban run.Ban) bool { return ban.Covers(&entry.Profile) }):
		return MemberBanned
	case record.Phase == run.Running:
		return MemberSpare
	}
	return MemberWaiting
}
