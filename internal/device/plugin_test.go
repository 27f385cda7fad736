package device

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/go-hclog"
	"github.com/zclconf/go-cty/cty/json"
	"github.com/zclconf/go-cty/cty/msgpack"

	"nomad-driver-elastic/internal/core/grant"
	"nomad-driver-elastic/internal/host/devices"
	"nomad-driver-elastic/internal/nomadplugin"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, want %q", err, part)
		}
	}
}

func pack(t testing.TB, config string) []byte {
	t.Helper()
	value, err := json.Unmarshal([]byte(config), Schema.Type())
	must(t, err)
	packed, err := msgpack.Marshal(value, Schema.Type())
	must(t, err)
	return packed
}

// rig is a plugin on a folder whose device nodes are links to harmless ones, which needs no root.
type rig struct {
	*Plugin
	t    *testing.T
	dir  string
	gpus *fixedSource
}

type fixedSource struct {
	devices []Device
	err     error
}

func (s *fixedSource) Discover() ([]Device, error) { return s.devices, s.err }
func (*fixedSource) Stats(Device) []Stat           { return []Stat{MemoryStat(1<<20, 4<<20)} }

// newRig takes pairs of a name and the node in /dev that it stands for.
func newRig(t *testing.T, links ...string) rig {
	r := rig{t: t, dir: t.TempDir(), gpus: &fixedSource{}}
	r.Plugin = NewPlugin(hclog.NewNullLogger(), func(Config) Source { return r.gpus }, devices.Inventory(filepath.Join(t.TempDir(), "inventory")))
	for link := range slices.Chunk(links, 2) {
		r.link(link[0], link[1])
	}
	return r
}

func (r rig) link(name, node string) { must(r.t, os.Symlink("/dev/"+node, filepath.Join(r.dir, name))) }

func (r rig) write(name, text string) {
	must(r.t, os.WriteFile(filepath.Join(r.dir, name), []byte(strings.ReplaceAll(text, "DIR", r.dir)), 0o644))
}

// configure takes the inside of a JSON object, in which DIR is the folder.
func (r rig) configure(fields string) error {
	config := strings.ReplaceAll(`{"fingerprint_period": "100ms", "cdi_dirs": ["DIR"], `+fields+`}`, "DIR", r.dir)
	return r.Configure(nomadplugin.Config{Block: pack(r.t, config)})
}

// expect refreshes the devices, and compares them as "group id", with a "!" if unhealthy.
func (r rig) expect(want ...string) (refreshErr error) {
	r.t.Helper()
	refreshErr = r.catalog.refresh()
	if diff := cmp.Diff(want, listed(fingerprint(r.catalog.list()))); diff != "" {
		r.t.Fatal(diff)
	}
	return refreshErr
}

func listed(groups []nomadplugin.DeviceGroup) (lines []string) {
	for _, group := range groups {
		for _, d := range group.Devices {
			line := fmt.Sprintf("%s/%s %s", group.Name.Vendor, group.Name.Type, d.ID)
			if d.Problem != "" {
				line += "!"
			}
			lines = append(lines, line)
		}
	}
	return lines
}

func (r rig) reserve(ids ...string) (nomadplugin.Reservation, grant.Devices) {
	r.t.Helper()
	reservation, err := r.Reserve(ids)
	must(r.t, err)
	granted, err := grant.Parse(reservation.Env)
	must(r.t, err)
	return reservation, granted
}

const ascend = `"device": [{"vendor": "huawei", "type": "npu", "paths": ["DIR/davinci*"], "shared": ["DIR/davinci_manager"],
	"mounts": ["DIR"], "visible_env": "VISIBLE", "memory": "64 GiB"}]`

func ascendRig(t *testing.T) rig {
	r := newRig(t, "davinci10", "zero", "davinci2", "full", "davinci_manager", "null")
	must(t, r.configure(ascend))
	must(t, r.expect("huawei/npu davinci2", "huawei/npu davinci10"))
	return r
}

func TestReserve(t *testing.T) {
	r := ascendRig(t)
	reservation, granted := r.reserve("davinci10", "davinci2")
	if diff := cmp.Diff(grant.Devices{Vendor: "huawei", Type: "npu", IDs: []string{"2", "10"}, VisibleEnv: "VISIBLE"}, granted); diff != "" {
		t.Error(diff)
	}
	if reservation.Env["VISIBLE"] != "2,10" || len(reservation.Nodes) != 3 || len(reservation.Mounts) != 1 {
		t.Errorf("want the variable, two nodes, and the shared node and the mount once: %v", reservation)
	}

	must(t, os.Remove(filepath.Join(r.dir, "davinci2")))
	_, err := r.Reserve([]string{"x", "davinci2", "y"})
	wantError(t, err, `"x" is unknown`, `"y" is unknown`, `"davinci2" is unhealthy`)
}

