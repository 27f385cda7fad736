package state

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"time"

	"nomad-driver-elastic/internal/agent/state/copies"
	"nomad-driver-elastic/internal/core/run"
)

// stallTimeout is how long a transfer may stand still before another source is tried.
const stallTimeout = 10 * time.Second

// source is a member to ask for a file.
type source struct {
	run.Peer
	// generation, if not 0, has the member wait with its answer until it has that generation's state itself.
	generation uint64
}

// fetchPiece gets a piece's manifest and, with files, all that it lists.
func (k *Keeper) fetchPiece(ctx context.Context, piece run.Piece, sources []source, files bool) (copies.Manifest, error) {
	manifest, err := k.fetchManifest(ctx, piece, sources)
	if err != nil || !files {
		return manifest, err
	}
	for _, file := range manifest.Files() {
		if err := k.fetch(ctx, piece.CopyID, file, sources, piece.Of == 1); err != nil {
			return manifest, err
		}
	}
	if !k.memory.AddPiece(piece, manifest) {
		return manifest, errors.New("a newer copy has taken its place")
	}
	return manifest, nil
}

func (k *Keeper) fetchManifest(ctx context.Context, piece run.Piece, sources []source) (manifest copies.Manifest, err error) {
	if !k.memory.Share(piece.CopyID, piece.Digest) {
		err = k.trySources(ctx, piece.Digest, sources, func(from io.Reader) error {
			data, err := io.ReadAll(io.LimitReader(from, copies.MaxManifest))
			if err == nil && copies.FileOf(data).Digest != piece.Digest {
				err = copies.ErrDamaged
			}
			if err == nil {
				_, err = k.memory.Put(piece.CopyID, data)
			}
			return err
		})
		if err != nil {
			return manifest, err
		}
	}
	reader, err := k.memory.Open(piece.Digest)
	if err != nil {
		return manifest, err
	}
	defer func() { _ = reader.Close() }()
	data, err := io.ReadAll(reader)
	if err != nil {
		return manifest, err
	}
	return copies.DecodeManifest(data)
}

// fetch makes a file part of a copy in memory.
func (k *Keeper) fetch(ctx context.Context, id run.CopyID, file copies.File, sources []source, mayEvict bool) (err error) {
	for !k.memory.Share(id, file.Digest) {
		_, err, _ = k.fetches.Do(file.Digest, func() (any, error) { return nil, k.download(ctx, id, file, sources, mayEvict) })
		// The download that this one joined may have been that of an earlier generation.
		if err != nil && (ctx.Err() != nil || !errors.Is(err, context.Canceled)) {
			return err
		}
	}
	return nil
}

func (k *Keeper) download(ctx context.Context, id run.CopyID, file copies.File, sources []source, mayEvict bool) error {
	buffer, err := k.allocate(id, file.Size, mayEvict)
	if err != nil {
		return err
	}
	err = k.trySources(ctx, file.Digest, sources, func(from io.Reader) error { return k.memory.Receive(ctx, id, file, buffer, from) })
	if err != nil {
		k.memory.Release(buffer)
	}
	return err
}

// trySources returns the error of the first source if none will do.
func (k *Keeper) trySources(ctx context.Context, digest string, sources []source, take func(io.Reader) error) (first error) {
	for _, from := range sources {
		if from.Key == k.channel.Self().Key {
			continue
		}
		err := k.transfer(ctx, digest, from, take)
		if err == nil {
			k.change(func() {})
			return nil
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		slog.Warn("A member did not supply a file of the state", "address", from.Address, "error", err)
		if first == nil {
			// Not wrapped, as the end of a stalled transfer would pass for that of ctx.
			first = errors.New(err.Error())
		}
	}
	if first == nil {
		return errors.New("no other member has it")
	}
	return first
}

func (k *Keeper) transfer(ctx context.Context, digest string, from source, take func(io.Reader) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	body, err := k.channel.Get(ctx, from.Peer, fmt.Sprintf("%sfiles/%s?generation=%d", routePrefix, digest, from.generation))
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	watchdog := time.AfterFunc(stallTimeout, func() { cancel(fmt.Errorf("nothing came for %s", stallTimeout)) })
	defer watchdog.Stop()
	if err := take(watched{body, watchdog}); err != nil {
		return fmt.Errorf("the member at %s: %w", from.Address, err)
	}
	return nil
}

type watched struct {
	io.Reader
	watchdog *time.Timer
}

// Read fills the buffer, as TLS gives 16 KiB at a time and each write to memory is a system call.
func (w watched) Read(buffer []byte) (total int, err error) {
	for total < len(buffer) && err == nil {
		var n int
		n, err = w.Reader.Read(buffer[total:])
		total += n
	}
	w.watchdog.Reset(stallTimeout)
	return total, err
}

func (k *Keeper) getJSON(ctx context.Context, from run.Peer, path string, into any) error {
	body, err := k.channel.Get(ctx, from, routePrefix+path)
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	// Read to its end, so that the connection is used again.
	data, err := io.ReadAll(io.LimitReader(body, copies.MaxManifest))
	if err != nil {
		return err
	}
	return json.Unmarshal(data, into)
}
