package state

import (
	"errors"
	"fmt"
	"os"

	"github.com/dustin/go-humanize"

	"nomad-driver-elastic/internal/agent/state/copies"
	"nomad-driver-elastic/internal/core/run"
)

const (
	// State leaves this much of the task's memory free, and a twentieth of it besides.
	minFreeBytes, freeShare = 32 << 20, 20
	// A buffer that is not needed yet leaves a quarter free.
	warmFreeShare = 4
	// One buffer has the state to fall back on while the other is written.
	warmBuffers = 2
)

var errNoRoom = errors.New("raise the task's memory")

func (k *Keeper) checkRoom(size, growth int64) error {
	left, limit, err := k.Host.MemoryLeft()
	if err != nil {
		return fmt.Errorf("measure the task's memory: %w", err)
	}
	if left -= minFreeBytes + limit/freeShare; left < growth {
		return fmt.Errorf("a copy of the state takes %s, and only %s of the task's %s can be spared: %w",
			humanize.IBytes(uint64(size)), humanize.IBytes(uint64(max(left+size-growth, 0))), humanize.IBytes(uint64(limit)), errNoRoom)
	}
	return nil
}

func (k *Keeper) charge(file *os.File, size, growth int64) error {
	if err := k.checkRoom(size, growth); err != nil {
		return err
	}
	return k.Host.Charge(file, size)
}

// allocate gives up every other copy, and the writing of one, if nothing else makes room and mayEvict is set.
func (k *Keeper) allocate(id run.CopyID, size int64, mayEvict bool) (*copies.Buffer, error) {
	buffer, err := k.memory.Allocate(size)
	if !errors.Is(err, errNoRoom) || !mayEvict {
		return buffer, err
	}
	if left, _, _ := k.Host.MemoryLeft(); left+k.memory.Bytes() < size {
		return nil, err
	}
	k.abandonPersisting()
	k.memory.Retain(id)
	k.Changed.Raise()
	return k.memory.Allocate(size)
}

// warm readies the buffers of a rescue, and says at once if there is no room for one.
func (k *Keeper) warm(size int64) {
	if err := k.checkRoom(size, size-k.memory.Bytes()); err != nil {
		k.sayOnce("room", "The training state cannot be kept: "+err.Error())
		return
	}
	for range warmBuffers {
		if left, limit, err := k.Host.MemoryLeft(); err != nil || left-size < limit/warmFreeShare || k.memory.Warm(size, warmBuffers) != nil {
			return
		}
	}
}

// OutOfMemory is for when the kernel has killed a worker, which the state may have crowded out.
func (k *Keeper) OutOfMemory() {
	if held := k.memory.Bytes(); held > 0 {
		k.Notify("Copies of the training state took " + humanize.IBytes(uint64(held)) + " of the memory that the task ran out of")
		k.memory.DropSpares()
	}
}
