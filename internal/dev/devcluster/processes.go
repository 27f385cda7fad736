package devcluster

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/prometheus/procfs"

	"nomad-driver-elastic/internal/dev/toolchain"
	"nomad-driver-elastic/internal/host/proc"
)

// Process is a live process, with its pid as the caller sees it.
type Process struct {
	Pid, Parent int
	Argv        []string
}

func (p Process) String() string { return fmt.Sprintf("%d %.200q", p.Pid, strings.Join(p.Argv, " ")) }

// Getenv returns a variable of the environment that the process was started with.
func (p Process) Getenv(name string) string {
	process, err := procfs.NewProc(p.Pid)
	if err != nil {
		return ""
	}
	environ, _ := process.Environ()
	for _, entry := range environ {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}

// IsPlugin reports whether this is the driver, as Nomad starts it.
func (p Process) IsPlugin() bool {
	return len(p.Argv) == 1 && filepath.Base(p.Argv[0]) == toolchain.DriverPlugin
}

// AgentOf returns the allocation whose agent this is, or "".
func (p Process) AgentOf() string {
	if len(p.Argv) == 3 && p.Argv[1] == "agent" && filepath.Base(p.Argv[0]) == toolchain.DriverPlugin {
		return p.Argv[2]
	}
	return ""
}

// Alive reports whether a process exists and has not exited.
func Alive(pid int) bool {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return false
	}
	stat, err := process.Stat()
	return err == nil && !exited(stat)
}

// A zombie whose other threads still run has not exited yet.
func exited(stat procfs.ProcStat) bool { return stat.State == "Z" && stat.NumThreads <= 1 }

// Descendants lists the live processes below one, parents first.
func Descendants(ancestor int) []Process {
	processes, _ := procfs.AllProcs()
	children := map[int][]procfs.Proc{}
	for _, process := range processes {
		if stat, err := process.Stat(); err == nil && !exited(stat) {
			children[stat.PPID] = append(children[stat.PPID], process)
		}
	}
	var found []Process
	for queue := []int{ancestor}; len(queue) > 0; queue = queue[1:] {
		for _, child := range children[queue[0]] {
			argv, _ := child.CmdLine()
			found = append(found, Process{Pid: child.PID, Parent: queue[0], Argv: argv})
			queue = append(queue, child.PID)
		}
	}
	return found
}

// Processes lists all that runs on the clients' machines.
func (c *Cluster) Processes() []Process {
	var all []Process
	for _, client := range c.Clients {
		all = append(all, client.Machine.Processes()...)
	}
	return all
}

// Agents lists the agents of an allocation, one for each of its elastic tasks.
func (c *Cluster) Agents(allocID string) []Process {
	return slices.DeleteFunc(c.Processes(), func(p Process) bool { return p.AgentOf() != allocID })
}

// Workers lists an agent's workers, without the interpreters that wait for a generation.
func Workers(agent int) []Process {
	return slices.DeleteFunc(Descendants(agent), func(p Process) bool {
		return p.Parent != agent || p.Getenv("ELASTIC_LOCAL_RANK") == "" || proc.IsWaitingInterpreter(p.Pid)
	})
}
