// Package framework turns a generation into the arguments and environment of a member's workers.
// It does no I/O. Each framework is one file that fills in a contract.
package framework

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"nomad-driver-elastic/internal/core/grant"
	"nomad-driver-elastic/internal/core/jobspec"
	"nomad-driver-elastic/internal/core/run"
)

// Task is what a member knows of itself before any generation.
type Task struct {
	Config jobspec.Config
	Job    string
	// Env is the task's environment as Nomad made it.
	Env     map[string]string
	Workers int
	Devices grant.Devices
	Address string
	// Interface is the NIC that holds Address, or empty if that is unknown.
	Interface string
	// InfiniBand is true if the host has an interface whose name begins with "ib".
	InfiniBand bool
	// OwnHostID is set if the host has devices that the member cannot open. It is unique to the member.
	OwnHostID string
	LogDir    string
	// Bridged is true when peers reach the member only through mapped ports.
	Bridged bool
}

// Traits is what a framework asks of the rendezvous.
type Traits struct {
	// Ports is the length of the member's Seat.Ports.
	Ports int
	// Auxiliary marks a server, which is stopped when the other roles have finished.
	Auxiliary     bool
	SortByAddress bool
	// RolesAsWritten gives no role a lead by its name.
	RolesAsWritten bool
	// Static means that the generation comes from Static, not from Consul.
	Static        bool
	FreeExitCodes []int
	Tolerance     run.Tolerance
	// ToleranceSetting is what the user wrote to get a Tolerance other than the default.
	ToleranceSetting string
}

// Apply returns the jobspec's policy with the framework's rules added.
func (t Traits) Apply(policy run.Policy) run.Policy {
	policy.FreeExitCodes, policy.Tolerance, policy.ToleranceSetting = t.FreeExitCodes, t.Tolerance, t.ToleranceSetting
	policy.SortByAddress, policy.RolesAsWritten = t.SortByAddress, t.RolesAsWritten
	return policy
}

// Launch describes one worker process.
type Launch struct {
	Argv []string
	// Env is the whole environment.
	Env map[string]string
	// Files are to be written, by name, in the shared directory before the start.
	// The workers of a member share one map.
	Files   map[string][]byte
	LogName string
	Rank    int
	// WaitFor holds each host:port that must be listening before the start.
	WaitFor []string
	// WaitInstead is a host:port that will do in place of all of them, or empty.
	WaitInstead string
	// Store is a host:port that rank 0 will probably open for the other ranks, or empty.
	// One that dials it too early sleeps before it tries again.
	Store string
	// ErrorFile is where the worker may describe its exception, or empty.
	ErrorFile string
	// CheckProcess, if set, is to be shown the command lines of the worker's processes until it is done.
	CheckProcess func(argv []string) (done bool, err error) `json:"-"`
}

// contract is what one framework expects of its launcher.
type contract struct {
	// inspect checks the task at its start.
	inspect func(t Task) (Traits, error)
	// prepare sets the variables that no generation changes.
	prepare func(t Task, localRank int, env environment)
	// rewrite, if set, changes the generation before anything is derived from it.
	rewrite func(t Task, g run.Generation) (run.Generation, error)
	// assign adds the generation to the member's launches, which are in local-rank order.
	assign func(w *world, launches []Launch) error
	// mappedPorts is true if its workers listen only on the ports that they are given.
	mappedPorts bool
}

var contracts = map[string]contract{
	"di-engine":  diEngine,
	"jax":        jax,
	"none":       plain,
	"paddle":     paddle,
	"tensorflow": tensorFlow,
	"torch":      torch,
}

// Names returns the values that the framework field can take.
func Names() []string { return slices.Sorted(maps.Keys(contracts)) }

func contractOf(t Task) (contract, error) {
	c, ok := contracts[t.Config.Framework]
	if !ok {
		return c, fmt.Errorf("framework = %q: want one of %s", t.Config.Framework, strings.Join(Names(), ", "))
	}
	return c, nil
}

// Inspect makes every check that needs no generation.
func Inspect(t Task) (Traits, error) {
	c, err := contractOf(t)
	if err != nil {
		return Traits{}, err
	}
	switch name := t.Config.Framework; {
	case t.Config.Paddle != nil && name != "paddle":
		return Traits{}, fmt.Errorf(`framework = %q: a paddle block needs framework = "paddle"`, name)
	case t.Config.DIEngine != nil && name != "di-engine":
		return Traits{}, fmt.Errorf(`framework = %q: a di_engine block needs framework = "di-engine"`, name)
	case t.Bridged && !c.mappedPorts:
		return Traits{}, fmt.Errorf("framework = %q cannot work behind the mapped ports of a bridge network, as its workers "+
			`tell each other addresses and ports of their own choosing; use network mode "host"`, name)
	}
	args, err := parseArgs(t.Config.Args)
	if err != nil {
		return Traits{}, err
	}
	traits, err := c.inspect(t)
	if err != nil {
		return Traits{}, err
	}
	if args.needPorts() {
		traits.Ports = max(traits.Ports, t.Workers)
	}
	return traits, nil
}

// Workers returns the launches of the member at nodeRank, in local-rank order. sharedDir is new
// for each generation, and the workers can write there. An error would recur on a retry.
func Workers(t Task, g run.Generation, nodeRank int, sharedDir string) ([]Launch, error) {
	c, err := contractOf(t)
	if err != nil {
		return nil, err
	}
	args, err := parseArgs(t.Config.Args)
	if err != nil {
		return nil, err
	}
	if c.rewrite != nil {
		if g, err = c.rewrite(t, g); err != nil {
			return nil, err
		}
	}
	w, err := newWorld(t, g, nodeRank, sharedDir)
	if err != nil {
		return nil, err
	}
	description, err := w.describe()
	if err != nil {
		return nil, err
	}
	files := map[string][]byte{worldFileName: description}

	launches := make([]Launch, t.Workers)
	for i := range launches {
		argv, err := args.fill(w, i)
		if err != nil {
			return nil, err
		}
		env := environment(BaseEnv(t, i))
		setCommon(env, w, i)
		launches[i] = Launch{
			Argv:    append([]string{t.Config.Command}, argv...),
			Env:     env,
			Files:   files,
			LogName: fmt.Sprintf("workerlog.%d", i),
			Rank:    w.rank(i),
		}
	}
	if err := c.assign(w, launches); err != nil {
		return nil, err
	}
	return launches, checkLengths(launches)
}

// maxExecString is Linux's limit on one argument or variable, with its final NUL.
const maxExecString = 128 << 10

// checkLengths names what the kernel would only call "argument list too long".
func checkLengths(launches []Launch) error {
	const advice = "over Linux's limit of 128 KiB; read the members from ELASTIC_WORLD_FILE instead"
	for _, l := range launches {
		for i, arg := range l.Argv {
			if len(arg) >= maxExecString {
				return fmt.Errorf("argument %d of the worker would have %d bytes, %s", i, len(arg), advice)
			}
		}
		for name, value := range l.Env {
			if len(name)+1+len(value) >= maxExecString {
				return fmt.Errorf("%s would have %d bytes, %s", name, len(value), advice)
			}
		}
	}
	return nil
}
