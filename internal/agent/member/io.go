package member

import (
	"context"
	"time"

	"nomad-driver-elastic/internal/agent/member/loop"
	"nomad-driver-elastic/internal/core/rendezvous"
	"nomad-driver-elastic/internal/core/run"
)

// liveIO is the loop.IO of a real member. Each request runs in a goroutine, which posts the answer,
// so a slow Consul never holds up the loop.
type liveIO struct {
	// ctx ends with the loop.
	ctx      context.Context
	member   *Member
	loop     *loop.Loop
	presence Presence
	peers    Peers

	cancelRead, cancelJobWatch context.CancelFunc
	// readEnded is closed when the latest read has returned.
	readEnded chan struct{}
}

func (io *liveIO) Now() time.Time                    { return time.Now() }
func (io *liveIO) Workers() run.Workers              { return io.member.Workers.State() }
func (io *liveIO) Links() map[string]rendezvous.Link { return io.peers.Links() }
func (io *liveIO) Presence() (string, error)         { return io.presence.Session(), io.presence.Err() }
func (io *liveIO) StopWorkers(stop run.Stop)         { io.member.Workers.Stop(stop) }
func (io *liveIO) Monitor(contacts []run.Contact)    { io.peers.Watch(contacts) }
func (io *liveIO) SetCutOff(cutOff bool)             { io.peers.SetCutOff(cutOff) }
func (io *liveIO) Notify(event string)               { io.member.Notify(event) }

func (io *liveIO) StartWorkers(generation *run.Generation, nodeRank int) {
	io.member.Workers.Start(*generation, nodeRank)
}

func (io *liveIO) Publish(report run.Report, status run.Status) {
	io.presence.Set(report, status)
	io.member.setStatus(status, io.loop.Run())
	if io.member.SawRun != nil {
		io.member.SawRun(io.loop.Run())
	}
}

func (io *liveIO) KeepState(keep run.Keep) {
	if io.member.KeepState != nil {
		io.member.KeepState(keep)
	}
}

func (io *liveIO) Read(request loop.Read) {
	if io.cancelRead != nil {
		io.cancelRead()
	}
	ctx, cancel := context.WithCancel(io.ctx)
	previous, ended := io.readEnded, make(chan struct{})
	io.cancelRead, io.readEnded = cancel, ended
	read := io.member.Store.ReadRun
	if request.Full {
		read = io.member.Store.ReadAll
	}
	go func() {
		defer close(ended)
		// The store keeps what it decoded last, which an older read must not overwrite.
		if previous != nil {
			<-previous
		}
		snapshot, index, err := read(ctx, request.After)
		io.member.post(func(l *loop.Loop) { l.ReadDone(request, snapshot, index, err) })
	}()
}

func (io *liveIO) Commit(session string, write run.Write) {
	go func() {
		// The next read shows whether the check-and-set held.
		_, err := io.member.Store.Commit(io.ctx, session, write)
		io.member.post(func(l *loop.Loop) { l.WriteDone(err) })
	}()
}

func (io *liveIO) Evict(entry run.Entry) {
	go func() {
		err := io.member.Store.Evict(io.ctx, entry)
		io.member.post(func(l *loop.Loop) { l.WriteDone(err) })
	}()
}

func (io *liveIO) WatchJob(on bool) {
	if !on {
		io.cancelJobWatch()
		return
	}
	ctx, cancel := context.WithCancel(io.ctx)
	io.cancelJobWatch = cancel
	go io.member.WatchJob(ctx, func(job *run.Job) {
		io.member.post(func(l *loop.Loop) {
			if ctx.Err() == nil {
				l.SetJob(job)
			}
		})
	})
}
