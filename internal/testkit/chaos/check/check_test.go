package check

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func second(s int) time.Time { return time.Unix(int64(s), 0) }

func mark(step, at int) Mark { return Mark{step, fmt.Sprint("s", step), second(at)} }

// trains returns a generation on hosts named by letters, which takes a step every second.
func trains(number uint64, hosts string, restarts, from, until, resumed int) (workers []*Worker) {
	var seats []Seat
	for _, host := range hosts {
		seats = append(seats, Seat{"alloc-" + string(host), string(host)})
	}
	for rank, seat := range seats {
		w := &Worker{
			Assignment: Assignment{Generation: number, Rank: rank, Size: len(seats), Restarts: restarts, Master: "m:1", Seat: seat, Seats: seats},
			Began:      second(from), LastSeen: second(until), Resumed: new(mark(resumed, from)), Exited: true,
		}
		for at := from + 1; at <= until; at++ {
			w.Steps = append(w.Steps, mark(resumed+at-from, at))
		}
		workers = append(workers, w)
	}
	return workers
}

// story is a run that keeps every guarantee. Generation n is at index n.
type story struct {
	g      [][]*Worker
	rounds []Round
}

func soundStory() *story {
	round := func(began int, kind Kind, host string) Round {
		return Round{[]Fault{{Kind: kind, Host: host, At: second(began)}}, second(began), second(began + 5), second(began + 8), 5}
	}
	s := &story{
		g: [][]*Worker{
			1: trains(1, "abc", 0, 0, 20, 0),
			2: trains(2, "abc", 1, 21, 30, 20),
			3: trains(3, "adc", 1, 33, 40, 29),
			4: trains(4, "ad", 1, 41, 99, 36),
		},
		rounds: []Round{round(10, KillLeader, "consul"), round(20, KillWorker, "a"), round(30, FreezeMember, "b"), round(40, Scale, "")},
	}
	// The frozen worker wakes, and is stopped.
	s.g[2][1].LastSeen = second(36)
	return s
}

func (s *story) check() error {
	h := History{Rounds: s.rounds, MinMembers: 2, MaxMembers: 3, Finished: true}
	for _, g := range s.g {
		h.Workers = append(h.Workers, g...)
	}
	return h.Check()
}

// resume moves the start of a generation, and leaves its later steps.
func (s *story) resume(number, step int) {
	for _, w := range s.g[number] {
		w.Resumed = new(mark(step, int(w.Began.Unix())))
	}
}

func (s *story) alsoHit(round int, kind Kind, hosts ...string) {
	for _, host := range hosts {
		s.rounds[round].Faults = append(s.rounds[round].Faults, Fault{Kind: kind, Host: host, At: s.rounds[round].Began})
	}
}

func TestSoundRunPasses(t *testing.T) {
	if err := soundStory().check(); err != nil {
		t.Error(err)
	}
}

