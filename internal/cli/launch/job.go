package launch

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"

	"nomad-driver-elastic/internal/cli/project"
	"nomad-driver-elastic/internal/core/framework"
	"nomad-driver-elastic/internal/core/jobspec"
	"nomad-driver-elastic/internal/core/run"
)

// Job is a checked command line.
type Job struct {
	Name, Namespace, NodePool string
	NP                        run.NP
	// Config is as the driver will receive it.
	Config      jobspec.Raw
	KillTimeout time.Duration
	Env         map[string]string
	Project     project.Project
	// Outputs are the paths to bring here at the end.
	Outputs []string
	// Each member gets Devices of Device, and the CPU and memory of its workers.
	Device               string
	Devices, CPU, Memory int

	templates []template
	// repository is where the project goes, or nil if it is in the job.
	repository *name.Repository
	secrets    map[string]string

	priority    int
	user        string
	volumes     []volume
	constraints []constraint
}

var (
	namePattern     = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,127}$`)
	notInName       = regexp.MustCompile(`[^a-z0-9]+`)
	variablePattern = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	deviceNumbers   = regexp.MustCompile(`^\d+(,\d+)*$`)
	// deviceTypes are those that PyTorch and its plugins count for --nproc-per-node.
	deviceTypes      = []string{"gpu", "xpu", "npu", "mlu", "musa", "hpu"}
	importsFramework = regexp.MustCompile(`(?m)^\s*(?:import|from)\s+(paddle|torch)\b`)
)

// Clients answers the questions that the flags may leave open, about the clients in a node pool.
type Clients interface {
	HasDevice(pool, name string) bool
	// Cores is the number that each of them has at least.
	Cores(pool string) int
}

// Job checks the flags and the launchers' variables, and reads the files. command is the script and its arguments.
func (o *Options) Job(command []string, namespace string, clients Clients) (*Job, error) {
	job := &Job{Namespace: namespace, NodePool: o.nodePool, Env: map[string]string{}}
	// To Paddle's launcher this is short for --devices.
	if deviceNumbers.MatchString(o.device) {
		numbers := o.device
		o.device, o.flags.Lookup("device").Changed = "gpu", false
		if err := o.flags.Set("devices", numbers); err != nil {
			return nil, err
		}
	}
	for _, step := range []func(*Job) error{
		o.readTorchrunVariables,
		func(job *Job) error { return o.program(job, command[0], command[1:]) },
		o.chooseFramework,
		o.readPaddleVariables,
		o.judgeForeign,
		func(job *Job) error { return o.nameJob(job, command[0]) },
		o.environment,
		o.size,
		o.policy,
		o.keepState,
		o.timeouts,
		func(job *Job) error { return o.resources(job, clients) },
		o.placement,
		(*Job).check,
		o.pack,
		o.readSecrets,
	} {
		if err := step(job); err != nil {
			return nil, err
		}
	}
	return job, nil
}

func (o *Options) nameJob(job *Job, script string) error {
	job.Name = o.name
	if job.Name == "" {
		stem := strings.TrimSuffix(filepath.Base(script), ".py")
		job.Name = strings.TrimLeft(notInName.ReplaceAllString(strings.ToLower(fmt.Sprintf("%.40s-%.6s", stem, rand.Text())), "-"), "-")
	}
	if !namePattern.MatchString(job.Name) {
		return fmt.Errorf(`--name %q: want up to 128 letters, digits, ".", "_" or "-"`, job.Name)
	}
	return nil
}

func (o *Options) environment(job *Job) (err error) {
	job.Config.Image = o.image
	if job.Outputs, err = OutputPaths(o.outputs); err != nil {
		return fmt.Errorf("--output %w", err)
	}
	if o.withGloo != "" {
		job.Env["PADDLE_WITH_GLOO"] = o.withGloo
	}
	if o.backend != "auto" {
		job.Env["PADDLE_DISTRI_BACKEND"] = o.backend
	}
	for _, entry := range o.env {
		name, value, ok := strings.Cut(entry, "=")
		if !ok || !variablePattern.MatchString(name) || !survivesHCL(value) {
			return fmt.Errorf("--env %q: want NAME=VALUE, in normalised UTF-8", entry)
		}
		job.Env[name] = value
	}
	return nil
}

func (o *Options) size(job *Job) (err error) {
	if job.NP, err = run.ParseNP(o.nnodes); err != nil {
		return fmt.Errorf("--nnodes %q: %w", o.nnodes, err)
	}
	if o.standalone && job.NP.Max > 1 {
		return fmt.Errorf("--nnodes %q: --standalone means one member", o.nnodes)
	}
	// A fixed size is left to the count, so that `nomad job scale` works too.
	if job.NP.Min < job.NP.Max {
		job.Config.NP = new(job.NP.String())
	}
	return nil
}

func (o *Options) policy(job *Job) error {
	config := &job.Config
	config.Role, config.Preload, config.MaxRestarts = o.role, o.preload, &o.maxRestarts
	if o.runMode != "collective" {
		return fmt.Errorf("--run_mode %q: only collective jobs run without a jobspec; example/paddle has one with a role for parameter servers", o.runMode)
	}
	if o.given("elastic-level") || o.given("start-port") || o.sortIP {
		// To Paddle, every level above 1 is 1.
		config.Paddle = &jobspec.Paddle{SortIP: o.sortIP, ElasticLevel: new(min(o.elasticLevel, 1))}
		if o.given("start-port") {
			config.Paddle.StartPort = &o.startPort
		}
	}
	return nil
}

// chooseFramework goes by the script's imports, the flags, the variables and then the other files.
func (o *Options) chooseFramework(job *Job) error {
	script := job.Project.Files[:min(len(job.Project.Files), 1)]
	guess := cmp.Or(o.framework, importedFramework(script), o.frameworkOfFlags())
	if guess == "" && hasPaddleVariable() {
		guess = "paddle"
	}
	job.Config.Framework = cmp.Or(guess, importedFramework(job.Project.Files), "torch")
	return nil
}

func importedFramework(files []project.File) string { return firstImport(files, importsFramework) }

func firstImport(files []project.File, pattern *regexp.Regexp) string {
	for i, file := range files {
		if file.Size > maxScript || file.Link != "" || i > 0 && filepath.Ext(file.Path) != ".py" {
			continue
		}
		source, _ := os.ReadFile(file.Source) // packing it reports that
		if match := pattern.FindSubmatch(bytes.TrimPrefix(source, byteOrderMark)); match != nil {
			return string(match[1])
		}
	}
	return ""
}

func (o *Options) resources(job *Job, clients Clients) error {
	workers := 0
	switch n, err := strconv.Atoi(o.nproc); {
	case err == nil && n >= 1 && n <= run.MaxWorkersPerMember:
		workers = n
	case o.nproc == "cpu":
		workers = min(clients.Cores(job.NodePool), run.MaxWorkersPerMember)
	case slices.Contains(deviceTypes, o.nproc):
		if !o.given("device") {
			o.device = o.nproc
		}
	case o.nproc != "auto":
		return fmt.Errorf(`--nproc-per-node %q: want "auto", "cpu", a type of device (%s) or a number from 1 to %d`,
			o.nproc, strings.Join(deviceTypes, ", "), run.MaxWorkersPerMember)
	}
	if workers > 0 {
		job.Config.NProc = new(workers)
	}
	if err := o.devices(job, workers, clients); err != nil {
		return err
	}
	if job.Devices > 0 && workers > job.Devices {
		return fmt.Errorf("--nproc-per-node %d: that is more than the %d devices of each member", workers, job.Devices)
	}
	const most = 1 << 22
	if o.cpu < 1 || o.memory < 10 || max(o.cpu, o.memory) > most {
		return fmt.Errorf("--cpu %d, --memory %d: want at least 1 MHz and 10 MiB, and at most %d of each", o.cpu, o.memory, most)
	}
	workers = cmp.Or(workers, job.Devices, 1)
	job.CPU, job.Memory = workers*o.cpu, workers*o.memory
	return nil
}

func (o *Options) devices(job *Job, workers int, clients Clients) (err error) {
	job.Device = o.device
	for _, list := range paddleDeviceFlags {
		if typed := *o.deviceLists[list.flag]; typed != "" {
			if job.Devices > 0 || o.gpus != "auto" {
				return fmt.Errorf("--%s %q: another flag has given the number of devices", list.flag, typed)
			}
			if job.Devices = len(strings.Split(typed, ",")); !o.given("device") {
				job.Device = list.device
			}
		}
	}
	switch {
	case job.Devices > 0:
	case o.gpus != "auto":
		if job.Devices, err = strconv.Atoi(o.gpus); err != nil || job.Devices < 0 || job.Devices > run.MaxWorkersPerMember {
			return fmt.Errorf(`--gpus-per-node %q: want "auto" or a number from 0 to %d`, o.gpus, run.MaxWorkersPerMember)
		}
	case o.nproc == "cpu":
	case slices.Contains(deviceTypes, o.nproc) || o.given("device") || clients.HasDevice(job.NodePool, job.Device):
		job.Devices = max(workers, 1)
	}
	return nil
}

// check finds here what the driver would refuse on every client.
func (j *Job) check() error {
	config, err := jobspec.Parse(j.Config)
	if err == nil {
		_, err = framework.Inspect(framework.Task{Config: config, Job: j.Name, Env: j.Env, Workers: cmp.Or(config.NProc, j.Devices, 1)})
	}
	return err
}
