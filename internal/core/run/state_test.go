package run

import (
	"fmt"
	"math/rand/v2"
	"testing"
)

func TestEachMembersShardsHaveOneOtherHolderOnAnotherMachine(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	for range 500 {
		g, counts, most := Generation{}, map[string]int{}, 0
		for range 2 + random.IntN(10) {
			node := fmt.Sprint(random.IntN(4))
			counts[node]++
			g.Seats, most = append(g.Seats, Seat{Node: node}), max(most, counts[node])
		}
		held := map[int]bool{}
		for nodeRank, seat := range g.Seats {
			ward := g.Ward(nodeRank)
			if ward == nodeRank || held[ward] || 2*most <= len(g.Seats) && g.Seats[ward].Node == seat.Node {
				t.Fatalf("node rank %d holds the shards of %d in %+v", nodeRank, ward, g.Seats)
			}
			held[ward] = true
		}
	}
}
