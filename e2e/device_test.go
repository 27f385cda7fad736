package e2e

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"nomad-driver-elastic/internal/dev/devcluster"
	"nomad-driver-elastic/internal/dev/toolchain"
)

// npuMinors makes the test's NPUs out of zero, full, random and urandom, which are harmless to open.
var npuMinors = map[string]uint32{"1": 5, "2": 7, "3": 8, "10": 9}

func makeDeviceNode(t *testing.T, path string, minor uint32) {
	t.Helper()
	const memoryDevices = 1
	must(t, unix.Mknod(path, unix.S_IFCHR, int(unix.Mkdev(memoryDevices, minor))))
	must(t, os.Chmod(path, 0o666))
}

// wantDevices is a task's resources block. More goes inside the device block.
func wantDevices(name string, count int, more string) string {
	return fmt.Sprintf("resources {\ndevice %q {\ncount = %d\n%s\n}\n}", name, count, more)
}

// reportVariables is a worker that writes its local rank and some variables as one line of "seen".
func reportVariables(names ...string) string {
	line := "$ELASTIC_LOCAL_RANK"
	for _, name := range names {
		line += " [${" + name + "-unset}]"
	}
	return `echo "` + line + `" >> "$SHARED/seen"`
}

// expectSeen waits for the job's one allocation to succeed with exactly these lines.
func (j *job) expectSeen(want ...string) {
	j.t.Helper()
	j.waitComplete(1)
	if got := slices.Sorted(slices.Values(j.lines("seen"))); !slices.Equal(got, want) {
		j.t.Fatalf("the workers saw %q, want %q", got, want)
	}
}

// waitUnplaced waits until Nomad has found no room for the job, and checks that it placed nothing.
func (j *job) waitUnplaced() {
	j.t.Helper()
	eventually(j.t, "a blocked evaluation", func() error { return containsAll(j.c.cli("nomad", "job", "status", j.ID), "Placement Failure") })
	if allocs := j.allocs(); len(allocs) > 0 {
		j.t.Fatalf("%s was placed", allocs[0].Name)
	}
}

// waitDevices waits until the first client has so many devices, of which exactly the named ones are unhealthy.
func (c *cluster) waitDevices(count int, unhealthy ...string) {
	c.t.Helper()
	eventually(c.t, "the device fingerprint", func() error {
		node, _, err := c.Nomad.Nodes().Info(c.Clients[0].NodeID, nil)
		if err != nil {
			return err
		}
		var all, sick []string
		for _, group := range node.NodeResources.Devices {
			for _, instance := range group.Instances {
				all = append(all, instance.ID)
				if !instance.Healthy {
					sick = append(sick, instance.ID)
				}
			}
		}
		if len(all) != count || !slices.Equal(sick, unhealthy) {
			return fmt.Errorf("it has %q, and %q are unhealthy", all, sick)
		}
		return nil
	})
}

const cdiSpec = `
cdiVersion: 0.5.0
kind: example.com/tpu
containerEdits:
  env: [TPU_RUNTIME=found]
  mounts:
    - {hostPath: DIR/firmware, containerPath: DIR/mounted, options: [ro, bind]}
devices:
  - name: "0"
    containerEdits: {env: [TPU_VISIBLE_DEVICES=0], deviceNodes: [{path: DIR/tpu0}]}
  - name: "1"
    containerEdits: {env: [TPU_VISIBLE_DEVICES=1], deviceNodes: [{path: DIR/tpu1}]}
  - name: all
    containerEdits: {deviceNodes: [{path: DIR/tpu0}, {path: DIR/tpu1}]}
`

