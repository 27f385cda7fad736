package devices

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"

	"nomad-driver-elastic/internal/base/format"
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
	self, err := procfs.Self()
	if err != nil {
		return "", err
	}
	stat, err := self.Stat()
	if err != nil {
		return "", err
	}
	name, err := inventoryName(stat.PPID)
	return Inventory(filepath.Join(inventoryDir, name)), err
}

// inventoryName is never the same for two processes.
func inventoryName(pid int) (string, error) {
	namespace, err := os.Readlink("/proc/self/ns/pid")
	if err != nil {
		return "", err
	}
	process, err := procfs.NewProc(pid)
	if err != nil {
		return "", err
	}
	stat, err := process.Stat()
	return fmt.Sprintf("%s-%d-%d.json", strings.Trim(namespace, "pid:[]"), pid, stat.Starttime), err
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
		pid, _ := strconv.Atoi(strings.Split(name, "-")[1]) // No process has the pid 0.
		if current, _ := inventoryName(pid); current != name {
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
	err = format.Decode(data, &stored, inventoryFormat)
	if errors.Is(err, format.ErrNewer) {
		return nil, fmt.Errorf("%s: %w; install both plugins from one release", i, err)
	}
	if err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", i, err)
	}
	return stored.Nodes, nil
}
