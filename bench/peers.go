package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"nomad-driver-elastic/internal/agent/worker/output"
	"nomad-driver-elastic/internal/dev/devcluster"
)

// peer is another project's launcher: one command for each member.
type peer struct {
	*trial
	machine *devcluster.Machine
	command func(member int) []string
	extra   map[string]string
	members []*devcluster.Daemon
	// killed is the member that is meant to stay away, or -1.
	killed  int
	started time.Time
}

func newPeer(t *trial) (*peer, error) {
	machine, err := devcluster.NewMachine(devcluster.Isolation{})
	return &peer{trial: t, machine: machine, killed: -1, extra: map[string]string{}}, err
}

// freePort returns a loopback port that nothing listens on.
func freePort() (int, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return 0, err
	}
	return listener.Addr().(*net.TCPAddr).Port, listener.Close()
}

func listening(port int) bool {
	conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", port))
	return err == nil && conn.Close() == nil
}

func openTorchrun(tuned bool) func(*trial) (launcher, error) {
	return func(t *trial) (launcher, error) {
		port, err := freePort()
		if err != nil {
			return nil, err
		}
		p, err := newPeer(t)
		if err != nil {
			return nil, err
		}
		if !tuned {
			t.timeout *= 2
		}
		p.command = func(member int) []string {
			// On one machine, every member would take itself for the host of the store.
			conf := fmt.Sprintf("--rdzv-conf=is_host=%t", member == 0)
			argv := []string{
				t.python(t.environment), "-m", "torch.distributed.run", fmt.Sprintf("--nnodes=%d:%d", fullSize-1, fullSize),
				"--max-restarts=100", "--rdzv-backend=c10d", fmt.Sprint("--rdzv-endpoint=127.0.0.1:", port), "--rdzv-id=" + t.id,
				"--local-addr=127.0.0.1",
			}
			if tuned {
				// These take whole seconds, and none can be 0. With fewer attempts, live members are taken for dead.
				conf += ",last_call_timeout=1,keep_alive_interval=1,keep_alive_max_attempt=3"
				argv = append(argv, "--monitor-interval=0.01")
			}
			return append(append(argv, conf), t.args...)
		}
		// Otherwise the store outlives a restart, and gloo dials the addresses of the dead workers.
		p.extra["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"
		return p, nil
	}
}

func openPaddleLaunch(t *trial) (launcher, error) {
	p, err := newPeer(t)
	if err != nil {
		return nil, err
	}
	port, err := p.startEtcd()
	if err != nil {
		return nil, errors.Join(err, p.close())
	}
	p.command = func(member int) []string {
		return []string{
			t.python("paddle"), "-m", "paddle.distributed.launch", fmt.Sprintf("--nnodes=%d:%d", fullSize-1, fullSize),
			fmt.Sprint("--master=etcd://127.0.0.1:", port), "--job_id=" + t.id, "--host=127.0.0.1", "--nproc_per_node=1",
			"--elastic_level=1", "--max_restart=100", "--enable_gpu_log=false", "--log_dir=" + filepath.Join(t.dir, fmt.Sprint("log.", member)),
			// A failure deletes all heartbeats, which take up to 5 s to come back. Any less, and the job gives up.
			"--elastic_timeout=6",
			t.args[0],
		}
	}
	return p, nil
}

func (p *peer) startEtcd() (int, error) {
	program, err := exec.LookPath(p.etcd)
	if err != nil {
		return 0, fmt.Errorf("install etcd, or name it with -etcd: %w", err)
	}
	clientPort, err := freePort()
	if err != nil {
		return 0, err
	}
	peerPort, err := freePort()
	if err != nil {
		return 0, err
	}
	clients, peers := fmt.Sprint("http://127.0.0.1:", clientPort), fmt.Sprint("http://127.0.0.1:", peerPort)
	if _, err := p.machine.Start(devcluster.Command{Log: filepath.Join(p.dir, "etcd.log"), Argv: []string{
		program, "--data-dir", filepath.Join(p.dir, "etcd"), "--listen-client-urls", clients, "--advertise-client-urls", clients,
		"--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers, "--initial-cluster", "default=" + peers,
	}}); err != nil {
		return 0, err
	}
	if err := until(p.ctx, time.Minute, "etcd", func() bool { return listening(clientPort) }); err != nil {
		return 0, err
	}
	return clientPort, pause(p.ctx, 2*time.Second) // its election
}

func (p *peer) start(members int) error {
	p.started = time.Now()
	for range members {
		if err := p.addMember(); err != nil {
			return err
		}
	}
	return nil
}

func (p *peer) began() (time.Time, error) { return p.started, nil }

func (p *peer) ready() bool { return true }

// victim is never on the first member, which holds torchrun's store and cannot be lost.
func (p *peer) victim(w *world) int {
	for _, pid := range w.pids {
		if parentOf(pid) == p.members[len(p.members)-1].Pid {
			return pid
		}
	}
	return w.pids[w.size-1]
}

func (p *peer) addMember() error {
	p.members = append(p.members, nil)
	return p.launch(len(p.members) - 1)
}

func (p *peer) launch(member int) error {
	env := append(output.Environ(p.env()), output.Environ(p.extra)...)
	daemon, err := p.machine.Start(devcluster.Command{
		Argv: p.command(member),
		Env:  append(env, "PATH="+os.Getenv("PATH"), "HOME="+p.dir, "TMPDIR="+p.dir),
		Log:  filepath.Join(p.dir, fmt.Sprintf("member.%d.log", member)),
	})
	if err == nil {
		p.members[member] = daemon
	}
	return err
}

func (p *peer) killMember(workerPid int) error {
	agent := parentOf(workerPid)
	p.killed = slices.IndexFunc(p.members, func(member *devcluster.Daemon) bool { return member.Pid == agent })
	return p.trial.killMember(workerPid)
}

// tend restarts at once a launcher that gave up, as a scheduler would. Paddle's often does when
// two workers fail together.
func (p *peer) tend() {
	for i, member := range p.members {
		if i != p.killed && !member.Running() {
			progress("  restarting member %d, whose launcher has exited", i)
			_ = p.launch(i) // tried again on the next call
		}
	}
}

func (p *peer) close() error { return p.machine.Close() }
