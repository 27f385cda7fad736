package store

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	consul "github.com/hashicorp/consul/api"

	"nomad-driver-elastic/internal/core/run"
	"nomad-driver-elastic/internal/testkit/mutant"
	"nomad-driver-elastic/internal/testkit/sim"
)

// twins is real Consul and the simulator's fake, which are given the same operations.
type twins struct {
	t    *testing.T
	dice *rand.Rand
	job  *Job
	fake sim.Store

	members []*twinMember
	// reads holds what both have held, latest last. Writing from an earlier one is a lost race.
	reads []twinRead
}

type twinRead struct{ real, fake *run.Snapshot }

type twinMember struct {
	run.Member
	real *Presence
	fake sim.Session
}

// TestContract holds the simulator's store to real Consul: after each operation both must hold the
// same, and must have given a new index to the same keys.
func TestContract(t *testing.T) {
	w := &twins{t: t, dice: rand.New(rand.NewPCG(1, 2)), job: newJob(t)}
	for i := range 3 {
		m := &twinMember{Member: run.Member{Profile: profileOf(i)}}
		m.real, m.fake = join(t, w.job, m.Profile), w.fake.Publish(m.Member)
		w.members = append(w.members, m)
	}
	w.reads = []twinRead{{readAll(t, w.job), w.fake.Read(true)}}
	operations := []func(*twinMember) string{w.publish, w.publish, w.publish, w.commit, w.commit, w.commit, w.commit, w.evict, w.expire, w.withdraw, w.editNP, w.damage}
	outcomes := map[string]int{}
	var story []string
	for range 250 {
		m := w.members[w.dice.IntN(len(w.members))]
		outcome := operations[w.dice.IntN(len(operations))](m)
		story = append(story, m.ID+": "+outcome)
		before, now := w.reads[len(w.reads)-1], twinRead{readAll(t, w.job), w.fake.Read(true)}
		head, _, err := reopen(w.job).ReadRun(t.Context(), 0)
		check(t, err)
		diff := cmp.Diff(
			[]any{now.real, head, touched(before.real, now.real)},
			[]any{now.fake, w.fake.Read(false), touched(before.fake, now.fake)},
			cmpopts.EquateEmpty(), cmpopts.IgnoreFields(run.Snapshot{}, "Service"),
			cmp.FilterPath(func(p cmp.Path) bool { return p.Last().String() == ".Index" }, cmp.Ignore()))
		if diff != "" {
			t.Fatalf("the stores differ (-real +fake) after:\n%s\n%s", strings.Join(story[max(len(story)-8, 0):], "\n"), diff)
		}
		w.reads = append(w.reads, now)
		outcomes[fmt.Sprintf("%s, changed %t", outcome, len(touched(before.real, now.real)) > 0)]++
	}
	for _, wanted := range []string{
		"commit true, changed true", "commit false, changed false", "seize true, changed true", "seize false, changed false",
		"publish, changed true", "publish, changed false", "evict, changed true", "evict, changed false", "expire, changed true",
	} {
		if outcomes[wanted] == 0 {
			t.Errorf("no operation came out as %q: %v", wanted, outcomes)
		}
	}
}

func TestContractNeedsTheCheckAndSet(t *testing.T) {
	edit := mutant.Edit{
		File: "write.go", Old: "txn := consul.TxnOps{{KV: check}}", New: "txn := consul.TxnOps{}",
	}
	if output := mutant.Fail(t, edit, "-run", "^TestContract$"); !strings.Contains(output, "Consul says true") {
		t.Errorf("it failed for another reason:\n%s", output)
	}
}

// touched returns the keys that came, went or got a new index.
func touched(before, after *run.Snapshot) map[string]bool {
	balance := map[string]uint64{runKey: before.Index ^ after.Index}
	for _, snapshot := range []*run.Snapshot{before, after} {
		for _, entry := range snapshot.Members {
			balance[entry.ID] ^= entry.Index
		}
		for key, text := range snapshot.NP {
			balance[key] ^= text.Index
		}
	}
	keys := map[string]bool{}
	for key, difference := range balance {
		if difference != 0 {
			keys[key] = true
		}
	}
	return keys
}

