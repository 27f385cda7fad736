package state

import (
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"nomad-driver-elastic/internal/base/wake"
)

// greetingTimeout keeps other users of the machine from holding connections open.
const greetingTimeout = 10 * time.Second

type line struct {
	*net.UnixConn
	buffer []byte
}

func (l line) receive(into any) error {
	n, err := l.Read(l.buffer)
	if err != nil {
		return err
	}
	return json.Unmarshal(l.buffer[:n], into)
}

// send needs no error: a worker that is gone shows that when the line is read.
func (l line) send(message any, files ...*os.File) {
	data, _ := json.Marshal(message)
	var rights []byte
	if len(files) > 0 {
		descriptors := make([]int, len(files))
		for i, file := range files {
			descriptors[i] = int(file.Fd())
		}
		rights = unix.UnixRights(descriptors...)
	}
	_, _, _ = l.WriteMsgUnix(data, rights, nil)
}

func (l line) refuse(err error) { l.send(answer{Error: err.Error()}) }

func (k *Keeper) acceptWorkers() {
	for {
		conn, err := k.socket.AcceptUnix()
		if err == nil {
			go k.greet(line{conn, make([]byte, maxMessage)})
		} else if errors.Is(err, net.ErrClosed) || !wake.Sleep(k.ctx, time.Second) {
			return
		}
	}
}

func (k *Keeper) greet(l line) {
	defer func() { _ = l.Close() }()
	var hello call
	_ = l.SetReadDeadline(time.Now().Add(greetingTimeout))
	if l.receive(&hello) != nil || subtle.ConstantTimeCompare([]byte(hello.Secret), []byte(k.secret)) != 1 {
		return
	}
	_ = l.SetReadDeadline(time.Time{})
	k.mu.Lock()
	g := k.generation
	k.mu.Unlock()
	switch {
	case hello.Protocol != protocolVersion:
		l.refuse(errors.New("the nomad_elastic that was imported is not the agent's own: keep that one first on PYTHONPATH"))
	case g == nil || g.ctx.Err() != nil || hello.Generation != int64(g.assignment.Number) ||
		hello.Rank < g.firstRank || hello.Rank >= g.firstRank+k.Workers:
		l.refuse(fmt.Errorf("this process is not a worker of the running generation: it has rank %d of generation %d", hello.Rank, hello.Generation))
	case hello.Kind == callOpenCalls:
		g.serveCalls(hello.Rank, l)
	case hello.Kind == callOpenOrders:
		g.takeReplies(hello.Rank, l)
	}
}
