package nvidia

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/NVIDIA/go-nvml/pkg/nvml/mock"
	"github.com/NVIDIA/go-nvml/pkg/nvml/mock/gpus"
	"github.com/NVIDIA/go-nvml/pkg/nvml/mock/server"

	"nomad-driver-elastic/internal/device"
	"nomad-driver-elastic/internal/nomadplugin"
)

const cooldown = time.Minute

// machine has two of go-nvml's mock A100s, and the calls that its mock leaves open.
type machine struct {
	*Source
	t      *testing.T
	server *server.Server
	gpus   []*server.Device
	clock  time.Time
	events []nvml.EventData
	// eccErrors is the first GPU's count.
	eccErrors uint64
	// recovery is the first GPU's recovery action, or nil under a driver that has none.
	recovery *nvml.DeviceGpuRecoveryAction
}

func newMachine(t *testing.T) *machine {
	m := &machine{t: t, server: server.NewServerWithGPUs("550.54.15", "12.550", 12040, gpus.Multiple(2, gpus.A100_SXM4_40GB)...)}
	config := device.Config{XidCooldown: cooldown, IgnoreXids: []uint64{120}}
	m.Source = newSource(m.server, config, t.TempDir(), func() time.Time { return m.clock })
	m.modprobe = func(args ...string) error {
		if slices.Equal(args, []string{"-u", "-c", "0"}) {
			m.write("dev/nvidia-uvm", "")
		}
		return nil
	}
	subscribed := map[nvml.Device]uint64{}
	m.server.EventSetCreateFunc = func() (nvml.EventSet, nvml.Return) {
		return &mock.EventSet{
			FreeFunc: func() nvml.Return { clear(subscribed); return nvml.SUCCESS },
			WaitFunc: func(uint32) (event nvml.EventData, _ nvml.Return) {
				for len(m.events) > 0 {
					if event, m.events = m.events[0], m.events[1:]; subscribed[event.Device]&event.EventType != 0 {
						return event, nvml.SUCCESS
					}
				}
				return event, nvml.ERROR_TIMEOUT
			},
		}, nvml.SUCCESS
	}
	for i, handle := range m.server.Devices {
		gpu := handle.(*server.Device)
		m.gpus = append(m.gpus, gpu)
		gpu.GetPciInfoFunc = func() (nvml.PciInfo, nvml.Return) { return nvml.PciInfo{Bus: 0xb0 + uint32(i)}, nvml.SUCCESS }
		gpu.GetSupportedEventTypesFunc = func() (uint64, nvml.Return) { return nvml.EventTypeAll, nvml.SUCCESS }
		gpu.RegisterEventsFunc = func(kinds uint64, _ nvml.EventSet) nvml.Return { subscribed[gpu] = kinds; return nvml.SUCCESS }
		gpu.GetRemappedRowsFunc = func() (int, int, bool, bool, nvml.Return) { return 0, 0, false, false, nvml.SUCCESS }
		gpu.GetFieldValuesFunc = func(fields []nvml.FieldValue) nvml.Return {
			if i > 0 || m.recovery == nil || fields[0].FieldId != nvml.FI_DEV_GET_GPU_RECOVERY_ACTION {
				fields[0].NvmlReturn = uint32(nvml.ERROR_NOT_SUPPORTED)
			} else {
				binary.NativeEndian.PutUint32(fields[0].Value[:], uint32(*m.recovery))
			}
			return nvml.SUCCESS
		}
		gpu.GetTotalEccErrorsFunc = func(nvml.MemoryErrorType, nvml.EccCounterType) (uint64, nvml.Return) {
			if i > 0 {
				return 0, nvml.ERROR_NOT_SUPPORTED
			}
			return m.eccErrors, nvml.SUCCESS
		}
	}
	return m
}

func (m *machine) write(name, text string) {
	path := filepath.Join(m.root, name)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
		m.t.Fatal(err)
	}
}

