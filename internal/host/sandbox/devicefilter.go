package sandbox

import (
	"fmt"
	"os"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

// deviceFilter refuses all access to the denied nodes and allows the rest.
func deviceFilter(denied []DeviceNode) asm.Instructions {
	const result, request, kind, major, minor = asm.R0, asm.R1, asm.R2, asm.R3, asm.R4
	rule := func(index int) string { return fmt.Sprint("rule", index) }

	// The request is three words: the access above the kind, the major, the minor.
	program := asm.Instructions{
		asm.LoadMem(kind, request, 0, asm.Word),
		asm.And.Imm(kind, 0xffff),
		asm.LoadMem(major, request, 4, asm.Word),
		asm.LoadMem(minor, request, 8, asm.Word),
	}
	for i, node := range denied {
		nodeKind := int32(unix.BPF_DEVCG_DEV_CHAR)
		if node.Block {
			nodeKind = unix.BPF_DEVCG_DEV_BLOCK
		}
		program = append(program,
			asm.JNE.Imm(kind, nodeKind, rule(i+1)).WithSymbol(rule(i)),
			asm.JNE.Imm(major, int32(node.Major), rule(i+1)),
			asm.JNE.Imm(minor, int32(node.Minor), rule(i+1)),
			asm.Mov.Imm(result, 0),
			asm.Return())
	}
	return append(program, asm.Mov.Imm(result, 1).WithSymbol(rule(len(denied))), asm.Return())
}

func loadDeviceFilter(denied []DeviceNode) (*ebpf.Program, error) {
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.CGroupDevice, Instructions: deviceFilter(denied)})
	if err != nil {
		return nil, fmt.Errorf("load the device filter: %w", err)
	}
	return program, nil
}

// attachDeviceFilter adds to the filters above the group. Unlike a link, which would end with the
// agent, this lasts as long as the group.
func attachDeviceFilter(group *os.File, denied []DeviceNode) error {
	program, err := loadDeviceFilter(denied)
	if err != nil {
		return err
	}
	defer closeQuietly(program)
	err = link.RawAttachProgram(link.RawAttachProgramOptions{
		Target: int(group.Fd()), Program: program, Attach: ebpf.AttachCGroupDevice, Flags: unix.BPF_F_ALLOW_MULTI,
	})
	if err != nil {
		return fmt.Errorf("attach the device filter to %s: %w", group.Name(), err)
	}
	return nil
}