// The subtests take turns with one client's devices.
func TestDevices(t *testing.T) {
	t.Parallel()
	needRoot(t)
	dev := openDir(t)
	for number, minor := range npuMinors {
		makeDeviceNode(t, filepath.Join(dev, "davinci"+number), minor)
	}
	makeDeviceNode(t, filepath.Join(dev, "davinci_manager"), 3)
	// No driver has these minors.
	makeDeviceNode(t, filepath.Join(dev, "tpu0"), 200)
	makeDeviceNode(t, filepath.Join(dev, "tpu1"), 201)
	for name, content := range map[string]string{"tpu.yaml": strings.ReplaceAll(cdiSpec, "DIR", dev), "firmware": "v7", "mounted": ""} {
		must(t, os.WriteFile(filepath.Join(dev, name), []byte(content), 0o644))
	}
	c := privateCluster(t, devcluster.Options{Root: true, Client: devcluster.ClientOptions{Config: collectStats, Device: strings.ReplaceAll(`
		nvidia             = false
		cdi_dirs           = ["DIR"]
		fingerprint_period = "200ms"
		device {
			vendor         = "huawei"
			type           = "npu"
			model          = "910b"
			paths          = ["DIR/davinci[0-9]*"]
			shared         = ["DIR/davinci_manager"]
			visible_env    = "ASCEND_RT_VISIBLE_DEVICES"
			memory         = "64 GiB"
			driver_version = "24.1.0"
		}`, "DIR", dev)}})
	c.waitDevices(6)
	// probe leaves in $opened the numbers of the NPUs that a worker can open.
	probe := fmt.Sprintf(`opened=; for n in 1 2 3 10; do (: < %s/davinci$n) 2>/dev/null && opened="$opened,$n"; done; opened=${opened#,}; `, dev)

	t.Run("two jobs get two devices each and cannot open the others", func(t *testing.T) {
		c := c.in(t)
		worker := spec{
			Task: wantDevices("huawei/npu", 2, ""),
			Script: probe + fmt.Sprintf(`: < %s/davinci_manager; exec 3< %[1]s/davinci${opened%%,*}
				echo "$ASCEND_RT_VISIBLE_DEVICES $opened" >> "$SHARED/seen"; `, dev) + untilDone,
		}
		jobs := []*job{c.run(worker), c.run(worker)}
		var handedOut []string
		for _, j := range jobs {
			lines := j.waitLines("seen", 2)
			visible, opened, _ := strings.Cut(lines[0], " ")
			if lines[1] != lines[0] || opened != visible || strings.Count(visible, ",") != 1 {
				t.Fatalf("each line is a worker's visible list and what it could open: %q", lines)
			}
			handedOut = append(handedOut, strings.Split(visible, ",")...)
		}
		if slices.Sort(handedOut); !slices.Equal(handedOut, slices.Sorted(maps.Keys(npuMinors))) {
			t.Fatalf("the jobs got %q", handedOut)
		}
		for _, args := range [][]string{{"node", "status", "-stats", c.Clients[0].NodeID}, {"alloc", "status", "-stats", jobs[0].allocs()[0].ID}} {
			eventually(t, "device stats in nomad "+args[0]+" status", func() error {
				text := strings.Join(strings.Fields(c.cli("nomad", args...)), " ")
				return containsAll(text, "Device Stats", "huawei/npu/910b[davinci", "Health = healthy", "Opened by =", " processes")
			})
		}
		for _, j := range jobs {
			j.finish()
			j.waitComplete(1)
			if lines := j.lines("seen"); len(lines) != 2 {
				t.Fatalf("want two workers: %q", lines)
			}
		}
	})

	t.Run("a task without devices opens none and sees no GPU", func(t *testing.T) {
		c.in(t).run(spec{
			Env:    map[string]string{"CUDA_VISIBLE_DEVICES": "0", "NVIDIA_VISIBLE_DEVICES": "GPU-aa,GPU-bb"},
			Script: probe + reportVariables("opened", "CUDA_VISIBLE_DEVICES"),
		}).expectSeen("0 [] []")
	})

	t.Run("a removed node is not handed out until it is back", func(t *testing.T) {
		c := c.in(t)
		must(t, os.Remove(filepath.Join(dev, "davinci2")))
		c.waitDevices(6, "davinci2")
		eventually(t, "the fault in nomad node status", func() error {
			return containsAll(c.cli("nomad", "node", "status", c.Clients[0].NodeID), "unhealthy: the device is no longer found")
		})
		report := reportVariables("ASCEND_RT_VISIBLE_DEVICES")
		c.run(spec{Task: wantDevices("huawei/npu", 3, ""), Config: "nproc = 1", Script: report}).expectSeen("0 [1,3,10]")
		all := c.run(spec{Task: wantDevices("huawei/npu", 4, ""), Config: "nproc = 1", Script: report})
		all.waitUnplaced()
		makeDeviceNode(t, filepath.Join(dev, "davinci2"), npuMinors["2"])
		c.waitDevices(6)
		// Nomad does not look again by itself at a job for which no node had enough healthy devices.
		c.cli("nomad", "job", "eval", "-detach", all.ID)
		all.expectSeen("0 [1,2,3,10]")
	})

	t.Run("constraints see the attributes", func(t *testing.T) {
		c := c.in(t)
		constraint := func(attribute, operator, value string) string {
			return fmt.Sprintf("constraint {\nattribute = \"${device.attr.%s}\"\noperator = %q\nvalue = %q\n}\n", attribute, operator, value)
		}
		c.run(spec{Task: wantDevices("npu", 1, constraint("memory", ">=", "80 GiB"))}).waitUnplaced()
		c.run(spec{
			Task:   wantDevices("npu", 1, constraint("memory", ">=", "40 GiB")+constraint("driver_version", "version", ">= 24")),
			Script: reportVariables(),
		}).expectSeen("0")
	})

	t.Run("Paddle selects a custom device", func(t *testing.T) {
		c.in(t).run(spec{
			Framework: "paddle", Task: wantDevices("huawei/npu/910b", 4, ""),
			Script: reportVariables("FLAGS_selected_npus", "PADDLE_DISTRI_BACKEND", "PADDLE_XCCL_BACKEND", "ASCEND_RT_VISIBLE_DEVICES"),
		}).expectSeen("0 [0] [xccl] [npu] [1,2,3,10]", "1 [1] [xccl] [npu] [1,2,3,10]", "2 [2] [xccl] [npu] [1,2,3,10]", "3 [3] [xccl] [npu] [1,2,3,10]")
	})

	t.Run("more workers than devices must be asked for", func(t *testing.T) {
		c := c.in(t)
		crowded := spec{Framework: "paddle", Task: wantDevices("npu", 2, ""), Config: "nproc = 3", Script: reportVariables("FLAGS_selected_npus")}
		refused := c.run(crowded)
		crowded.Config += "\nshare_devices = true"
		c.run(crowded).expectSeen("0 [0]", "1 [1]", "2 [0]")
		refused.waitFailed(1)
		refused.waitEvent("nproc = 3", "only 2 huawei/npu", "share_devices")
	})

	t.Run("a CDI spec gives devices, variables and mounts", func(t *testing.T) {
		c.in(t).run(spec{
			Task:   wantDevices("example/tpu", 2, ""),
			Script: "firmware=$(cat " + dev + "/mounted); " + reportVariables("TPU_VISIBLE_DEVICES", "TPU_RUNTIME", "firmware"),
		}).expectSeen("0 [0,1] [found] [v7]", "1 [0,1] [found] [v7]")
	})
}

