package rendezvous

import (
	"fmt"
	"slices"

	"nomad-driver-elastic/internal/core/run"
)

// peer is the coordinator's picture of one member, itself included. Member is nil if its key is missing.
type peer struct {
	run.Entry
	id string
	// seat is its place in the latest generation, or nil.
	seat     *run.Seat
	nodeRank int
	liveness liveness

	// sameJob is false for a member of a job that was purged, or of one registered under its name since.
	sameJob bool
	// started is true when its report is about the latest generation.
	started bool
	// finished is true when its workers all exited 0 in that generation.
	finished bool
	// ready is true when it has no workers, and has offered ports to the next generation.
	ready bool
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

func (p *peer) lost() bool { return p.liveness == lost }

// connected reports whether p can use Consul, as far as is known.
func (p *peer) connected() bool { return p.liveness == alive || p.liveness == suspect }

// departing reports whether Nomad is stopping p.
func (p *peer) departing() bool { return p.outgoing || (p.Member != nil && p.Leaving) }

// eligible reports whether p may be given a seat once it is ready.
func (p *peer) eligible() bool { return p.connected() && !p.departing() && p.sameJob }

func (p *peer) slotIn(slots []run.Slot) *run.Slot {
	for i := range slots {
		if slots[i].Group == p.Group && slots[i].Task == p.Task {
			return &slots[i]
		}
	}
	return nil
}

// roster lists every member that has a key or a seat.
type roster struct {
	peers []*peer
	// seated holds those of the latest generation, in node-rank order.
	seated []*peer
}

// newRoster joins Consul's member keys, the record's seats and Nomad's allocations. job may be nil.
func newRoster(record *run.Run, entries []run.Entry, job *run.Job) roster {
	outgoing := map[string]bool{}
	if job != nil {
		for _, alloc := range job.Allocs {
			outgoing[alloc.ID] = alloc.Outgoing
		}
	}
	var r roster
	byID := make(map[string]*peer, len(entries))
	for _, entry := range entries {
		inRun := entry.Run == record.ID
		p := &peer{
			Entry: entry, id: entry.ID,
			sameJob: entry.Job.CreateIndex == record.Job.CreateIndex,
			started: inRun && entry.Started == record.Generation.Number,
			ready:   inRun && entry.ReadyFor > record.Generation.Number,
		}
		p.outgoing, p.placed = outgoing[entry.Alloc]
		byID[p.id] = p
		r.peers = append(r.peers, p)
	}
	seats := record.Generation.Seats
	for i := range seats {
		p := byID[seats[i].Member]
		if p == nil {
			p = &peer{id: seats[i].Member}
			p.outgoing, p.placed = outgoing[seats[i].Alloc]
			r.peers = append(r.peers, p)
		}
		p.seat, p.nodeRank = &seats[i], i
		p.finished = p.started && p.Succeeded
		r.seated = append(r.seated, p)
	}
	return r
}

// contacts returns the beacons of all members but one.
func (r roster) contacts(except string) []run.Contact {
	contacts := make([]run.Contact, 0, len(r.peers))
	for _, p := range r.peers {
		switch {
		case p.id == except:
		case p.seat != nil:
			contacts = append(contacts, run.Contact{Member: p.id, Beacon: p.seat.Beacon})
		default:
			contacts = append(contacts, p.Contact())
		}
	}
	return contacts
}

func (r roster) seatedPeer(id string) *peer {
	return r.seated[slices.IndexFunc(r.seated, func(p *peer) bool { return p.id == id })]
}

// newest returns the eligible member of the latest job version, or nil.
func (r roster) newest() *peer { return r.newestOf(func(*peer) bool { return true }) }

func (r roster) newestOf(match func(*peer) bool) *peer {
	var newest *peer
	for _, p := range r.peers {
		if p.eligible() && match(p) && (newest == nil || p.Job.Version > newest.Job.Version) {
			newest = p
		}
	}
	return newest
}

func (r roster) countPrepared() (count int) {
	for _, p := range r.peers {
		if p.eligible() && !p.preparing() {
			count++
		}
	}
	return count
}

func (r roster) countWorkers() (count int) {
	for _, p := range r.seated {
		count += p.seat.Workers
	}
	return count
}

// allFinished reports whether every worker has exited 0, leaving servers aside.
func (r roster) allFinished() bool {
	finished := 0
	for _, p := range r.seated {
		switch {
		case p.finished:
			finished++
		case !p.seat.Auxiliary:
			return false
		}
	}
	return finished > 0
}
