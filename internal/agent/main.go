// Package agent is the process that supervises one member.
package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"runtime/debug"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"nomad-driver-elastic/internal/agent/api"
	"nomad-driver-elastic/internal/agent/prepare"
	"nomad-driver-elastic/internal/base/version"
	"nomad-driver-elastic/internal/base/wake"
	"nomad-driver-elastic/internal/cluster/client"
	"nomad-driver-elastic/internal/core/run"
	"nomad-driver-elastic/internal/host/sandbox"
)

const (
	// claimTime is how long an agent waits for a sign that Nomad knows of it. A driver that dies
	// in the middle of a start must not leave a member behind that nobody can stop.
	claimTime = 10 * time.Minute
)

// participant is a member's part in a run, with or without Consul.
type participant interface {
	Run(context.Context) run.Exit
	Leave(by time.Time)
	Status() (run.Status, *run.Run)
}

type agent struct {
	spec    api.Spec
	sandbox *sandbox.Sandbox
	workers *stage
	// endPreparation is nil for a task that needs none.
	endPreparation func()
	member         participant
	events         outbox
	log            decisionLog
	claimed        wake.Signal
	clients        *client.Source

	stoppedByNomad atomic.Bool
}

// Main runs an agent whose Spec is on standard input, and returns the process's exit code.
func Main() int {
	syscall.CloseOnExec(api.VerdictFD)
	syscall.CloseOnExec(api.LockFD)
	// The heap is small, so collecting it more often costs nothing and keeps it so.
	debug.SetGCPercent(25)
	terminated := make(chan os.Signal, 1)
	signal.Notify(terminated, syscall.SIGTERM, syscall.SIGINT)

	a := &agent{events: outbox{added: wake.New()}, claimed: wake.New()}
	verdict := os.NewFile(api.VerdictFD, "verdict")
	if err := a.start(os.Stdin); err != nil {
		a.release()
		_, _ = io.WriteString(verdict, err.Error())
		return 1
	}
	_, _ = io.WriteString(verdict, api.StartedWord)
	_ = verdict.Close()

	go func() {
		name := unix.SignalName((<-terminated).(syscall.Signal))
		slog.Info("Got a signal", "signal", name)
		if !a.stoppedByNomad.Load() {
			a.workers.Interrupt(name)
		}
		a.leave(a.spec.Self.Policy.StopGrace + 2*time.Second)
	}()
	exit := run.Exit{Code: 1, Message: "Nomad never took charge of the task"}
	select {
	case <-a.claimed:
		exit = a.member.Run(context.Background())
	case <-time.After(claimTime):
	}
	slog.Info("The task ends", "code", exit.Code, "why", exit.Message)
	a.release()

	result := api.Result{Exit: exit, KeepRecord: exit.KeepRecord, At: time.Now()}
	_ = a.events.drain(func(event api.Event) error {
		result.Events = append(result.Events, event)
		return nil
	})
	if err := a.spec.Dir.WriteResult(result); err != nil {
		fmt.Fprintf(os.Stderr, "cannot store the result (%s): %v\n", exit.Message, err)
		return 1
	}
	return 0
}

func (a *agent) leave(within time.Duration) {
	slog.Info("Asked to leave the run", "within", within)
	a.member.Leave(time.Now().Add(within))
	a.claimed.Raise()
}

func (a *agent) start(input io.Reader) (err error) {
	if err := json.NewDecoder(input).Decode(&a.spec); err != nil {
		return fmt.Errorf("the agent is started by the driver, with its spec on standard input: %w", err)
	}
	spec := &a.spec
	stdout, errOut := api.OpenFIFO(spec.Sandbox.AllocDir, spec.StdoutPath)
	stderr, errErr := api.OpenFIFO(spec.Sandbox.AllocDir, spec.StderrPath)
	if err := errors.Join(errOut, errErr); err != nil {
		return err
	}
	if err := prepare.MakeCacheDirs(spec.Environment); err != nil {
		return err
	}
	if a.sandbox, err = sandbox.Open(spec.Sandbox); err != nil {
		return err
	}
	spec.Self.Features = run.SupportedFeatures()
	a.log = openLog(spec.Task.LogDir, a.sandbox.AsUser)
	slog.Info("The agent starts", "release", version.Version, "member", spec.Self.ID, "pid", os.Getpid())
	a.workers = newStage(&spec.Self, spec.Traits.Static, a.events.add)
	if err := a.openKeeper(); err != nil {
		return err
	}
	if err := a.startWorkers(stdout, stderr); err != nil {
		return err
	}
	if a.clients, err = connect(spec); err != nil {
		return err
	}
	switch {
	case spec.Hook:
		a.member = newHook(spec.Self, a.workers)
	case spec.Traits.Static:
		a.member, err = newStatic(spec.Self, spec.Task, a.workers, a.events.add)
	default:
		a.member, err = a.newMember()
	}
	if err != nil {
		return err
	}
	return a.serve()
}

// release ends every process of the task, and closes the log.
func (a *agent) release() {
	if a.endPreparation != nil {
		a.endPreparation()
	}
	if a.workers != nil && a.workers.ready() != nil {
		a.workers.ready().Close()
	}
	if a.workers != nil && a.workers.keeper != nil {
		a.workers.keeper.Close()
	}
	a.log.close()
	if a.sandbox != nil {
		if err := a.sandbox.Close(); err != nil {
			a.events.add("Cleaning up after the task: " + err.Error())
		}
	}
}