// partition cuts the second GPU into the instances 1 and 2, with an unused index between them.
func (m *machine) partition() {
	gpu := m.gpus[1]
	gpu.MigMode = nvml.DEVICE_MIG_ENABLE
	gpu.GetMaxMigDeviceCountFunc = func() (int, nvml.Return) { return 7, nvml.SUCCESS }
	gpu.GetMigDeviceHandleByIndexFunc = func(index int) (nvml.Device, nvml.Return) {
		instance, used := map[int]int{0: 1, 2: 2}[index]
		if !used {
			return nil, nvml.ERROR_NOT_FOUND
		}
		return &mock.Device{
			GetUUIDFunc:              func() (string, nvml.Return) { return fmt.Sprint("MIG-", instance), nvml.SUCCESS },
			GetNameFunc:              func() (string, nvml.Return) { return "A100 MIG 1g.5gb", nvml.SUCCESS },
			GetGpuInstanceIdFunc:     func() (int, nvml.Return) { return instance, nvml.SUCCESS },
			GetComputeInstanceIdFunc: func() (int, nvml.Return) { return 0, nvml.SUCCESS },
			GetAttributesFunc: func() (nvml.DeviceAttributes, nvml.Return) {
				return nvml.DeviceAttributes{MemorySizeMB: 4864}, nvml.SUCCESS
			},
			GetMemoryInfoFunc: func() (nvml.Memory, nvml.Return) { return nvml.Memory{Used: 1 << 20, Total: 4864 << 20}, nvml.SUCCESS },
		}, nvml.SUCCESS
	}
	for dir, minor := range map[string]int{"gi1": 147, "gi1/ci0": 148, "gi2": 156, "gi2/ci0": 157} {
		m.write("proc/driver/nvidia/capabilities/gpu1/mig/"+dir+"/access", fmt.Sprintf("DeviceFileMinor: %d\nDeviceFileMode: 292\n", minor))
		m.write(fmt.Sprint("dev/nvidia-caps/nvidia-cap", minor), "")
	}
}

func (m *machine) xid(gpu int, instance uint32, xid uint64) {
	m.events = append(m.events, nvml.EventData{Device: m.gpus[gpu], EventType: nvml.EventTypeXidCriticalError, EventData: xid, GpuInstanceId: instance})
}

// expect wants one device for each problem, which is part of its text or empty.
func (m *machine) expect(problems ...string) []device.Device {
	m.t.Helper()
	found, err := m.Discover()
	if err != nil || !slices.EqualFunc(found, problems, func(d device.Device, want string) bool {
		return strings.Contains(d.Problem, want) && (d.Problem == "") == (want == "")
	}) {
		m.t.Fatalf("got %+v, %v; want the problems %q", found, err, problems)
	}
	return found
}

func names(paths []device.Path) string {
	var all []string
	for _, path := range paths {
		all = append(all, filepath.Base(path.Host))
	}
	return strings.Join(all, " ")
}

func TestWholeGPUs(t *testing.T) {
	m := newMachine(t)
	gpu := m.expect("", "")[1]
	got := fmt.Sprintln(gpu.ID, gpu.Group, gpu.MemoryMiB, gpu.DriverVersion, gpu.PCIBusID, names(gpu.Own), names(gpu.Shared),
		gpu.Attributes["cuda_version"], gpu.Attributes["compute_capability"])
	want := fmt.Sprintln(m.gpus[1].UUID, "nvidia/gpu/"+gpus.A100_SXM4_40GB.Name, "40960 550.54.15 0000:b1:00.0 nvidia1 nvidiactl nvidia-uvm",
		nomadplugin.String("12.4"), nomadplugin.String("8.0"))
	if got != want {
		t.Errorf("got  %swant %s", got, want)
	}

	m.gpus[1].MemoryInfo.Used = 3 << 30
	m.gpus[1].GetUtilizationRatesFunc = func() (nvml.Utilization, nvml.Return) { return nvml.Utilization{Gpu: 97}, nvml.SUCCESS }
	m.gpus[1].GetTemperatureFunc = func(nvml.TemperatureSensors) (uint32, nvml.Return) { return 0, nvml.ERROR_NOT_SUPPORTED }
	m.gpus[1].GetPowerUsageFunc = func() (uint32, nvml.Return) { return 312_000, nvml.SUCCESS }
	if got := fmt.Sprint(m.Stats(gpu)); got != "[{Memory MiB 3072 40960} {Utilization % 97 0} {Power W 312 0}]" {
		t.Error(got)
	}
}

func TestMIG(t *testing.T) {
	m := newMachine(t)
	m.partition()
	found := m.expect("", "", "")
	slice := found[2]
	got := fmt.Sprintln(slice.ID, slice.Group, slice.MIG, slice.MemoryMiB, names(slice.Own), m.Stats(slice))
	if want := "MIG-2 nvidia/gpu/A100 MIG 1g.5gb true 4864 nvidia1 nvidia-cap156 nvidia-cap157 [{Memory MiB 1 4864}]\n"; got != want {
		t.Errorf("got  %swant %s", got, want)
	}
	if found[0].Attributes["mig"] != nomadplugin.Bool(false) || slice.Attributes["mig"] != nomadplugin.Bool(true) {
		t.Error("the mig attribute is wrong")
	}
	m.xid(1, 2, 74)
	m.expect("", "", "Xid 74")
	m.xid(1, 2, 95)
	m.expect("", "Xid 95", "Xid 95")
}

