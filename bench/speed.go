package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"nomad-driver-elastic/internal/agent/worker/output"
)

const (
	// The two trainers take short turns, so that both see the same machine.
	turn      = 250 * time.Millisecond
	turnPairs = 16
	floodRate = 10_000
)

// trainer is the benchmark's end of a connection from scripts/speed.py or speed_state.py.
type trainer struct {
	net.Conn
	pid int
}

func acceptTrainer(listener *net.TCPListener) (t trainer, err error) {
	if err = listener.SetDeadline(time.Now().Add(3 * time.Minute)); err != nil {
		return t, err
	}
	if t.Conn, err = listener.Accept(); err == nil {
		_, err = fmt.Fscanln(t, &t.pid)
	}
	return t, err
}

func (t trainer) stepsASecond(linesASecond int) (rate float64, err error) {
	if _, err = fmt.Fprintln(t, turn.Seconds(), linesASecond); err == nil {
		_, err = fmt.Fscanln(t, &rate)
	}
	return rate, err
}

// measureSpeed compares a worker of the driver with a bare process that writes to a file.
func measureSpeed(ctx context.Context, b *bench) (err error) {
	t, err := newTrial(ctx, b, trainingSpeed, "torch")
	if err != nil {
		return err
	}
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return err
	}
	defer func() { _ = listener.Close() }()
	job := newElastic(t, t.script("speed"))
	env := job.task().Env
	env["BENCH_PORT"] = strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
	if err := job.start(1); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, job.close()) }()
	ours, err := acceptTrainer(listener)
	if err != nil {
		return err
	}
	defer func() { _ = ours.Close() }()

	log, err := os.Create(filepath.Join(t.dir, "bare.log"))
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	process := exec.CommandContext(ctx, t.python("torch"), t.script("speed"))
	process.Env, process.Stdout, process.Stderr = append(output.Environ(env), "HOME="+t.dir), log, log
	// Linux may share the processor out by session, and a worker has one of its own.
	process.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := process.Start(); err != nil {
		return err
	}
	defer end([]*standby{{Cmd: process}})
	bare, err := acceptTrainer(listener)
	if err != nil {
		return err
	}
	defer func() { _ = bare.Close() }()
	return errors.Join(t.compareSpeed(ours, bare, silentSpeed, 0), t.compareSpeed(ours, bare, floodSpeed, floodRate))
}

func (t *trial) compareSpeed(ours, bare trainer, name figure, linesASecond int) error {
	var ratios samples
	agent := parentOf(ours.pid)
	before := cpuTime(agent)
	for pair := range turnPairs {
		var rates [2]float64
		for i := range rates {
			// Who goes first alternates, as the second may pay for what the first left to do.
			who := (i + pair) % 2
			var err error
			if rates[who], err = [2]trainer{ours, bare}[who].stepsASecond(linesASecond); err != nil {
				return err
			}
		}
		ratios = append(ratios, 100*rates[0]/rates[1])
	}
	if linesASecond > 0 {
		t.results.add(t.name, floodCPU, 100*float64(cpuTime(agent)-before)/float64(turnPairs*turn))
	}
	progress("  %s: %.1f%%", name, ratios.median())
	t.results.add(t.name, name, ratios.median())
	return nil
}
