package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"nomad-driver-elastic/internal/testkit/chaos/check"
)

// trapTime is for how long a trap is sure to hold. It repeats worker.py, and is less than an agent waits for a stalled fetch.
const trapTime = 5 * time.Second

// A trap holds a moment of a few milliseconds open, so that a kill lands in it.
type trap interface {
	// caught returns the host to kill on, or nil while the moment has not come.
	caught() *host
	// remove reports whether the moment still lasted.
	remove() (held bool, err error)
}

// errNoMoment means that a round passed without the moment, as when a snapshot had just saved the very step.
var errNoMoment = errors.New("the moment did not come")

// maxRetries is how often a kill is put off for that. Then it is dealt, and counts as a miss.
const maxRetries = 3

// injectTimed opens a round with a kill at a chosen moment.
func (r *rig) injectTimed(ctx context.Context, current *round, fault planned) error {
	if len(current.Faults) > 0 {
		return errNoTarget
	}
	if fault.during == check.Fetch && fault.kind == check.KillWorker {
		// A cold start can take longer than the trap holds.
		if err := await(ctx, "the next workers to be warm", func() error { return r.warm(ctx) }); err != nil {
			return err
		}
	}
	before, _, err := r.keys.ReadRun(ctx, 0)
	if err != nil {
		return err
	}
	var seated []*host
	for _, i := range fault.hosts {
		for _, seat := range before.Run.Generation.Seats {
			if seat.Node == r.hosts[i].name {
				seated = append(seated, r.hosts[i])
			}
		}
	}
	var set trap
	if fault.during == check.Fetch {
		set, err = r.stallFetches(ctx, fault.atSender)
	} else {
		set, err = r.holdWorker(seated[0], fault.during)
	}
	if err == nil && fault.during != check.OptimizerStep {
		err = r.causeHandOver(ctx, current, fault, seated[1])
	}
	if err != nil {
		return err
	}

	var victim *host
	err = await(ctx, "the "+string(fault.during), func() error {
		if victim = set.caught(); victim != nil {
			return nil
		}
		now, _, err := r.keys.ReadRun(ctx, 0)
		if err != nil || now.Run.Generation.Number == before.Run.Generation.Number {
			return errors.Join(err, errors.New("no trap has sprung"))
		}
		return check.Training(r.shared("journals"), now.Run.Generation.Number, current.Began)
	})
	if err != nil {
		return err
	}
	if victim == nil && fault.retries < maxRetries && len(current.Faults) > 0 {
		if _, err := set.remove(); err != nil {
			return err
		}
		return errNoMoment
	}
	if victim == nil {
		victim = seated[0]
	}
	// A fetch begins before the workers do.
	if err := await(ctx, "something to kill on "+victim.name, func() error { return r.hit(current, fault, victim) }); err != nil {
		return err
	}
	done := &current.Faults[len(current.Faults)-1]
	held, err := set.remove()
	done.During, done.Missed = fault.during, !held
	return err
}

func (r *rig) warm(ctx context.Context) error {
	snapshot, _, err := r.keys.ReadAll(ctx, 0)
	for _, member := range snapshot.Members {
		if member.Warming {
			return errors.New(member.Node + " is warming up")
		}
	}
	return err
}

// causeHandOver resizes the job or kills a worker. Only a member that is new, or has lost its worker, has to fetch.
func (r *rig) causeHandOver(ctx context.Context, current *round, fault planned, bystander *host) error {
	size, causes := min(r.count, r.npMax), []check.Kind{check.KillWorker}
	for kind, next := range map[check.Kind]int{check.Scale: min(other(r.count), r.npMax), check.EditNP: min(r.count, other(r.npMax))} {
		if next > size || next < size && fault.during == check.Save {
			causes = append(causes, kind)
		}
	}
	slices.Sort(causes)
	cause := planned{card: card{kind: causes[fault.cause%len(causes)]}, hosts: []int{slices.Index(r.hosts, bystander)}}
	return r.inject(ctx, current, cause)
}

// workerTrap is a file that the worker renames when it stands still, and removes when it goes on.
type workerTrap struct {
	host        *host
	set, sprung string
}

func (r *rig) holdWorker(h *host, moment check.Moment) (trap, error) {
	t := workerTrap{h, filepath.Join(r.shared("traps"), string(moment)+" "+h.name), filepath.Join(r.shared("traps"), "sprung")}
	return t, os.WriteFile(t.set, nil, 0o644)
}

func (t workerTrap) caught() *host {
	if _, err := os.Stat(t.sprung); err != nil {
		return nil
	}
	return t.host
}

func (t workerTrap) remove() (bool, error) {
	_ = os.Remove(t.set) // it is gone if the trap has sprung
	return os.Remove(t.sprung) == nil, nil
}

// fetchTrap lets each agent send only the first quarter of a state.
type fetchTrap struct {
	rig      *rig
	senders  []*host
	atSender bool
	sprungAt time.Time
}

var stalledTo = regexp.MustCompile(`ip daddr (\S+) .* counter packets [1-9]`)

func (r *rig) stallFetches(ctx context.Context, atSender bool) (trap, error) {
	snapshot, _, err := r.keys.ReadAll(ctx, 0)
	if err != nil {
		return nil, err
	}
	t := &fetchTrap{rig: r, atSender: atSender}
	for _, member := range snapshot.Members {
		address, port, err := net.SplitHostPort(member.Peer.Address)
		if err != nil {
			return nil, err
		}
		var rules strings.Builder
		for _, to := range r.hosts {
			fmt.Fprintf(&rules, "ip daddr %s tcp sport %s quota over 1 mbytes counter drop; ", to.address, port)
		}
		sender := r.hostAt(address)
		table := "table ip stall {\nchain out { type filter hook output priority 0; " + rules.String() + "}\n}"
		if err := runTool(table, "ip", "netns", "exec", sender.name, "nft", "-f", "-"); err != nil {
			return nil, err
		}
		t.senders = append(t.senders, sender)
	}
	return t, nil
}

func (r *rig) hostAt(address string) *host { return r.hosts[slices.Index(addresses(r.hosts), address)] }

func (t *fetchTrap) caught() *host {
	for _, sender := range t.senders {
		// A failure shows as a miss.
		rules, _ := exec.Command("ip", "netns", "exec", sender.name, "nft", "list", "table", "ip", "stall").Output()
		if match := stalledTo.FindSubmatch(rules); match != nil {
			if t.sprungAt = time.Now(); t.atSender {
				return sender
			}
			return t.rig.hostAt(string(match[1]))
		}
	}
	return nil
}

func (t *fetchTrap) remove() (held bool, err error) {
	held = time.Since(t.sprungAt) < trapTime
	for _, sender := range t.senders {
		err = errors.Join(err, runTool("", "ip", "netns", "exec", sender.name, "nft", "delete", "table", "ip", "stall"))
	}
	return held, err
}

// showHits says how many of the timed kills landed in their moment.
func (r *rig) showHits() {
	for _, moment := range check.Moments {
		aimed, hits := 0, 0
		for _, round := range r.rounds {
			for _, fault := range round.Faults {
				if fault.During == moment {
					if aimed++; !fault.Missed {
						hits++
					}
				}
			}
		}
		fmt.Printf("Kills during the %s: %d of %d hit\n", moment, hits, aimed)
	}
}
