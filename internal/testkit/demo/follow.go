package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/dev/devcluster"
)

const (
	jobID        = "train"
	sceneTimeout = 5 * time.Minute
)

type demo struct {
	cluster *devcluster.Cluster
	began   time.Time

	progress progress
	// live counts the allocations that have yet to end.
	live int
	// shown is how far each log has been printed, and each allocation's events.
	shown map[string]int64
}

func (d *demo) announce(title string) { fmt.Printf("\n==> %s\n", title) }

func (d *demo) show(alloc *nomad.AllocationListStub, text string) {
	fmt.Printf("%6.1fs  %s  %s\n", time.Since(d.began).Seconds(), strings.TrimPrefix(alloc.Name, jobID+"."), text)
}

// follow prints what the job says until done returns true.
func (d *demo) follow(ctx context.Context, done func() bool) error {
	ctx, cancel := context.WithTimeout(ctx, sceneTimeout)
	defer cancel()
	for !done() {
		select {
		case <-ctx.Done():
			return fmt.Errorf("stopped at step %d: %w", d.progress.done, context.Cause(ctx))
		case <-time.After(100 * time.Millisecond):
		}
		if err := d.catchUp(); err != nil {
			return err
		}
	}
	return nil
}

func (d *demo) catchUp() error {
	allocs, _, err := d.cluster.Nomad.Jobs().Allocations(jobID, false, nil)
	if err != nil {
		return err
	}
	slices.SortFunc(allocs, func(a, b *nomad.AllocationListStub) int { return strings.Compare(a.Name, b.Name) })
	d.live = 0
	for _, alloc := range allocs {
		d.showEvents(alloc)
		if err := d.showLogs(alloc); err != nil {
			return err
		}
		switch alloc.ClientStatus {
		case nomad.AllocClientStatusPending, nomad.AllocClientStatusRunning:
			d.live++
		case nomad.AllocClientStatusFailed:
			return fmt.Errorf("%s failed:\n%s", alloc.Name, devcluster.Tail(d.logPath(alloc, "stderr")))
		}
	}
	return nil
}

func (d *demo) showEvents(alloc *nomad.AllocationListStub) {
	for _, state := range alloc.TaskStates {
		for _, event := range state.Events {
			telling := slices.Contains([]string{nomad.TaskDriverMessage, nomad.TaskDriverFailure, nomad.TaskTerminated}, event.Type)
			if telling && event.Time > d.shown[alloc.ID] {
				d.shown[alloc.ID] = event.Time
				if d.progress.readEvent(event.DisplayMessage) {
					d.show(alloc, "event: "+event.DisplayMessage)
				}
			}
		}
	}
}

func (d *demo) logPath(alloc *nomad.AllocationListStub, stream string) string {
	return filepath.Join(d.cluster.ClientOf(alloc.NodeID).AllocDir(alloc.ID), "alloc", "logs", "train."+stream+".0")
}

func (d *demo) showLogs(alloc *nomad.AllocationListStub) error {
	path := d.logPath(alloc, "stdout")
	text, err := os.ReadFile(path)
	if os.IsNotExist(err) {
		return nil
	} else if err != nil {
		return err
	}
	text = text[d.shown[path] : bytes.LastIndexByte(text, '\n')+1]
	d.shown[path] += int64(len(text))
	for line := range strings.Lines(string(text)) {
		show, err := d.progress.readOutput(line)
		if err != nil {
			return err
		}
		if show {
			d.show(alloc, strings.TrimSpace(line))
		}
	}
	return nil
}