func TestXidAndRecovery(t *testing.T) {
	m := newMachine(t)
	m.expect("", "")
	m.xid(0, wholeGPU, 31)
	m.xid(0, wholeGPU, 120)
	m.xid(1, wholeGPU, 74)
	m.expect("", "Xid 74")
	m.clock = m.clock.Add(cooldown - time.Second)
	m.xid(1, wholeGPU, 145)
	m.expect("", "Xid 145")
	m.clock = m.clock.Add(cooldown - time.Second)
	m.expect("", "Xid 145")
	m.clock = m.clock.Add(time.Second)
	m.expect("", "")
}

func TestXidThatNeedsAResetOutlastsTheCooldown(t *testing.T) {
	for _, xid := range []uint64{46, 62, 110, 119, 136, 140, 143, 158} {
		m := newMachine(t)
		m.expect("", "")
		m.xid(1, wholeGPU, xid)
		m.expect("", "needs a reset")
		m.clock = m.clock.Add(1000 * cooldown)
		m.expect("", fmt.Sprintf("Xid %d, and needs a reset", xid))
	}
}

func TestXidsOfAProgramLeaveTheGPUHealthy(t *testing.T) {
	m := newMachine(t)
	m.expect("", "")
	for _, xid := range []uint64{8, 66, 67, 69, 72, 93, 94, 106, 108, 109, 121, 137, 141} {
		m.xid(0, wholeGPU, xid)
	}
	// The contained error, Xid 94, is counted like any other.
	m.eccErrors = 1
	m.expect("", "")
}

func TestRecoveryActionDecidesWhereThereIsOne(t *testing.T) {
	m := newMachine(t)
	m.eccErrors, m.recovery = 1, new(nvml.GPU_RECOVERY_ACTION_NONE)
	m.expect("", "")
	m.eccErrors, m.recovery = 0, new(nvml.GPU_RECOVERY_ACTION_GPU_RESET)
	m.expect("needs a reset", "")
}

func TestGPUsAreUnhealthyWithoutUnifiedMemory(t *testing.T) {
	m := newMachine(t)
	working := m.modprobe
	m.modprobe = func(...string) error { return errors.New("not found") }
	const problem = "/dev/nvidia-uvm is missing, and nvidia-modprobe -u -c 0 failed: not found"
	m.expect(problem, problem)
	m.modprobe = working
	m.expect("", "")
}

func TestDamagedMemoryLastsUntilAReset(t *testing.T) {
	m := newMachine(t)
	m.expect("", "")
	m.eccErrors = 1
	m.events = []nvml.EventData{{Device: m.gpus[0], EventType: nvml.EventTypeDoubleBitEccError, GpuInstanceId: wholeGPU}}
	m.expect("an uncorrectable ECC error", "")
	m.clock = m.clock.Add(10 * cooldown)
	m.expect("needs a reset", "")
	m.eccErrors = 0
	m.gpus[1].GetRemappedRowsFunc = func() (int, int, bool, bool, nvml.Return) { return 0, 8, false, true, nvml.SUCCESS }
	m.expect("", "could not remap")
}

func TestALostGPULeavesTheOthers(t *testing.T) {
	m := newMachine(t)
	m.gpus[0].GetUUIDFunc = func() (string, nvml.Return) { return "", nvml.ERROR_GPU_IS_LOST }
	if found, err := m.Discover(); len(found) != 1 || !errors.Is(err, nvml.ERROR_GPU_IS_LOST) {
		t.Errorf("got %+v, %v", found, err)
	}
}

func TestTheKernelModuleComesAndGoes(t *testing.T) {
	m := newMachine(t)
	m.server.InitFunc = func() nvml.Return { return nvml.ERROR_DRIVER_NOT_LOADED }
	if _, err := m.Discover(); !errors.Is(err, nvml.ERROR_DRIVER_NOT_LOADED) {
		t.Errorf("got %v", err)
	}
	m.server.SetMockFuncs()
	m.expect("", "")
	m.server.DeviceGetCountFunc = func() (int, nvml.Return) { return 0, nvml.ERROR_UNINITIALIZED }
	if found, err := m.Discover(); len(found) > 0 || err == nil {
		t.Errorf("got %+v, %v", found, err)
	}
	m.server.SetMockFuncs()
	m.expect("", "")
	m.xid(0, wholeGPU, 79)
	m.expect("Xid 79", "")
}

func TestNoLibrary(t *testing.T) {
	library := nvml.New(nvml.WithLibraryPath(filepath.Join(t.TempDir(), "libnvidia-ml.so.1")))
	if found, err := newSource(library, device.Config{}, t.TempDir(), time.Now).Discover(); len(found) > 0 || err != nil {
		t.Errorf("got %+v, %v", found, err)
	}
}