func TestAllowedLossesPass(t *testing.T) {
	for name, change := range map[string]func(s *story){
		"one step with a survivor": func(s *story) { s.resume(2, 19) },
		"back to state.dir with no survivor": func(s *story) {
			s.alsoHit(1, KillAgent, "b", "c")
			s.resume(2, 5)
		},
		"the only survivor was scaled away": func(s *story) {
			s.alsoHit(3, KillAgent, "a", "d")
			s.resume(4, 30)
		},
	} {
		s := soundStory()
		change(s)
		if err := s.check(); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestBrokenRunsAreCaught(t *testing.T) {
	for _, test := range []struct {
		want   string
		damage func(s *story)
	}{
		{"guarantee 1: .* saw", func(s *story) { s.g[2][1].Master = "m:2" }},
		{"guarantee 1: .* saw", func(s *story) { s.g[3][1].Seats = s.g[2][1].Seats }},
		{"guarantee 1: .* no such seat", func(s *story) { s.g[1][2].Rank = 1 }},
		{"guarantee 1: .* no such seat", func(s *story) { s.g[1][2].Rank = 3 }},
		{"guarantee 1: .* started twice", func(s *story) { s.g[1] = append(s.g[1], s.g[1][2]) }},
		{"guarantee 1: .* 2 of its 3 ranks", func(s *story) { s.g[1] = s.g[1][:2] }},
		{"guarantee 2: .* 1 members", func(s *story) { s.g[4] = trains(4, "a", 1, 41, 99, 36) }},
		{"guarantee 2: .* 4 members", func(s *story) { s.g[4] = trains(4, "adce", 1, 41, 99, 36) }},
		{"guarantee 3: .* generation 3 on c lived", func(s *story) { s.g[3][2].LastSeen = second(42) }},
		{"guarantee 3: .* generation 2 on b lived", func(s *story) { s.g[2][1].LastSeen = second(60) }},
		{"guarantee 3: .* generation 2 on b lived", func(s *story) { s.g[3] = trains(3, "abc", 1, 33, 40, 29) }},
		{"guarantee 3: .* generation 2 on b lived", func(s *story) { s.rounds[2].Faults[0].Host = "c" }},
		{"guarantee 4: .* did not train again", func(s *story) { s.g[3][0].Steps = nil }},
		{"guarantee 5: .* changed their order", func(s *story) { s.g[2] = trains(2, "acb", 1, 21, 30, 20) }},
		{"guarantee 5: .* went to a newcomer", func(s *story) { s.g[3] = trains(3, "dac", 1, 33, 40, 29) }},
		{"guarantee 5: .* moved a survivor", func(s *story) { s.g[3] = trains(3, "acd", 1, 33, 40, 29) }},
		{"guarantee 6: .* cost 2 restarts", func(s *story) { s.g[2] = trains(2, "abc", 2, 21, 30, 20) }},
		{"guarantee 6: .* cost 0 restarts", func(s *story) { s.g[2] = trains(2, "abc", 0, 21, 30, 20) }},
		{"guarantee 6: .*scale.* cost 1 restarts", func(s *story) { s.g[4] = trains(4, "ad", 2, 41, 99, 36) }},
		{"guarantee 6: .* before any fault", func(s *story) { s.g[1] = trains(1, "abc", 1, 0, 20, 0) }},
		{"guarantee 7: .* did not reach its end", func(s *story) { s.g[4][1].Exited = false }},
		{"guarantee 7: .* after the last fault", func(s *story) { s.g = append(s.g, trains(5, "ad", 1, 100, 101, 94)) }},
		{"guarantee 9: .* restarted the workers", func(s *story) { s.rounds[3].Faults[0].Kind = KillPlugin }},
		{"guarantee 13: .* step 19, and a peer", func(s *story) { s.g[2][1].Resumed = new(mark(19, 21)) }},
		{"guarantee 13: .* other of step 20, and a peer", func(s *story) { s.g[2][2].Resumed.State = "other" }},
		{"guarantee 13: .* s21 of step 21, which no earlier", func(s *story) { s.resume(2, 21) }},
		{"guarantee 13: .* generation 1 .* no earlier", func(s *story) { s.resume(1, 3) }},
		{"guarantee 13: .* torn of step 20, which no earlier", func(s *story) {
			for _, w := range s.g[2] {
				w.Resumed.State = "torn"
			}
		}},
		{"guarantee 13: .* s19 of step 20, which no earlier", func(s *story) {
			for _, w := range s.g[2] {
				w.Resumed.State = "s19"
			}
		}},
		{"guarantee 14: .*scale.* lost 1 steps, not 0", func(s *story) { s.resume(4, 35) }},
		{"guarantee 14: .*leader.* lost 1 steps, not 0", func(s *story) { s.alsoHit(3, KillLeader, "consul"); s.resume(4, 35) }},
		{"guarantee 14: .*kill worker.* lost 2 steps, not 1", func(s *story) { s.resume(2, 18) }},
		{"guarantee 14: .*freeze.* lost 2 steps, not 1", func(s *story) { s.resume(3, 27) }},
		{"guarantee 14: .*kill agent.* lost 2 steps, not 1", func(s *story) { s.alsoHit(1, KillAgent, "b"); s.resume(2, 18) }},
		{"guarantee 14: .*kill plugin.* lost 2 steps, not 1", func(s *story) { s.alsoHit(1, KillPlugin, "b", "c"); s.resume(2, 18) }},
		{"guarantee 14: .* lost 3 steps, not 2 at most: generation 3 .* generation 5", func(s *story) {
			s.alsoHit(3, KillAgent, "d")
			s.g[4] = trains(4, "ad", 1, 41, 41, 36)
			s.g[4][0].Resumed, s.g[4][1].Resumed = nil, nil
			s.g = append(s.g, trains(5, "ad", 1, 42, 99, 33))
		}},
		{"progress: .* before the copy of step 5", func(s *story) { s.alsoHit(1, KillAgent, "b", "c"); s.resume(2, 4) }},
		{"no worker kept a journal", func(s *story) { s.g = nil }},
	} {
		t.Run(test.want, func(t *testing.T) {
			s := soundStory()
			test.damage(s)
			if err := s.check(); err == nil || !regexp.MustCompile(test.want).MatchString(err.Error()) {
				t.Errorf("got %v", err)
			}
		})
	}
}

const journal = `{"ns": 1000000000, "event": "start", "generation": 4, "rank": 0, "size": 1, "restarts": 2, "master": "m:1", "alloc": "x", "host": "a", "seats": [{"alloc": "x", "host": "a"}]}
{"ns": 2000000000, "event": "resume", "step": 7, "state": "s7"}
{"ns": 3000000000, "event": "step", "step": 8, "state": "s8"}
{"ns": 4000000000, "event": "step", "step": 9, "state": "s9"}
{"ns": 5000000000, "event": "step", "step": 10, "state": "s10"}
{"ns": 7000000000, "event": "alive"}
{"ns": 8000000000, "event": "ex`

func TestJournalsAreRead(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{"4-0-a.jsonl": journal, "4-1-b.jsonl": ""} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	workers, err := ReadJournals(dir)
	if err != nil {
		t.Fatal(err)
	}
	want := []*Worker{{
		Assignment: Assignment{4, 0, 1, 2, "m:1", Seat{"x", "a"}, []Seat{{"x", "a"}}},
		Began:      second(1), LastSeen: second(7), Resumed: new(mark(7, 2)),
		Steps: []Mark{mark(8, 3), mark(9, 4), mark(10, 5)},
	}}
	if diff := cmp.Diff(want, workers); diff != "" {
		t.Error(diff)
	}
	if err := Training(dir, 4, second(3)); err != nil {
		t.Errorf("three steps are not training: %v", err)
	}
	if Training(dir, 4, second(4)) == nil || Training(dir, 5, second(0)) == nil {
		t.Error("old steps, or those of another generation, count as training")
	}
}

func FuzzJournal(f *testing.F) {
	f.Add(journal)
	f.Add(`{"event": "step"}` + "\n")
	f.Fuzz(func(t *testing.T, text string) {
		w, err := ParseJournal([]byte(text))
		if err != nil || w == nil {
			return
		}
		if w.LastSeen.Before(w.Began) {
			t.Errorf("%v ended before it began", w)
		}
		_ = History{Workers: []*Worker{w}, Rounds: soundStory().rounds, Finished: true}.Check()
	})
}
