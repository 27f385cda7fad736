package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"nomad-driver-elastic/internal/core/framework"
	"nomad-driver-elastic/internal/core/grant"
	"nomad-driver-elastic/internal/core/jobspec"
	"nomad-driver-elastic/internal/core/run"
)

// paddleLauncher runs the real launcher on a script that saves its environment.
type paddleLauncher struct {
	t           *testing.T
	python, dir string
	env         map[string]string
	// imported is env after "import paddle", which workers do for themselves.
	imported map[string]string
}

func newPaddleLauncher(t *testing.T, env map[string]string) *paddleLauncher {
	t.Parallel()
	p := &paddleLauncher{t: t, python: pythonEnv(t, "paddle"), dir: t.TempDir()}
	heavy(t)
	p.env = map[string]string{"PATH": "/usr/bin:/bin", "HOME": p.dir, "LANG": "C.UTF-8", "http_proxy": "http://127.0.0.1:9"}
	maps.Copy(p.env, env)
	// The older launcher ends the job when the trainers do, so each worker waits for the others.
	must(t, os.WriteFile(filepath.Join(p.dir, "save.py"), []byte(`import glob, json, os, sys, time
with open(f"{os.getpid()}.part", "w") as file:
    json.dump(dict(os.environ), file)
os.rename(file.name, f"{os.getpid()}.env")
while len(glob.glob("*.env")) < int(sys.argv[1]):
    time.sleep(0.05)
`), 0o644))
	p.imported = p.run(1, []string{"-c", "import paddle, runpy, sys; sys.argv.pop(0); runpy.run_path('save.py')"})[0]
	return p
}

