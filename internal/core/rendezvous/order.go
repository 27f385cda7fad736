package rendezvous

import (
	"net/netip"
	"slices"
	"strings"
)

// order gives the chosen members their node ranks. Survivors keep their order, a newcomer takes
// a seat that its role vacated, and other newcomers go last.
func (pl planner) order(chosen []*peer) []*peer {
	if pl.policy.SortByAddress {
		slices.SortStableFunc(chosen, byAddress)
		return chosen
	}
	slots := make([]*peer, len(pl.seated))
	var newcomers []*peer
	for _, p := range chosen {
		if pl.survivor(p) {
			slots[p.nodeRank] = p
		} else {
			newcomers = append(newcomers, p)
		}
	}
	// A newcomer of the same size shifts nobody's ranks, so those are placed first.
	for _, sameSize := range []bool{true, false} {
		for i, old := range pl.seated {
			if slots[i] != nil {
				continue
			}
			j := slices.IndexFunc(newcomers, func(p *peer) bool {
				return p.Role == old.seat.Role && (!sameSize || p.Workers == old.seat.Workers)
			})
			if j >= 0 {
				slots[i] = newcomers[j]
				newcomers = slices.Delete(newcomers, j, j+1)
			}
		}
	}
	ordered := append(slices.DeleteFunc(slots, func(p *peer) bool { return p == nil }), newcomers...)
	// Rank 0 usually hands its state to the others, so it should be a member that has some.
	mayLead := func(p *peer) bool { return !pl.policy.RolesAsWritten || p.Role == chosen[0].Role }
	lead := slices.IndexFunc(ordered, func(p *peer) bool { return mayLead(p) && pl.survivor(p) })
	if lead < 0 {
		lead = slices.IndexFunc(ordered, mayLead)
	}
	ordered[0], ordered[lead] = ordered[lead], ordered[0]
	return ordered
}

func byAddress(a, b *peer) int {
	ipA, errA := netip.ParseAddr(a.Address)
	ipB, errB := netip.ParseAddr(b.Address)
	if errA != nil && errB != nil {
		return strings.Compare(a.Address, b.Address)
	}
	return ipA.Compare(ipB)
}
