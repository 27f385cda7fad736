package state

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"time"

	"nomad-driver-elastic/internal/agent/state/copies"
	"nomad-driver-elastic/internal/base/format"
	"nomad-driver-elastic/internal/core/run"
)

// persistTimeout keeps a hung file system from holding up the end of a task for ever.
const persistTimeout = 30 * time.Minute

// durable is the writing of copies to state.dir.
type durable struct {
	// at is when the last periodic copy was due.
	at time.Time
	// tried holds the pieces that need no further attempt.
	tried map[run.Piece]bool
	// abandon is set while pieces are being written.
	abandon context.CancelFunc
}

// unsaved returns the pieces that state.dir may lack and a later run could need. It needs k.mu.
func (k *Keeper) unsaved() []run.Piece {
	if k.disk == nil {
		return nil
	}
	pieces := k.memory.Pieces()
	maps.DeleteFunc(k.durable.tried, func(piece run.Piece, _ bool) bool { return !slices.Contains(pieces, piece) })
	newestIsWhole := len(pieces) > 0 && pieces[0].Of == 1
	if newestIsWhole {
		pieces = pieces[:1]
	}
	return slices.DeleteFunc(pieces, func(piece run.Piece) bool {
		return k.durable.tried[piece] || !newestIsWhole && piece.Compare(k.whole) < 0
	})
}

// persist writes pieces in the background, unless some are being written. It needs k.mu.
func (k *Keeper) persist(pieces []run.Piece) {
	if len(pieces) == 0 || k.durable.abandon != nil {
		return
	}
	ctx, cancel := context.WithTimeout(k.ctx, persistTimeout)
	k.durable.abandon = cancel
	runID, ended := k.runID, make(chan error, 1)
	go func() { ended <- k.writePieces(ctx, runID, pieces) }()
	go func() {
		defer cancel()
		var err error
		select {
		case err = <-ended:
		case <-time.After(persistTimeout):
			err = fmt.Errorf("it took over %s", persistTimeout)
		}
		k.change(func() {
			k.durable.abandon = nil
			if errors.Is(err, context.Canceled) {
				return
			}
			for _, piece := range pieces {
				k.durable.tried[piece] = true
			}
			if err != nil {
				k.Notify(fmt.Sprintf("The state of step %d could not be written to state.dir: %v", pieces[0].Step, err))
			}
		})
		k.Changed.Raise()
	}()
}

func (k *Keeper) writePieces(ctx context.Context, runID string, pieces []run.Piece) error {
	for _, piece := range pieces {
		files, err := k.memory.OpenPiece(piece)
		if errors.Is(err, os.ErrNotExist) {
			continue // a newer copy has taken its place
		}
		if err == nil {
			err = k.disk.Write(ctx, copies.FolderOf(runID, piece), piece, files)
			copies.CloseAll(files)
		}
		if err != nil {
			return err
		}
		slog.Info("The state is in state.dir", "step", piece.Step, "piece", piece.Index)
	}
	return nil
}

func (k *Keeper) abandonPersisting() {
	ctx, cancel := context.WithTimeout(k.ctx, time.Second)
	defer cancel()
	k.await(ctx, func() bool {
		if k.durable.abandon != nil {
			k.durable.abandon()
		}
		return k.durable.abandon == nil
	})
}

// finding is node rank 0's word on state.dir. Folder is nil if that has nothing better than the members' memory.
type finding struct {
	Folder *copies.Folder `json:"folder,omitempty"`
	// Pieces holds the digest of each manifest.
	Pieces []string `json:"pieces,omitempty"`
	// Error is why no generation may start, as it would not be from the best state.
	Error string `json:"error,omitempty"`
}

// search finds the best copy in state.dir that is undamaged.
func (g *Generation) search() finding {
	resume := g.assignment.State
	folders, err := g.disk.Whole()
	if err != nil {
		return finding{Error: "state.dir cannot be read: " + err.Error()}
	}
	folders = slices.DeleteFunc(folders, func(folder copies.Folder) bool { return !resume.Prefers(folder.Step) })
	trusted := slices.DeleteFunc(slices.Clone(folders), func(folder copies.Folder) bool { return resume.Suspects(folder.Step) })
	for _, folder := range slices.Concat(trusted, folders[:len(folders)-len(trusted)]) {
		pieces, err := g.verify(folder)
		switch {
		case err == nil:
			return finding{Folder: &folder, Pieces: pieces}
		case !errors.Is(err, copies.ErrDamaged) && !errors.Is(err, os.ErrNotExist):
			return finding{Error: fmt.Sprintf("the copy of step %d in state.dir cannot be read: %v", folder.Step, err)}
		}
		g.Notify(fmt.Sprintf("The copy of step %d in state.dir is damaged, and is set aside: %v", folder.Step, err))
		_ = g.disk.SetAside(folder) // it is found damaged again otherwise
	}
	return finding{}
}

func (g *Generation) verify(folder copies.Folder) (pieces []string, err error) {
	for index := range folder.Of {
		data, err := g.disk.Manifest(folder, index)
		if err != nil {
			return nil, err
		}
		manifest, err := copies.DecodeManifest(data)
		if errors.Is(err, format.ErrNewer) {
			return nil, err
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w: %w", copies.ManifestName(index), err, copies.ErrDamaged)
		}
		for _, file := range manifest.Files() {
			if err := g.verifyOnDisk(folder, file); err != nil {
				return nil, err
			}
		}
		stored, err := g.memory.Put(run.CopyID{Step: folder.Step}, data)
		if err != nil {
			return nil, err
		}
		pieces = append(pieces, stored.Digest)
	}
	return pieces, nil
}

// verifyOnDisk lets workers and peers read a file straight from state.dir, which takes none of the task's memory.
func (g *Generation) verifyOnDisk(folder copies.Folder, file copies.File) error {
	g.mu.Lock()
	verified := g.onDisk[file.Digest] == folder
	g.mu.Unlock()
	if verified {
		return nil
	}
	err := g.disk.Verify(g.ctx, folder, file)
	if err == nil {
		g.change(func() { g.onDisk[file.Digest] = folder })
	}
	return err
}
