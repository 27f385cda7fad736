package state

import (
	"bytes"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"nomad-driver-elastic/internal/base/wake"
	"nomad-driver-elastic/internal/core/run"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type plainHost struct{}

func (plainHost) AsUser(fn func() error) error           { return fn() }
func (plainHost) InNetwork(fn func() error) error        { return fn() }
func (plainHost) MemoryLeft() (int64, int64, error)      { return 1 << 40, 1 << 40, nil }
func (plainHost) Charge(file *os.File, size int64) error { return file.Truncate(size) }

func openKeepers(t *testing.T, count int) (keepers []*Keeper) {
	for range count {
		k, err := Open(Config{Address: "127.0.0.1", Workers: 1, StopGrace: time.Minute, Host: plainHost{}, Notify: func(string) {}, Changed: wake.New()})
		must(t, err)
		t.Cleanup(k.Close)
		keepers = append(keepers, k)
	}
	return keepers
}

func begin(number uint64, seated []*Keeper, resume run.Resume, others ...*Keeper) (generations []*Generation) {
	record := &run.Run{ID: "run", Generation: run.Generation{Number: number, State: &resume}}
	for _, k := range seated {
		record.Generation.Seats = append(record.Generation.Seats, run.Seat{Workers: 1, Peer: k.Peer()})
	}
	for _, k := range slices.Concat(seated, others) {
		k.SawRun(record)
	}
	for nodeRank, k := range seated {
		generations = append(generations, k.Begin(record.Generation, nodeRank, func() bool { return false }))
	}
	return generations
}

// save stands in for a worker, which on this machine cannot be on an accelerator.
func save(t *testing.T, g *Generation, offered call, body []byte) {
	w := &worker{Generation: g, rank: g.firstRank}
	offered.Body = int64(len(body))
	files, err := w.takeOffer(offered)
	must(t, err)
	_, err = files[1].WriteAt(body, 0)
	must(t, err)
	must(t, w.commitOffer())
}

func TestEveryMemberGetsTheStateOfAHolderWithNoSeat(t *testing.T) {
	keepers, body := openKeepers(t, 12), bytes.Repeat([]byte("weights"), 1<<18)
	holder := keepers[0]
	first := begin(1, keepers[:1], run.Resume{})[0]
	save(t, first, call{Step: 5}, body)
	first.End(false)

	piece := holder.Holdings().Pieces[0]
	generations := begin(2, keepers[1:], run.Resume{Copy: &run.Copy{
		CopyID: piece.CopyID, Pieces: []run.HeldPiece{{Digest: piece.Digest, Holders: []int{11}}}, Outsiders: []run.Peer{*holder.Peer()},
	}}, holder)
	direct := 0
	for _, g := range generations {
		reader, err := g.openFile(0, "body")
		must(t, err)
		if got, _ := io.ReadAll(reader); !bytes.Equal(got, body) || !slices.Contains(g.Holdings().Pieces, piece) {
			t.Errorf("node rank %d has %d other bytes, or does not report the piece", g.nodeRank, len(got))
		}
		if g.sources(g.assignment.State.Copy.Pieces[0], true)[0].Key == holder.Peer().Key {
			direct++
		}
	}
	if direct != 2 {
		t.Errorf("%d members ask the holder first, and the others should serve each other", direct)
	}
}

func TestOnlyMembersReadOrSupplyState(t *testing.T) {
	keepers := openKeepers(t, 3)
	holder, member, stranger := keepers[0], keepers[1], keepers[2]
	first := begin(1, keepers[:2], run.Resume{})[0]
	save(t, first, call{Step: 5}, []byte("weights"))
	first.End(false)
	piece := holder.Holdings().Pieces[0]
	fetch := func(k *Keeper, from run.Peer) string {
		if _, err := k.fetchPiece(t.Context(), piece, []source{{Peer: from}}, true); err != nil {
			return err.Error()
		}
		return "fetched"
	}
	impostor := run.Peer{Address: stranger.Peer().Address, Key: holder.Peer().Key}
	for _, test := range []struct{ got, want string }{
		{fetch(stranger, *holder.Peer()), "bad certificate"},
		{fetch(member, impostor), "its key is not that of a member"},
		{fetch(member, *holder.Peer()), "fetched"},
	} {
		if !strings.Contains(test.got, test.want) {
			t.Errorf("got %q, want %q", test.got, test.want)
		}
	}

	conn, err := net.DialUnix("unixpacket", nil, member.socket.Addr().(*net.UnixAddr))
	must(t, err)
	other := line{conn, make([]byte, maxMessage)}
	other.send(call{Kind: callOpenCalls, Protocol: protocolVersion, Generation: 1, Rank: 1, Secret: "a guess"})
	if err := other.receive(&answer{}); err != io.EOF {
		t.Errorf("a process without the secret got %v", err)
	}
}

func TestStateFromAnAcceleratorCountsOnlyIfEveryRankSavedIt(t *testing.T) {
	keepers := openKeepers(t, 2)
	generations := begin(1, keepers, run.Resume{})
	confirmed := make(chan bool)
	for _, g := range generations {
		save(t, g, call{Step: 5, OnDevice: true}, []byte("sound"))
		go func() {
			g.confirmLastStep(5)
			confirmed <- true
		}()
	}
	<-confirmed
	<-confirmed
	// Rank 1 is lost, and rank 0's collective is aborted.
	save(t, generations[0], call{Step: 6, OnDevice: true}, []byte("garbage"))
	generations[0].End(true)
	if pieces := keepers[0].Holdings().Pieces; len(pieces) != 1 || pieces[0].Step != 5 {
		t.Errorf("the member offers %+v, want step 5 alone", pieces)
	}
}