// run starts one Python for each list of arguments, and returns the environments of their workers.
func (p *paddleLauncher) run(workers int, launchers ...[]string) (envs []map[string]string) {
	p.t.Helper()
	var running sync.WaitGroup
	for _, args := range launchers {
		cmd := exec.CommandContext(p.t.Context(), p.python, append(args, "save.py", strconv.Itoa(workers))...)
		cmd.Dir = p.dir
		for name, value := range p.env {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
		running.Go(func() {
			if output, err := cmd.CombinedOutput(); err != nil {
				p.t.Errorf("%q: %v\n%s", args, err, output)
			}
		})
	}
	running.Wait()
	paths, _ := filepath.Glob(filepath.Join(p.dir, "*.env"))
	if len(paths) != workers {
		p.t.Fatalf("%d of %d workers ran", len(paths), workers)
	}
	for _, path := range paths {
		var env map[string]string
		data, err := os.ReadFile(path)
		must(p.t, cmp.Or(err, json.Unmarshal(data, &env), os.Remove(path)))
		envs = append(envs, env)
	}
	return envs
}

func (p *paddleLauncher) task(role string, workers int) framework.Task {
	return framework.Task{
		Config: jobspec.Config{Framework: "paddle", Role: role}, Env: p.env,
		Workers: workers, Address: "127.0.0.1", LogDir: filepath.Join(p.dir, "log"),
	}
}

// compare holds one member's workers against the launcher's that have the same value of the variable key.
// The variables that differ must be exactly those named, and the manual must explain each.
func (p *paddleLauncher) compare(theirs []map[string]string, key string, task framework.Task, g run.Generation, nodeRank int, deliberate ...string) {
	p.t.Helper()
	manual, err := os.ReadFile(filepath.Join(repo, "docs", "frameworks", "paddle.md"))
	must(p.t, err)
	launches, err := framework.Workers(task, g, nodeRank, "/shared")
	must(p.t, err)
	for _, ours := range launches {
		i := slices.IndexFunc(theirs, func(env map[string]string) bool { return env[key] == ours.Env[key] })
		if i < 0 {
			p.t.Fatalf("no worker of the launcher has %s=%s", key, ours.Env[key])
		}
		names := maps.Clone(theirs[i])
		maps.Copy(names, ours.Env)
		for name := range names {
			want, inTheirs := theirs[i][name]
			got, inOurs := ours.Env[name]
			_, fromImport := p.imported[name]
			if _, fromUser := p.env[name]; strings.HasPrefix(name, "ELASTIC_") || fromImport && !fromUser && !inOurs {
				continue
			}
			if differs := got != want || inOurs != inTheirs; differs != slices.Contains(deliberate, name) {
				p.t.Errorf("%s of %s %d: ours %q (set: %t), the launcher's %q (set: %t); deliberate: %t",
					name, task.Config.Role, ours.Rank, got, inOurs, want, inTheirs, !differs)
			} else if differs && !strings.Contains(string(manual), "`"+name+"`") {
				p.t.Errorf("paddle.md does not mention %s", name)
			}
		}
	}
}

func portsOf(t *testing.T, endpoints string) (ports []int) {
	t.Helper()
	for endpoint := range strings.SplitSeq(endpoints, ",") {
		_, text, _ := strings.Cut(endpoint, ":")
		port, err := strconv.Atoi(text)
		must(t, err)
		ports = append(ports, port)
	}
	return ports
}

func loopbackSeat(role string, ports []int) run.Seat {
	return run.Seat{Role: role, Address: "127.0.0.1", Workers: len(ports), Ports: ports}
}

func paddleLaunch(flags string) []string {
	return strings.Fields("-m paddle.distributed.launch " + flags)
}

// These differ in every mode.
var paddleAlwaysDiffers = []string{
	"POD_NAME", "PYTHONUNBUFFERED", "NVIDIA_VISIBLE_DEVICES", "PADDLE_AUTO_CLUSTER", "PADDLE_BACKUP_ENV_PATH",
}

func TestFrameworkPaddleAgreesWithItsLauncher(t *testing.T) {
	t.Parallel()
	t.Run("members of different sizes", func(t *testing.T) {
		p := newPaddleLauncher(t, nil)
		free, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, cmp.Or(err, free.Close()))
		flags := fmt.Sprintf("--master %s --host 127.0.0.1 --nnodes 2 ", free.Addr())
		theirs := p.run(3, paddleLaunch(flags+"--rank 0 --nproc_per_node 2"), paddleLaunch(flags+"--rank 1 --nproc_per_node 1"))
		ports := portsOf(t, theirs[0]["PADDLE_TRAINER_ENDPOINTS"])
		g := run.Generation{
			LeadPorts: map[string]int{"trainer": portsOf(t, theirs[0]["PADDLE_MASTER"])[0]},
			Seats:     []run.Seat{loopbackSeat("trainer", ports[:2]), loopbackSeat("trainer", ports[2:])},
		}
		for nodeRank, seat := range g.Seats {
			p.compare(theirs, "PADDLE_TRAINER_ID", p.task("trainer", seat.Workers), g, nodeRank,
				append(paddleAlwaysDiffers, "CUDA_VISIBLE_DEVICES")...)
		}
	})

	for _, devices := range []grant.Devices{
		{Vendor: "nvidia", Type: "gpu", VisibleEnv: "CUDA_VISIBLE_DEVICES", IDs: []string{"4", "5", "7"}},
		{Vendor: "kunlun", Type: "xpu", VisibleEnv: "XPU_VISIBLE_DEVICES", IDs: []string{"4", "5", "7"}},
	} {
		t.Run("static on "+devices.Type, func(t *testing.T) {
			p := newPaddleLauncher(t, map[string]string{devices.VisibleEnv: "4,5,7"})
			deliberate := paddleAlwaysDiffers
			if devices.Type != "gpu" {
				deliberate = append(deliberate, "CUDA_VISIBLE_DEVICES")
			}
			for _, workers := range []int{1, 3} {
				theirs := p.run(workers, paddleLaunch(fmt.Sprintf("--ips 127.0.0.3,127.0.0.2 --host 127.0.0.2 --nproc_per_node %d", workers)))
				task := p.task("trainer", workers)
				task.Address, task.Devices = "127.0.0.2", devices
				task.Config.Paddle = &jobspec.Paddle{IPs: []string{"127.0.0.3", "127.0.0.2"}}
				g, nodeRank, err := framework.Static(task)
				must(t, err)
				p.compare(theirs, "PADDLE_TRAINER_ID", task, g, nodeRank, deliberate...)
			}
		})
	}

	t.Run("parameter servers", func(t *testing.T) {
		p := newPaddleLauncher(t, nil)
		theirs := p.run(4, paddleLaunch("--host 127.0.0.1 --server_num 2 --trainer_num 2"))
		g := run.Generation{
			LeadPorts: map[string]int{"pserver": portsOf(t, theirs[0]["PADDLE_GLOO_HTTP_ENDPOINT"])[0]},
			Seats: []run.Seat{
				loopbackSeat("trainer", portsOf(t, theirs[0]["PADDLE_TRAINER_ENDPOINTS"])),
				loopbackSeat("pserver", portsOf(t, theirs[0]["PADDLE_PSERVERS_IP_PORT_LIST"])),
			},
		}
		for nodeRank, seat := range g.Seats {
			p.compare(theirs, "PADDLE_PORT", p.task(seat.Role, 2), g, nodeRank, append(paddleAlwaysDiffers,
				"CUDA_VISIBLE_DEVICES", "PADDLE_DISTRI_BACKEND", "PADDLE_GLOO_FS_PATH", "PADDLE_WITH_GLOO", "PADDLE_NNODES")...)
		}
	})
}

func TestFrameworkPaddleReadsALongEndpointListFromItsFile(t *testing.T) {
	t.Parallel()
	python, dir := pythonEnv(t, "paddle"), t.TempDir()
	heavy(t)
	g := run.Generation{LeadPorts: map[string]int{"trainer": 20000}}
	for range 1500 {
		g.Seats = append(g.Seats, loopbackSeat("trainer", []int{21000, 21001, 21002, 21003, 21004, 21005, 21006, 21007}))
	}
	task := framework.Task{Workers: 8, Config: jobspec.Config{Framework: "paddle", Role: "trainer", Command: python, Args: []string{
		"-c", "import paddle; env = paddle.distributed.ParallelEnv(); print(env.rank, len(env.trainer_endpoints))",
	}}}
	launches, err := framework.Workers(task, g, 1499, dir)
	must(t, err)
	last := launches[7]
	for name, content := range last.Files {
		must(t, os.WriteFile(filepath.Join(dir, name), content, 0o644))
	}
	cmd := exec.CommandContext(t.Context(), last.Argv[0], last.Argv[1:]...)
	cmd.Env = []string{"PATH=/usr/bin:/bin", "HOME=" + dir}
	for name, value := range last.Env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	output, err := cmd.CombinedOutput()
	must(t, cmp.Or(containsAll(string(output), "11999 12000"), err))
}
