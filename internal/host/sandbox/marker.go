package sandbox

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"nomad-driver-elastic/internal/host/proc"
)

// A marker tells a task's processes from all others when there is no cgroup and
// no agent to ask. They inherit it in two ways: as an environment variable, and
// as their limit on file locks. Linux ignores that limit, and unlike the
// environment it survives `env -i` and a rewritten process title.
type marker uint64

func markerOf(id string) marker {
	sum := sha256.Sum256([]byte(id))
	return marker(binary.BigEndian.Uint64(sum[:])>>2 | 1<<62)
}

func (m marker) String() string { return strconv.FormatUint(uint64(m), 10) }

func (m marker) variable() string { return "ELASTIC_SANDBOX=" + m.String() }

// cgroupName is the name of the control groups that the task owns.
func (m marker) cgroupName() string { return fmt.Sprintf("elastic-%x", uint64(m)) }

// apply marks this process and all that it starts. If the hard limit is too low,
// only the variable marks them.
func (m marker) apply() error {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_LOCKS, &limit); err != nil || limit.Max < uint64(m) {
		return err
	}
	limit.Cur = uint64(m)
	return unix.Setrlimit(unix.RLIMIT_LOCKS, &limit)
}

func (m marker) inLimitsOf(pid int) bool {
	var limit unix.Rlimit
	if unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &limit) == nil {
		return limit.Cur == uint64(m)
	}
	// The call is refused for other users' processes. Only root can have started any.
	if !isRoot() {
		return false
	}
	limits, _ := os.ReadFile(procFile(pid, "limits")) // unreadable means gone
	return bytes.Contains(limits, []byte(" "+m.String()+" "))
}

func (m marker) inEnvironmentOf(pid int) bool {
	env, _ := os.ReadFile(procFile(pid, "environ"))
	return bytes.Contains(env, []byte(m.variable()+"\x00"))
}

// pids lists the processes that carry the marker in their limits.
func (m marker) pids() ([]int, error) {
	pids, err := proc.All()
	return slices.DeleteFunc(pids, func(pid int) bool { return !m.inLimitsOf(pid) }), err
}

func procFile(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }
