package launch

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"nomad-driver-elastic/internal/framework"
	"nomad-driver-elastic/internal/jobspec"
	"nomad-driver-elastic/internal/rendezvous"
)

// Job is a checked command line.
type Job struct {
	Name, Namespace, NodePool string
	NP                        rendezvous.NP
	// Config is as the driver will receive it.
	Config jobspec.Raw
	Env    map[string]string
	Files  []File
	// Each member gets Devices of Device, and the CPU and memory of its workers.
	Device               string
	Devices, CPU, Memory int
}

var (
	namePattern      = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,127}$`)
	notInName        = regexp.MustCompile(`[^a-z0-9]+`)
	variablePattern  = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	importsFramework = regexp.MustCompile(`(?m)^\s*(?:import|from)\s+(paddle|torch)\b`)
)

// Job checks the flags and reads the files. command is the script and its arguments. If the number
// of devices is left to it, it asks hasDevice whether the cluster has any of a name.
func (o *Options) Job(command []string, namespace string, hasDevice func(pool, name string) bool) (*Job, error) {
	job := &Job{Name: o.name, Namespace: namespace, NodePool: o.nodePool, Env: map[string]string{}}
	if job.Name == "" {
		stem := strings.TrimSuffix(filepath.Base(command[0]), ".py")
		job.Name = strings.TrimLeft(notInName.ReplaceAllString(strings.ToLower(fmt.Sprintf("%.40s-%.6s", stem, rand.Text())), "-"), "-")
	}
	if !namePattern.MatchString(job.Name) {
		return nil, fmt.Errorf(`--name %q: want up to 128 letters, digits, ".", "_" or "-"`, job.Name)
	}
	for _, entry := range o.env {
		name, value, ok := strings.Cut(entry, "=")
		if !ok || !variablePattern.MatchString(name) || !survivesHCL(value) {
			return nil, fmt.Errorf("--env %q: want NAME=VALUE, in normalised UTF-8", entry)
		}
		job.Env[name] = value
	}
	for _, step := range []func(*Job) error{
		o.size,
		func(job *Job) error { return o.program(job, command[0], command[1:]) },
		o.policy,
		func(job *Job) error { return o.resources(job, hasDevice) },
		(*Job).check,
	} {
		if err := step(job); err != nil {
			return nil, err
		}
	}
	return job, nil
}

func (o *Options) size(job *Job) (err error) {
	if len(o.ips) > 0 {
		return errors.New("--ips: Nomad picks the machines, so give --nnodes instead; a fixed list needs a jobspec with a paddle block")
	}
	if job.NP, err = rendezvous.ParseNP(o.nnodes); err != nil {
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
	config.Framework = cmp.Or(o.framework, o.likelyFramework(job))
	if o.runMode != "collective" {
		return fmt.Errorf("--run_mode %q: only collective jobs run without a jobspec; example/paddle has one for parameter servers", o.runMode)
	}
	if o.given("hang-timeout") {
		config.HangTimeout = &o.hangTimeout
	}
	if o.given("join-timeout") {
		config.JoinTimeout = &o.joinTimeout
	}
	if o.given("elastic-timeout") {
		config.Settle = new(strconv.Itoa(o.elasticTimeout) + "s")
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

func (o *Options) likelyFramework(job *Job) string {
	if len(job.Files) > 0 {
		if match := importsFramework.FindSubmatch(job.Files[0].Data); match != nil {
			return string(match[1])
		}
	}
	if slices.ContainsFunc(paddleOnly, o.flags.Changed) {
		return "paddle"
	}
	return "torch"
}

func (o *Options) resources(job *Job, hasDevice func(pool, name string) bool) error {
	workers := 0
	switch n, err := strconv.Atoi(o.nproc); {
	case err == nil && n >= 1 && n <= rendezvous.MaxWorkersPerMember:
		workers, job.Config.NProc = n, &n
	case o.nproc != "auto" && o.nproc != "gpu":
		return fmt.Errorf(`--nproc-per-node %q: want "auto", "gpu" or a number from 1 to %d`, o.nproc, rendezvous.MaxWorkersPerMember)
	}
	if err := o.devices(job, workers, hasDevice); err != nil {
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

func (o *Options) devices(job *Job, workers int, hasDevice func(pool, name string) bool) (err error) {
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
		if job.Devices, err = strconv.Atoi(o.gpus); err != nil || job.Devices < 0 || job.Devices > rendezvous.MaxWorkersPerMember {
			return fmt.Errorf(`--gpus-per-node %q: want "auto" or a number from 0 to %d`, o.gpus, rendezvous.MaxWorkersPerMember)
		}
	case o.nproc == "gpu" || o.given("device") || hasDevice(job.NodePool, job.Device):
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
