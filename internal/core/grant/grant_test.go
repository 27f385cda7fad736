package grant

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func nvidia(ids ...string) Devices {
	return Devices{Vendor: VendorNVIDIA, Type: TypeGPU, VisibleEnv: CUDAVisibleEnv, IDs: ids, MIG: IsMIG(ids[0])}
}

func npus(ids ...string) Devices {
	return Devices{Vendor: "huawei", Type: "npu", VisibleEnv: "ASCEND_RT_VISIBLE_DEVICES", IDs: ids}
}

func reserved(all ...Reservation) map[string]string {
	env := map[string]string{}
	for i, r := range all {
		name, value := r.Variable(string(rune('a' + i)))
		env[name] = value
	}
	return env
}

func TestParse(t *testing.T) {
	card := Devices{Vendor: "mellanox", Type: "rdma", IDs: []string{"0"}}
	beside := reserved(Reservation{Devices: card})
	beside[NVIDIAVisibleEnv] = "GPU-a"
	for name, test := range map[string]struct {
		env  map[string]string
		want Devices
	}{
		"nothing":                {nil, Devices{}},
		"void":                   {map[string]string{NVIDIAVisibleEnv: "void"}, Devices{}},
		"HashiCorp's plugin":     {map[string]string{NVIDIAVisibleEnv: "GPU-b,GPU-a"}, nvidia("GPU-b", "GPU-a")},
		"its MIG slices":         {map[string]string{NVIDIAVisibleEnv: "MIG-a"}, nvidia("MIG-a")},
		"two requests":           {reserved(Reservation{Devices: npus("10")}, Reservation{Devices: npus("2")}), npus("2", "10")},
		"two renumbered":         {reserved(Reservation{Devices: npus("0"), Renumber: true}, Reservation{Devices: npus("0"), Renumber: true}), npus("0", "1")},
		"a card beside a GPU":    {beside, nvidia("GPU-a")},
		"a card that is all one": {reserved(Reservation{Devices: card}), card},
	} {
		got, err := Parse(test.env)
		if diff := cmp.Diff(test.want, got); err != nil || diff != "" {
			t.Errorf("%s: %v %s", name, err, diff)
		}
	}
}

func TestParseErrors(t *testing.T) {
	for want, env := range map[string]map[string]string{
		`"all" is not the UUID`:   {NVIDIAVisibleEnv: "all"},
		"format is 2":             {EnvPrefix + "A": `{"format": 2}`},
		"names no device":         {EnvPrefix + "A": `{"format": 1}`},
		EnvPrefix + `A="{"`:       {EnvPrefix + "A": "{"},
		"one kind of accelerator": reserved(Reservation{Devices: npus("0")}, Reservation{Devices: nvidia("GPU-a")}),
	} {
		if _, err := Parse(env); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestWorkers(t *testing.T) {
	const refused = 0
	for _, test := range []struct {
		devices     Devices
		nproc, want int
		share       bool
	}{
		{Devices{}, 0, 1, false}, {Devices{}, 4, 4, false}, {Devices{}, -1, refused, false},
		{npus("0", "1"), 0, 2, false}, {npus("0", "1"), 1, 1, false},
		{npus("0", "1"), 3, refused, false}, {npus("0", "1"), 3, 3, true},
	} {
		if got, err := test.devices.Workers(test.nproc, test.share); got != test.want || (err != nil) != (test.want == refused) {
			t.Errorf("%+v gave %d, %v", test, got, err)
		}
	}
}

func TestEnvOfTheSecondWorker(t *testing.T) {
	type env = map[string]string
	for _, test := range []struct {
		devices  Devices
		want     env
		position int
	}{
		{Devices{}, env{CUDAVisibleEnv: "", NVIDIAVisibleEnv: "void"}, 0},
		{nvidia("GPU-a", "GPU-b"), env{CUDAVisibleEnv: "GPU-a,GPU-b", NVIDIAVisibleEnv: "GPU-a,GPU-b"}, 1},
		{nvidia("MIG-a", "MIG-b"), env{CUDAVisibleEnv: "MIG-b", NVIDIAVisibleEnv: "MIG-b"}, 0},
		{npus("4"), env{CUDAVisibleEnv: "", NVIDIAVisibleEnv: "void", "ASCEND_RT_VISIBLE_DEVICES": "4"}, 0},
		{Devices{Vendor: "amd", Type: TypeGPU, IDs: []string{"128", "129"}}, env{NVIDIAVisibleEnv: "void"}, 1},
	} {
		if diff := cmp.Diff(test.want, test.devices.Env(1)); diff != "" || test.devices.Position(1) != test.position {
			t.Errorf("%+v: position %d %s", test.devices, test.devices.Position(1), diff)
		}
	}
}

func TestCompareNumeric(t *testing.T) {
	want := []string{"", "0:2", "0:10", "card", "card02", "card2", "card10", "card99999999999999999999999", "card_manager"}
	got := slices.Clone(want)
	slices.Reverse(got)
	if slices.SortFunc(got, CompareNumeric); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func FuzzCompareNumeric(f *testing.F) {
	f.Add("a2", "a10", "a02")
	f.Fuzz(func(t *testing.T, a, b, c string) {
		ab, bc := CompareNumeric(a, b), CompareNumeric(b, c)
		if ab != -CompareNumeric(b, a) || (ab == 0) != (a == b) || ab < 0 && bc < 0 && CompareNumeric(a, c) >= 0 {
			t.Fatal("not a total order")
		}
	})
}

func FuzzParse(f *testing.F) {
	_, value := Reservation{Devices: npus("0")}.Variable("a")
	f.Add(value, "")
	f.Add("", "MIG-a,GPU-b")
	f.Fuzz(func(t *testing.T, ours, theirs string) {
		env := map[string]string{NVIDIAVisibleEnv: theirs}
		if ours != "" {
			env[EnvPrefix+"A"] = ours
		}
		devices, err := Parse(env)
		if err == nil && (len(devices.Env(3)) == 0 || (devices.Type == "") != (len(devices.IDs) == 0)) {
			t.Fatalf("%+v", devices)
		}
	})
}

func TestNumberedGPUsAreIntegersToCUDA(t *testing.T) {
	gpus := nvidia("GPU-b", "GPU-a")
	gpus.Numbered = true
	want := map[string]string{CUDAVisibleEnv: "0,1", "CUDA_DEVICE_ORDER": "PCI_BUS_ID", NVIDIAVisibleEnv: "GPU-b,GPU-a"}
	if diff := cmp.Diff(want, gpus.Env(1)); diff != "" {
		t.Error(diff)
	}
}
