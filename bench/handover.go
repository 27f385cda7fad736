package main

import (
	"cmp"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"nomad-driver-elastic/internal/agent/state/copies"
)

const bareCopies, bareBuffer = 3, 256 << 10

var stateAtHand = regexp.MustCompile(`"The state is at hand".* took=(\S+) error=<nil>`)

// measureHandOver follows a scale-up, and compares the newcomer's fetch with a bare copy.
func (e *elastic) measureHandOver() error {
	bytes, err := e.numbersIn("bytes")
	if err != nil {
		return err
	}
	size := int64(bytes[0])
	took, err := e.newcomersFetch()
	if err != nil {
		return err
	}
	e.note(handOver, took)
	busy, err := timeBareCopies(size)
	if err != nil {
		return err
	}
	e.note(busyCopy, busy)
	e.signalWorkers(syscall.SIGSTOP)
	defer e.signalWorkers(syscall.SIGCONT)
	idle, err := timeBareCopies(size)
	if err != nil {
		return err
	}
	e.note(idleCopy, idle)
	return nil
}

func (e *elastic) newcomersFetch() (time.Duration, error) {
	allocs, _, err := e.cluster.Nomad.Jobs().Allocations(e.id, false, nil)
	if err != nil {
		return 0, err
	}
	// Nomad may add a spare too, in place of the member that was killed. That one fetches nothing.
	slices.SortFunc(allocs, func(a, b *nomad.AllocationListStub) int { return cmp.Compare(a.CreateIndex, b.CreateIndex) })
	for _, alloc := range allocs[min(fullSize, len(allocs)):] {
		log, err := e.agentLog(alloc)
		if err != nil {
			return 0, err
		}
		if match := stateAtHand.FindSubmatch(log); match != nil {
			return time.ParseDuration(string(match[1]))
		}
	}
	return 0, fmt.Errorf("no newcomer's agent has logged a line like %s", stateAtHand)
}

func (e *elastic) agentLog(alloc *nomad.AllocationListStub) ([]byte, error) {
	path := filepath.Join("alloc", "logs", e.task().Name, "agent.log")
	file, err := e.cluster.Nomad.AllocFS().Cat(&nomad.Allocation{ID: alloc.ID, NodeID: alloc.NodeID}, path, nil)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return io.ReadAll(file)
}

// timeBareCopies returns the median time to connect, and to copy so many bytes over TLS into a new file in memory.
func timeBareCopies(size int64) (time.Duration, error) {
	config, err := selfTrusting()
	if err != nil {
		return 0, err
	}
	data := make([]byte, size)
	_, _ = rand.Read(data)
	var times samples
	for range bareCopies {
		into, err := copies.NewFile()
		if err != nil {
			return 0, err
		}
		// Kept until the end, or the next copy would get pages that have just been touched.
		defer func() { _ = into.Close() }()
		took, err := timeBareCopy(config, data, into)
		if err != nil {
			return 0, fmt.Errorf("the bare copy: %w", err)
		}
		times = append(times, float64(took))
	}
	return time.Duration(times.median()), nil
}

func timeBareCopy(config *tls.Config, data []byte, into *os.File) (time.Duration, error) {
	listener, err := tls.Listen("tcp", "127.0.0.1:0", config)
	if err != nil {
		return 0, err
	}
	defer func() { _ = listener.Close() }()
	var sender errgroup.Group
	sender.Go(func() error {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		_, err = conn.Write(data)
		return errors.Join(err, conn.Close())
	})
	began, buffer := time.Now(), make([]byte, bareBuffer)
	conn, err := tls.Dial("tcp", listener.Addr().String(), config)
	if err != nil {
		return 0, err
	}
	defer func() { _ = conn.Close() }()
	for left := len(data); left > 0; left -= bareBuffer {
		part := buffer[:min(left, bareBuffer)]
		if _, err := io.ReadFull(conn, part); err != nil {
			return 0, err
		}
		if _, err := into.Write(part); err != nil {
			return 0, err
		}
	}
	return time.Since(began), sender.Wait()
}

// selfTrusting suits both ends. As between agents, each proves an Ed25519 key.
func selfTrusting() (*tls.Config, error) {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{DNSNames: []string{"bench"}, NotAfter: time.Now().Add(time.Hour)}
	encoded, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		return nil, err
	}
	certificate, err := x509.ParseCertificate(encoded)
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	pool.AddCert(certificate)
	return &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{encoded}, PrivateKey: private}}, MinVersion: tls.VersionTLS13,
		ServerName: "bench", RootCAs: pool, ClientCAs: pool, ClientAuth: tls.RequireAndVerifyClientCert, SessionTicketsDisabled: true,
	}, nil
}