// withHashiCorpsPlugin returns the programs, with a stand-in for nomad-device-nvidia as the device plugin.
func withHashiCorpsPlugin(t *testing.T) toolchain.Tools {
	standIn := tools
	standIn.Plugins = openDir(t)
	must(t, devcluster.InstallProgram(filepath.Join(tools.Plugins, toolchain.DriverPlugin), standIn.Plugins))
	build := exec.Command("go", "build", "-trimpath", "-o", filepath.Join(standIn.Plugins, toolchain.DevicePlugin), "./testdata/uuid-only-plugin")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	mustSucceed(t, build)
	return standIn
}

func TestDevicesFromHashiCorpsPlugin(t *testing.T) {
	t.Parallel()
	c := privateCluster(t, devcluster.Options{Tools: withHashiCorpsPlugin(t)})
	c.waitDevices(4)

	// Nomad picks the order.
	sorted := `cuda=$(echo "$CUDA_VISIBLE_DEVICES" | tr , '\n' | sort | paste -sd,); `
	whole := c.run(spec{Task: wantDevices("nvidia/gpu/whole", 2, ""), Script: sorted + reportVariables("cuda")})
	sliced := c.run(spec{Task: wantDevices("nvidia/gpu/slice", 2, ""), Script: `echo "$CUDA_VISIBLE_DEVICES" >> "$SHARED/seen"`})
	whole.expectSeen("0 [GPU-aa,GPU-bb]", "1 [GPU-aa,GPU-bb]")
	sliced.expectSeen("MIG-cc", "MIG-dd")
}

func TestDeviceBlocksThatClashStopTheClient(t *testing.T) {
	t.Parallel()
	block := "device {\nvendor = %q\ntype = \"npu\"\npaths = [%q]\n}\n"
	c, err := devcluster.Start(t.Context(), devcluster.Options{Tools: tools, Client: devcluster.ClientOptions{
		Device: fmt.Sprintf(block+block, "one", "/dev/zero", "two", "/dev/zer?"),
	}})
	if err == nil {
		must(t, c.Close())
		t.Fatal("the client started")
	}
	must(t, containsAll(err.Error(), "device block 1 (one/npu/generic) claims /dev/zero", "device block 2 (two/npu/generic)"))
}

// mustSucceed runs a command and returns its output.
func mustSucceed(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, output)
	}
	return string(output)
}
