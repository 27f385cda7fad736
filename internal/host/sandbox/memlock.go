package sandbox

import "golang.org/x/sys/unix"

// RaiseLockedMemory lifts the limit of this process, and so of all that it starts, as far as it may.
// RDMA pins memory, and before Linux 5.11 the device filter counts too. It returns the limit in bytes.
func RaiseLockedMemory() (limit uint64, unlimited bool) {
	if unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}) == nil {
		return unix.RLIM_INFINITY, true
	}
	var current unix.Rlimit
	// Neither can fail: any process may read its limit, and raise it to the hard one.
	_ = unix.Getrlimit(unix.RLIMIT_MEMLOCK, &current)
	_ = unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: current.Max, Max: current.Max})
	return current.Max, false
}
