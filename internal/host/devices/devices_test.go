package devices

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"nomad-driver-elastic/internal/base/format"
	"nomad-driver-elastic/internal/core/grant"
)

func nvidia(ids ...string) grant.Devices {
	return grant.Devices{Vendor: grant.VendorNVIDIA, Type: grant.TypeGPU, VisibleEnv: grant.CUDAVisibleEnv, IDs: ids, MIG: grant.IsMIG(ids[0])}
}

func npus(ids ...string) grant.Devices {
	return grant.Devices{Vendor: "huawei", Type: "npu", VisibleEnv: "ASCEND_RT_VISIBLE_DEVICES", IDs: ids}
}

func TestWithheld(t *testing.T) {
	information := func(uuid, minor string) *fstest.MapFile {
		return &fstest.MapFile{Data: []byte("Model: \t\t Test\nGPU UUID: \t " + uuid + "\nDevice Minor: \t " + minor + "\n")}
	}
	gpus, err := readGPUs(fstest.MapFS{
		"gpus/0000:01:00.0/information":    information("GPU-a", "1"),
		"gpus/0000:02:00.0/information":    information("GPU-b", "0"),
		"gpus/0000:03:00.0/information":    information("GPU-c", "2"),
		"capabilities/gpu2/mig/gi1/access": {},
	})
	if err != nil {
		t.Fatal(err)
	}
	gpu := func(minor uint32) Node { return Node{Major: nvidiaMajor, Minor: minor} }
	npu := Node{Major: 236}
	for name, test := range map[string]struct {
		devices       grant.Devices
		granted, want []Node
	}{
		"no devices":          {grant.Devices{}, nil, []Node{gpu(0), gpu(1), gpu(2), npu}},
		"an NPU":              {npus("0"), []Node{npu}, []Node{gpu(0), gpu(1), gpu(2)}},
		"a GPU by its node":   {nvidia("GPU-b"), []Node{gpu(0)}, []Node{gpu(1), gpu(2), npu}},
		"a GPU by its UUID":   {nvidia("GPU-a"), nil, []Node{gpu(0), gpu(2), npu}},
		"a slice by its UUID": {nvidia("MIG-x"), nil, []Node{gpu(0), gpu(1), npu}},
	} {
		if got := withheld(test.devices, test.granted, []Node{npu, gpu(0)}, gpus); !slices.Equal(got, test.want) {
			t.Errorf("%s: got %v, want %v", name, got, test.want)
		}
	}
}

func TestInventory(t *testing.T) {
	own, err := ClientInventory()
	if err != nil {
		t.Fatal(err)
	}
	dir, name := t.TempDir(), filepath.Base(string(own))
	inventory := Inventory(filepath.Join(dir, name))
	namespace, _, _ := strings.Cut(name, "-")
	stale, foreign := filepath.Join(dir, namespace+"-0-1.json"), filepath.Join(dir, "1-0-1.json")
	for _, path := range []string{stale, foreign} {
		if err := os.WriteFile(path, []byte(`{"format": 2}`), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	for _, want := range [][]Node{{{Major: 1, Minor: 5}, {Block: true, Major: 7}}, nil} {
		if err := inventory.Write(want); err != nil {
			t.Fatal(err)
		}
		if got, err := inventory.Read(); err != nil || !slices.Equal(got, want) {
			t.Errorf("got %v, %v; want %v", got, err, want)
		}
	}
	if left, _ := filepath.Glob(filepath.Join(dir, "*")); !slices.Equal(left, []string{foreign}) {
		t.Errorf("%q are left", left)
	}
	if _, err := Inventory(foreign).Read(); !errors.Is(err, format.ErrNewer) || !strings.Contains(err.Error(), "format is 2") {
		t.Errorf("a newer format gave %v", err)
	}
}

func TestOnlyGPUs(t *testing.T) {
	gpu := func(minor uint32) Node { return Node{Major: nvidiaMajor, Minor: minor} }
	host := []kernelGPU{{node: gpu(0)}, {node: gpu(1)}, {node: gpu(2)}}
	for name, c := range map[string]struct {
		devices grant.Devices
		denied  []Node
		want    bool
	}{
		"the others are denied":     {nvidia("GPU-b"), []Node{gpu(0), gpu(2)}, true},
		"it has all, and no filter": {nvidia("GPU-a", "GPU-b", "GPU-c"), nil, true},
		"another is open":           {nvidia("GPU-b"), []Node{gpu(0)}, false},
		"a MIG slice":               {nvidia("MIG-b"), []Node{gpu(0), gpu(2)}, false},
		"another maker's":           {npus("1"), []Node{gpu(0), gpu(2)}, false},
		"no devices":                {grant.Devices{}, []Node{gpu(0), gpu(1), gpu(2)}, false},
	} {
		if got := onlyGPUs(c.devices, c.denied, host); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
