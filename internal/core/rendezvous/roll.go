package rendezvous

import (
	"fmt"
	"slices"
	"time"

	"nomad-driver-elastic/internal/core/run"
)

// excuseLeases is how long a silent member is believed after it has answered through Consul.
const excuseLeases = 10

// peer is the coordinator's picture of one member. Member is nil if its key is missing.
type peer struct {
	run.Entry
	id       string
	seat     *run.Seat
	nodeRank int

	lost bool
	// finished is true when its workers all exited 0 in the latest generation.
	finished bool
	// placed is true when Nomad lists its allocation as pending or running.
	placed bool
	// outgoing is true when Nomad has decided to stop it, which its agent may not know yet.
	outgoing bool
}

func (p *peer) String() string {
	if p.seat != nil {
		return fmt.Sprintf("node rank %d on %s", p.nodeRank, p.seat.Node)
	}
	return fmt.Sprintf("allocation %.8s on %s", p.Alloc, p.Node)
}

// departing reports whether p is leaving by plan.
func (p *peer) departing() bool { return p.outgoing || (p.Member != nil && p.Leaving) }

// suspicion is the coordinator's doubt about a member whose beacon cannot be heard.
type suspicion struct {
	since time.Time
	// index is that of the member's key at the time. Any later write proves it alive.
	index   uint64
	excused bool
}

// takeRoll finds out who is there. A member is lost when its agent is known to be dead, or when it
// is silent on its beacon and in Consul too. Either alone can be a firewall or a Consul restart.
func (c *council) takeRoll() {
	c.listPeers()
	c.weighSessions()
	earlier := c.desk.suspicions
	c.desk.suspicions = map[string]suspicion{}
	c.next.Doubted = nil
	c.do.Listen = make([]run.Contact, 0, len(c.peers))
	for _, p := range c.peers {
		if p.id == c.self.ID {
			continue
		}
		if p.seat != nil {
			c.do.Listen = append(c.do.Listen, run.Contact{Member: p.id, Beacon: p.seat.Beacon})
		} else {
			c.do.Listen = append(c.do.Listen, p.Contact())
		}
		if link := c.Links[p.id]; link.Silent || link.Closed {
			c.desk.suspicions[p.id] = c.examine(p, link, earlier[p.id])
		}
	}
	if slices.ContainsFunc(c.next.Doubted, func(id string) bool { return !slices.Contains(c.run.Doubted, id) }) {
		c.next.Roll++
	}
}

func (c *council) listPeers() {
	outgoing := map[string]bool{}
	if c.job != nil {
		for _, alloc := range c.job.Allocs {
			outgoing[alloc.ID] = alloc.Outgoing
		}
	}
	byID := make(map[string]*peer, len(c.Store.Members))
	for _, entry := range c.Store.Members {
		p := &peer{Entry: entry, id: entry.ID}
		p.outgoing, p.placed = outgoing[entry.Alloc]
		byID[p.id] = p
		c.peers = append(c.peers, p)
	}
	seats := c.run.Generation.Seats
	for i := range seats {
		p := byID[seats[i].Member]
		if p == nil {
			p = &peer{id: seats[i].Member, outgoing: outgoing[seats[i].Alloc]}
			c.peers = append(c.peers, p)
		}
		p.seat, p.nodeRank = &seats[i], i
		p.finished = c.tookPart(p) && p.Succeeded
		c.seated = append(c.seated, p)
	}
}

// examine judges a member whose beacon is silent or closed.
func (c *council) examine(p *peer, link Link, doubt suspicion) suspicion {
	lease := c.self.Policy.Lease
	if p.Member != nil {
		lease = p.Policy.Lease
	}
	if doubt.since.IsZero() {
		doubt = suspicion{since: c.now, index: p.Index}
	}
	// An answer that came before this desk was opened will not be given again.
	answered := p.Held && p.Answered == c.run.Roll && slices.Contains(c.run.Doubted, p.id)
	if !doubt.excused && (answered || (p.Held && p.Index != doubt.index)) {
		doubt = suspicion{since: c.now, excused: true}
	}
	if doubt.excused {
		// Behind a firewall the session speaks for a member, unless the run is waiting for it.
		trusted := !link.Heard && (c.run.Phase == run.Running || c.ready(p))
		if p.Held && (trusted || !c.reached(doubt.since.Add(excuseLeases*lease))) {
			return doubt
		}
		doubt = suspicion{since: c.now, index: p.Index}
	}

	dead := link.Closed && (link.Heard || !p.Held)
	if !dead && p.Held {
		c.next.Doubted = append(c.next.Doubted, p.id)
		if !slices.Contains(c.run.Doubted, p.id) {
			// Its time to answer begins when it can read the question.
			doubt.since = c.now
		}
	}
	if !dead && !c.reached(doubt.since.Add(lease/3)) {
		return doubt
	}
	// A key that is still held must go first: the check-and-set catches an answer on its way.
	p.lost = dead || !p.Held
	if p.finished && c.run.Phase == run.Running {
		// Its key is the proof that it finished, so it stays.
		c.next.Doubted = without(c.next.Doubted, p.id)
	} else if p.Member != nil {
		c.do.Evict = append(c.do.Evict, p.Entry)
	}
	return doubt
}

// tookPart reports whether p's report is about the latest generation.
func (c *council) tookPart(p *peer) bool {
	return p.Member != nil && p.Run == c.run.ID && p.Started == c.run.Generation.Number
}

// usable reports whether p is there to stay, and may be given a seat once it is ready.
func (c *council) usable(p *peer) bool {
	return p.Held && !p.lost && !p.departing() && p.Job.CreateIndex == c.run.Job.CreateIndex
}

// ready reports whether p has stopped its workers and offered ports to the next generation.
func (c *council) ready(p *peer) bool {
	return p.Member != nil && p.Run == c.run.ID && p.ReadyFor > c.run.Generation.Number
}

// without returns a copy of list that lacks item, and is nil if empty, as it is after decoding.
func without(list []string, item string) []string {
	var rest []string
	for _, other := range list {
		if other != item {
			rest = append(rest, other)
		}
	}
	return rest
}
