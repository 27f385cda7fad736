package devices

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

const (
	inventoryDir    = "/run/nomad-device-elastic"
	inventoryFormat = 1
)

// Inventory is the file in which the device plugin lists the nodes that it manages. Nomad tells
// a driver what a task was given but not what else there is, so the driver reads that here.
type Inventory string

type storedInventory struct {
	Format int    `json:"format"`
	Nodes  []Node `json:"nodes"`
}

// ClientInventory returns the inventory of the Nomad client that started this process. Both
// plugins are its children, so they agree on the file without any setting, even on a machine
// with several clients.
func ClientInventory() (Inventory, error) {
	parent, _, err := readProcess("self")
	if err != nil {
		return "", err
	}
	name, err := inventoryName(parent)
	return Inventory(filepath.Join(inventoryDir, name)), err
}

// inventoryName is never the same for two processes.
func inventoryName(pid string) (string, error) {
	namespace, err := os.Readlink("/proc/self/ns/pid")
	if err != nil {
		return "", err
	}
	_, started, err := readProcess(pid)
	return fmt.Sprintf("%s-%s-%s.json", strings.Trim(namespace, "pid:[]"), pid, started), err
}

func readProcess(pid string) (parent, started string, err error) {
	path := filepath.Join("/proc", pid, "stat")
	data, err := os.ReadFile(path)
	if err != nil {
		return "", "", err
	}
	const parentField, startField = 1, 19 // Counted from after the command's name, which may hold spaces.
	stat := string(data)
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	if len(fields) <= startField {
		return "", "", fmt.Errorf("%s is too short", path)
	}
	return fields[parentField], fields[startField], nil
}

// Write replaces the list in one step. An empty list leaves no file.
func (i Inventory) Write(nodes []Node) error {
	path := string(i)
	if len(nodes) == 0 {
		if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	data, err := json.Marshal(storedInventory{inventoryFormat, nodes})
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	i.removeStale()
	if err := os.WriteFile(path+".new", data, 0o644); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// removeStale clears away what clients that were killed have left.
func (i Inventory) removeStale() {
	dir, own := filepath.Split(string(i))
	namespace, _, _ := strings.Cut(own, "-")
	names, _ := fs.Glob(os.DirFS(dir), namespace+"-*-*.json") // The pattern is valid.
	for _, name := range names {
		if current, _ := inventoryName(strings.Split(name, "-")[1]); current != name {
			_ = os.Remove(filepath.Join(dir, name)) // Nobody reads it, so it does no harm if it stays.
		}
	}
}

// Read returns the list, which is empty if the client runs no nomad-device-elastic.
func (i Inventory) Read() ([]Node, error) {
	data, err := os.ReadFile(string(i))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var stored storedInventory
	if err := json.Unmarshal(data, &stored); err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", i, err)
	}
	if stored.Format != inventoryFormat {
		return nil, fmt.Errorf("%s has format %d and this driver reads %d; install both plugins from one release",
			i, stored.Format, inventoryFormat)
	}
	return stored.Nodes, nil
}