func TestRenumber(t *testing.T) {
	r := newRig(t, "renderD128", "zero", "renderD129", "full")
	must(t, r.configure(`"device": [{"vendor": "amd", "type": "gpu", "paths": ["DIR/render*"], "visible_env": "V", "renumber": true}]`))
	must(t, r.catalog.refresh())
	if reservation, granted := r.reserve("renderD129"); reservation.Env["V"] != "0" || granted.Env(0)["V"] != "0" {
		t.Error(reservation)
	}
}

func TestHealthOfNodes(t *testing.T) {
	r := ascendRig(t)
	must(t, os.Remove(filepath.Join(r.dir, "davinci_manager")))
	must(t, r.expect("huawei/npu davinci2!", "huawei/npu davinci10!"))
	r.link("davinci_manager", "null")
	r.write("davinci3", "a plain file")
	must(t, r.expect("huawei/npu davinci2", "huawei/npu davinci3!", "huawei/npu davinci10"))
	r.link("davinci11", "zero")
	wantError(t, r.expect("huawei/npu davinci2", "huawei/npu davinci3!", "huawei/npu davinci10!"), "davinci10", "davinci11", "one device")
}

func TestFingerprintSendsChangesAndPublishesTheInventory(t *testing.T) {
	r := ascendRig(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	sent := make(chan []nomadplugin.DeviceGroup, 100)
	send := func(groups []nomadplugin.DeviceGroup) error { sent <- groups; return nil }
	done := make(chan error)
	go func() { done <- r.Fingerprint(ctx, send) }()
	next := func(want ...string) []nomadplugin.DeviceGroup {
		t.Helper()
		select {
		case f := <-sent:
			nodes, err := r.inventory.Read()
			if !slices.Equal(listed(f), want) || len(nodes) != 2 {
				t.Fatalf("got %q and the inventory %v, %v; want %q", listed(f), nodes, err, want)
			}
			return f
		case <-time.After(time.Minute):
			t.Fatalf("no fingerprint with %q", want)
			return nil
		}
	}
	if memory := next("huawei/npu davinci2", "huawei/npu davinci10")[0].Attributes["memory"]; memory != nomadplugin.Int(64<<10, "MiB") {
		t.Errorf("memory is %v", memory)
	}
	must(t, os.Remove(filepath.Join(r.dir, "davinci2")))
	next("huawei/npu davinci2!", "huawei/npu davinci10")
	r.link("davinci2", "full")
	next("huawei/npu davinci2", "huawei/npu davinci10")
	cancel()
	must(t, errors.Join(<-done, r.Close()))
	if nodes, _ := r.inventory.Read(); len(nodes) > 0 {
		t.Errorf("%v are still listed", nodes)
	}
}

func TestSourcesDoNotOfferOneDeviceTwice(t *testing.T) {
	r := ascendRig(t)
	gpu := func(id, node string) Device {
		return Device{Group: Group{"nvidia", "gpu", "test"}, ID: id, Own: []Path{HostPath("/dev/" + node)}}
	}
	*r.gpus = fixedSource{[]Device{gpu("GPU-a", "zero"), gpu("MIG-b", "random"), gpu("MIG-c", "random")}, errors.New("GPU 3 is lost")}
	wantError(t, r.expect("huawei/npu davinci2", "huawei/npu davinci10", "nvidia/gpu MIG-b", "nvidia/gpu MIG-c"), "GPU 3 is lost")
	if summary := measure(r.catalog)[1].Devices["MIG-b"].Summary; summary.OutOf != 4 {
		t.Errorf("the summary is %v", summary)
	}
}

func TestBadConfig(t *testing.T) {
	block := func(fields string) string { return `{"vendor": "v", "type": "npu", ` + fields + `}` }
	blocks := func(all ...string) string { return `"device": [` + strings.Join(all, ",") + `]` }
	r := newRig(t, "zero", "full")
	for config, want := range map[string]string{
		blocks(block(`"paths": ["/dev/x[0-"]`)):                                 `device block 1 (v/npu/generic): paths holds "/dev/x[0-"`,
		blocks(block(`"paths": ["/x"], "shared": ["/a*/["]`)):                   `shared holds "/a*/["`,
		blocks(block(`"paths": ["dev/x"]`)):                                     "want an absolute path",
		blocks(block(`"paths": []`)):                                            "paths = []",
		blocks(block(`"paths": ["/x"], "memory": "lots"`)):                      `memory = "lots"`,
		blocks(block(`"paths": ["/x"], "visible_env": "A=B"`)):                  `visible_env = "A=B"`,
		blocks(`{"vendor": "a/b", "type": "npu", "paths": ["/x"]}`):             `vendor = "a/b"`,
		blocks(block(`"paths": ["/dev/full"]`), block(`"paths": ["DIR/zero"]`)): "claims /dev/full and device block 2",
		blocks(block(`"paths": ["/dev/zero", "DIR/zero"]`)):                     "which have one name",
		`"xid_cooldown": "-1s"`:                                                 `xid_cooldown = "-1s"`,
		`"ignore_xids": [-1]`:                                                   "ignore_xids = -1",
	} {
		wantError(t, r.configure(config), want)
	}
}

func TestCDI(t *testing.T) {
	r := newRig(t, "gpu0", "zero", "gpu1", "full", "ctl", "null")
	r.write("nvidia.yaml", `
cdiVersion: 0.5.0
kind: nvidia.com/gpu
containerEdits:
  env: [NVIDIA_VISIBLE_DEVICES=void]
  deviceNodes: [{path: /dev/nvidiactl, hostPath: DIR/ctl}]
  mounts: [{hostPath: DIR, containerPath: /lib/x, options: [ro]}, {hostPath: tmpfs, containerPath: /y, type: tmpfs}]
devices:
  - {name: "0", containerEdits: {deviceNodes: [{path: DIR/gpu0}]}}
  - {name: "1", containerEdits: {deviceNodes: [{path: DIR/gpu1}]}}
  - {name: GPU-b, containerEdits: {deviceNodes: [{path: DIR/gpu0}]}}
  - {name: GPU-a, containerEdits: {deviceNodes: [{path: DIR/gpu1}]}}
  - {name: both, containerEdits: {deviceNodes: [{path: DIR/gpu0}, {path: DIR/gpu1}]}}
`)
	must(t, r.configure(`"nvidia": true`))
	must(t, r.expect())

	must(t, r.configure(`"nvidia": false`))
	r.write("broken.json", "{")
	wantError(t, r.expect("nvidia/gpu nvidia.com/gpu=GPU-b", "nvidia/gpu nvidia.com/gpu=GPU-a"), "broken.json")
	reservation, granted := r.reserve("nvidia.com/gpu=GPU-a", "nvidia.com/gpu=GPU-b")
	if got := granted.Env(0)[grant.CUDAVisibleEnv]; got != "GPU-b,GPU-a" {
		t.Errorf("the visible list is %q", got)
	}
	if mounts := reservation.Mounts; len(mounts) != 1 || !mounts[0].ReadOnly || reservation.Nodes[1].TaskPath != "/dev/nvidiactl" {
		t.Error(reservation)
	}
}

func TestWhatTheKernelKnows(t *testing.T) {
	sys := t.TempDir()
	card := filepath.Join(sys, "devices/pci0000:00/0000:00:01.0/0000:c1:00.0")
	must(t, errors.Join(os.MkdirAll(card+"/driver/module", 0o755), os.MkdirAll(sys+"/dev/char/1:7", 0o755), os.Symlink(card, sys+"/dev/char/1:7/device")))
	for name, text := range map[string]string{
		"driver/module/version": "6.8.5", "mem_info_vram_total": "8388608", "mem_info_vram_used": "2097152", "gpu_busy_percent": "93",
	} {
		must(t, os.WriteFile(filepath.Join(card, name), []byte(text+"\n"), 0o644))
	}
	open, err := os.Open("/dev/full")
	must(t, err)
	defer open.Close()

	host, d := &kernel{sysDir: sys}, Device{Own: []Path{HostPath("/dev/full")}}
	if host.complete(&d); d.PCIBusID != "0000:c1:00.0" || d.DriverVersion != "6.8.5" || d.MemoryMiB != 8 {
		t.Errorf("%+v", d)
	}
	stats := host.Stats(d)
	if len(stats) != 3 || stats[0] != MemoryStat(2<<20, 8<<20) || stats[1].Value != 93 || stats[2].Value < 1 {
		t.Errorf("%+v", stats)
	}
}

func FuzzBlock(f *testing.F) {
	f.Add("/dev/davinci[0-9]*", "64 GiB")
	f.Add("/a*/[", "1MiB")
	f.Fuzz(func(t *testing.T, pattern, memory string) {
		block := Block{Vendor: "v", Type: "t", Paths: []string{pattern}, Memory: memory}
		if block.check() != nil {
			return
		}
		if _, err := filepath.Match(pattern, ""); err != nil || block.memoryMiB < 0 {
			t.Fatalf("accepted %+v: %v", block, err)
		}
	})
}
