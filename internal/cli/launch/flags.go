// Package launch turns a torchrun or Paddle command line into a jobspec.
package launch

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
)

// Options are the flags of `elastic run`.
type Options struct {
	name, nnodes, nproc, role, framework, python  string
	maxRestarts, shutdownTimeout                  int
	module, noPython, runPath, standalone, noShip bool
	hangTimeout, joinTimeout, rendezvousConfig    string
	preload, files, env                           []string

	image, requirements, registry string
	secrets, outputs              []string
	sendLogin                     bool

	state                bool
	stateDir, stateEvery string

	user, timeLimit      string
	volumes, constraints []string
	priority             int

	device, gpus, nodePool string
	cpu, memory            int

	// Paddle's.
	deviceLists                             map[string]*string
	runMode, backend, withGloo              string
	elasticLevel, elasticTimeout, startPort int
	sortIP                                  bool

	flags *pflag.FlagSet
	// variables holds, by flag, the variable that set it.
	variables map[string]string
	// Notes tell the user what was ignored, or taken from elsewhere. Job adds them.
	Notes []string
}

// inconclusive are Paddle's flags that do not make a job Paddle's.
var inconclusive = []string{"np", "rank", "host", "log-level", "log-overwrite"}

// paddleDeviceFlags take a list of device numbers, and name the type of device.
var paddleDeviceFlags = []struct{ flag, device string }{
	{"devices", "gpu"}, {"gpus", "gpu"}, {"npus", "npu"}, {"xpus", "xpu"},
}

// NormalizeFlag treats "_" as "-", since torchrun and Paddle spell their flags with either.
func NormalizeFlag(_ *pflag.FlagSet, name string) pflag.NormalizedName {
	return pflag.NormalizedName(strings.ReplaceAll(name, "_", "-"))
}