func (w *twins) oneIn(n int) bool { return w.dice.IntN(n) == 0 }

func (w *twins) someRead() twinRead {
	age := 0
	if w.oneIn(2) {
		age = w.dice.IntN(min(len(w.reads), 8))
	}
	return w.reads[len(w.reads)-1-age]
}

func (w *twins) publish(m *twinMember) string {
	m.ReadyFor = w.dice.Uint64N(2)
	m.real.Set(m.Report, run.Status{Activity: run.Waiting, NodeRank: -1})
	check(w.t, m.real.publish(w.t.Context()))
	m.fake = w.fake.Publish(m.Member)
	return "publish"
}

func (w *twins) commit(m *twinMember) string {
	read, seize, setsNP, np := w.someRead(), w.oneIn(2), w.oneIn(3), fmt.Sprint(1+w.dice.IntN(2))
	record := runOf(1+w.dice.Uint64N(2), 0, []int{2, 2, inlineSeats + 20}[w.dice.IntN(3)])
	write := func(from *run.Snapshot) run.Write {
		write := run.Write{Run: record, Index: from.Index, Seize: seize}
		if setsNP {
			write.NP = map[string]run.Text{"np": {Value: np, Index: from.NP["np"].Index}}
		}
		return write
	}
	accepted, err := w.job.Commit(w.t.Context(), m.real.Session(), write(read.real))
	check(w.t, err)
	if fake := w.fake.Commit(m.ID, m.fake, write(read.fake)); fake != accepted {
		w.t.Fatalf("to a write with seize %t and np %t, Consul says %t and the fake %t", seize, setsNP, accepted, fake)
	}
	if seize {
		return fmt.Sprint("seize ", accepted)
	}
	return fmt.Sprint("commit ", accepted)
}

func (w *twins) evict(*twinMember) string {
	if read := w.someRead(); len(read.real.Members) > 0 {
		i := w.dice.IntN(len(read.real.Members))
		check(w.t, w.job.Evict(w.t.Context(), read.real.Members[i]))
		w.fake.Evict(read.fake.Members[i])
	}
	return "evict"
}

// lockDelay is twice what a member's session asks for. The fake has none.
const lockDelay = 2 * time.Millisecond

func (w *twins) expire(m *twinMember) string {
	_, err := w.job.client.Session().Destroy(m.real.Session(), nil)
	check(w.t, err)
	w.fake.Expire(m.ID)
	time.Sleep(lockDelay)
	return "expire"
}

func (w *twins) withdraw(m *twinMember) string {
	keepRecord := w.oneIn(2)
	check(w.t, w.job.Withdraw(w.t.Context(), m.ID, keepRecord))
	w.fake.Withdraw(m.ID, keepRecord)
	time.Sleep(lockDelay)
	return fmt.Sprint("withdraw, keeping the record ", keepRecord)
}

func (w *twins) editNP(*twinMember) string {
	size := 1 + w.dice.IntN(2)
	check(w.t, w.job.SetNP(w.t.Context(), "np", run.NP{Min: size, Max: size}))
	w.fake.SetNP("np", fmt.Sprint(size))
	return "edit np"
}

func (w *twins) damage(*twinMember) string {
	value := fmt.Appendf(nil, `{"format": %d, "n": %d}`, w.dice.IntN(2)*2, len(w.reads))
	_, err := w.job.client.KV().Put(&consul.KVPair{Key: w.job.dir + runKey, Value: value}, nil)
	check(w.t, err)
	_, why := decodeRun(value)
	w.fake.Damage(why.Error(), strings.Contains(string(value), `"format": 2`))
	return "damage"
}
