// Package devices finds the device nodes of this machine, and which of them a task must not open.
package devices

import (
	"fmt"
	"io/fs"

	"golang.org/x/sys/unix"
)

// Node identifies a device as the kernel does, whichever path leads to it.
type Node struct {
	// Block is false for a character device.
	Block bool   `json:"block,omitempty"`
	Major uint32 `json:"major"`
	Minor uint32 `json:"minor"`
}

// StatNode returns the device at a path.
func StatNode(path string) (Node, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return Node{}, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	kind := stat.Mode & unix.S_IFMT
	if kind != unix.S_IFCHR && kind != unix.S_IFBLK {
		return Node{}, fmt.Errorf("%s is not a device node", path)
	}
	return Node{Block: kind == unix.S_IFBLK, Major: unix.Major(stat.Rdev), Minor: unix.Minor(stat.Rdev)}, nil
}

// String writes the node as a cgroup does, such as "c 195:0".
func (n Node) String() string {
	if n.Block {
		return fmt.Sprintf("b %d:%d", n.Major, n.Minor)
	}
	return fmt.Sprintf("c %d:%d", n.Major, n.Minor)
}
