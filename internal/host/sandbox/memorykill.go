package sandbox

import (
	"golang.org/x/sys/unix"

	"nomad-driver-elastic/internal/host/proc"
)

// The kernel counts its memory kills without naming the victims. So each kill is
// attributed to one process that died of a SIGKILL that was not ours, or whose
// shell reports that. All of this runs with the reaper's lock held.

func (p *Process) attributeOOMKill() {
	if p.exit.Code == 0 || p.killedByUs || !p.hasUnclaimedOOMKill() {
		return
	}
	if p.exit.Code != signalBase+int(unix.SIGKILL) {
		p.exit.AfterMemoryKill = true
		return
	}
	p.exit.OutOfMemory = true
	p.sandbox.oomKillsClaimed = max(p.sandbox.oomKillsClaimed, p.oomKillsBefore) + 1
}

func (p *Process) hasUnclaimedOOMKill() bool {
	return p.sandbox.cgroup.oomKills() > max(p.sandbox.oomKillsClaimed, p.oomKillsBefore)
}

// noteKill records that a coming SIGKILL is ours, unless the kernel's came first.
// A large victim takes seconds to go, and its peers must not take the blame meanwhile.
func (p *Process) noteKill() {
	p.killedByUs = p.killedByUs || !p.hasUnclaimedOOMKill() || !wasKilled(p.Pid)
}

// wasKilled reports whether a process has been sent SIGKILL, which stays pending until it is collected.
func wasKilled(pid int) bool { return proc.Pending(pid, unix.SIGKILL) }