// Register adds the flags to a set that uses NormalizeFlag. Those in it already win over abbreviations.
func (o *Options) Register(flags *pflag.FlagSet) {
	o.flags, o.variables = flags, map[string]string{}
	// What follows the script is the script's.
	flags.SetInterspersed(false)
	flags.StringVar(&o.nnodes, "nnodes", "1", "members: N or MIN:MAX (also --np)")
	flags.StringVar(&o.nproc, "nproc-per-node", "auto", `workers in each member; "auto" is one for each device, or else 1; "cpu" one for each core`)
	flags.IntVar(&o.maxRestarts, "max-restarts", 3, "failures that the run may recover from (also --max_restart)")
	flags.StringVar(&o.name, "name", "", "the job's name (also --rdzv-id, --job_id; default: from the script's)")
	flags.StringVar(&o.role, "role", "", "the members' role")
	flags.StringVar(&o.framework, "framework", "", "the framework (default: torch or paddle, by the script's imports and then by the flags)")
	flags.StringVar(&o.python, "python", "python3", "the interpreter on the clients")
	flags.BoolVarP(&o.module, "module", "m", false, "run SCRIPT as python -m does")
	flags.BoolVar(&o.noPython, "no-python", false, "run SCRIPT itself: a file here, or else a command on the clients")
	flags.BoolVar(&o.runPath, "run-path", false, "run SCRIPT with Python, whatever else is given")
	flags.BoolVar(&o.noShip, "no-ship", false, "SCRIPT is an absolute path on the clients")
	flags.BoolVar(&o.standalone, "standalone", false, "one member")
	flags.StringArrayVar(&o.files, "file", nil, "ship this file or directory too; repeatable")
	flags.StringArrayVarP(&o.env, "env", "e", nil, "NAME=VALUE for the workers; repeatable")
	flags.StringSliceVar(&o.preload, "preload", nil, `Python modules to import ahead of each generation, or "auto"`)
	flags.StringVar(&o.hangTimeout, "hang-timeout", "", "no progress for this long is a failure")
	flags.StringVar(&o.joinTimeout, "join-timeout", "", "how long to wait with fewer than MIN members")
	flags.IntVar(&o.shutdownTimeout, "shutdown-timeout", 30, "seconds that workers get to stop")
	flags.StringVar(&o.rendezvousConfig, "rdzv-conf", "", "torchrun's join_timeout=SECONDS and last_call_timeout=SECONDS")
	flags.StringVar(&o.gpus, "gpus-per-node", "auto", `devices for each member; "auto" is one for each worker if the cluster has any`)
	flags.StringVar(&o.device, "device", "gpu", `the device to ask for, such as "nvidia/gpu" or "npu"`)
	flags.IntVar(&o.cpu, "cpu", 500, "MHz for each worker")
	flags.IntVar(&o.memory, "memory", 2048, "MiB for each worker")
	flags.StringVar(&o.nodePool, "node-pool", "", "Nomad node pool")

	flags.StringVar(&o.image, "image", "", "run the workers in this OCI image")
	flags.StringVar(&o.requirements, "requirements", "", "install this requirements.txt, or this pyproject.toml with its uv.lock")
	flags.StringVar(&o.registry, "registry", os.Getenv("ELASTIC_REGISTRY"), "the repository for a project that is too large for a job ($ELASTIC_REGISTRY)")
	flags.BoolVar(&o.sendLogin, "send-login", false, "give the job this machine's Docker login for --image and --registry, as a secret")
	flags.StringArrayVar(&o.secrets, "secret", nil, "NAME of a variable here, or NAME=@FILE, for the workers and not the jobspec; repeatable")
	flags.StringArrayVar(&o.outputs, "output", nil, "bring this path here from the workers' directory at the end; repeatable")
	flags.StringArrayVar(&o.volumes, "volume", nil, "NAME:PATH[:ro] mounts a host volume; repeatable")
	flags.StringArrayVar(&o.constraints, "constraint", nil, `such as "meta.rack=r1" or "distinct_hosts"; repeatable`)
	flags.IntVar(&o.priority, "priority", 50, "the job's priority in Nomad")
	flags.StringVar(&o.user, "user", "", `who runs the workers, or "@own" for a user of the job's own`)
	flags.StringVar(&o.timeLimit, "time-limit", "", "end the run, with exit code 124, after this much training")

	flags.BoolVar(&o.state, "state", false, "keep training state across resizes and failures (default: if the project imports nomad_elastic)")
	flags.StringVar(&o.stateDir, "state-dir", "", "keep it in this directory on the clients too, which outlives the job; implies --state")
	flags.StringVar(&o.stateEvery, "state-every", "", "the time between the copies in --state-dir (default 10m)")

	o.deviceLists = map[string]*string{}
	for _, list := range paddleDeviceFlags {
		o.deviceLists[list.flag] = flags.String(list.flag, "", "Paddle's list of "+list.device+"s; its length counts, as Nomad picks them")
	}
	flags.StringVar(&o.backend, "backend", "auto", "Paddle's collective library")
	flags.StringVar(&o.withGloo, "with-gloo", "", "Paddle's PADDLE_WITH_GLOO")
	flags.StringVar(&o.runMode, "run-mode", "collective", "Paddle's mode")
	flags.IntVar(&o.elasticLevel, "elastic-level", 1, "Paddle's elastic level")
	flags.IntVar(&o.elasticTimeout, "elastic-timeout", 2, "Paddle's seconds to wait for more members once MIN are there")
	flags.IntVar(&o.startPort, "start-port", 0, "Paddle's first port")
	flags.Var((*truth)(&o.sortIP), "sort-ip", "Paddle's ordering of members by address: true or false")

	registerForeign(flags)
}

// given reports whether a flag was set, under any of its names or by a variable.
func (o *Options) given(name string) bool { return o.flags.Changed(name) }

func (o *Options) note(format string, args ...any) {
	o.Notes = append(o.Notes, fmt.Sprintf(format, args...))
}

// frameworkOfFlags goes by the flags that only Paddle's launchers have.
func (o *Options) frameworkOfFlags() string {
	for _, name := range slices.Concat(paddleFlags, fleetrunFlags) {
		if o.given(name) && !slices.Contains(torchrunFlags, name) && !slices.Contains(inconclusive, name) {
			return "paddle"
		}
	}
	return ""
}

// truth is a boolean flag that takes its value as the next argument, as Paddle's do.
type truth bool

func (t *truth) String() string { return strconv.FormatBool(bool(*t)) }
func (t *truth) Type() string   { return "BOOL" }

func (t *truth) Set(text string) error {
	switch strings.ToLower(text) {
	case "true", "t", "yes", "y", "on", "1":
		*t = true
	case "false", "f", "no", "n", "off", "0":
		*t = false
	default:
		return errors.New("want true or false")
	}
	return nil
}
