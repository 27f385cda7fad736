package sandbox

import (
	"encoding/binary"
	"fmt"
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// An instruction is the kernel's struct bpf_insn. The one program here is too
// small to be worth a BPF library's share of every agent's memory.
type instruction struct {
	op        uint8
	registers uint8
	offset    int16
	value     int32
}

func registers(destination, source uint8) uint8 {
	if binary.NativeEndian.Uint16([]byte{1, 0}) == 1 {
		return source<<4 | destination
	}
	return destination<<4 | source
}

// deviceFilter refuses all access to the denied nodes and allows the rest.
func deviceFilter(denied []DeviceNode) []instruction {
	const result, request, kind, major, minor = 0, 1, 2, 3, 4
	load := func(register uint8, offset int16) instruction {
		return instruction{op: unix.BPF_LDX | unix.BPF_MEM | unix.BPF_W, registers: registers(register, request), offset: offset}
	}
	skipUnless := func(register uint8, value uint32, count int16) instruction {
		return instruction{op: unix.BPF_JMP | unix.BPF_JNE | unix.BPF_K, registers: registers(register, 0), offset: count, value: int32(value)}
	}
	answer := func(allowed int32) instruction {
		return instruction{op: unix.BPF_ALU64 | unix.BPF_MOV | unix.BPF_K, registers: registers(result, 0), value: allowed}
	}
	exit := instruction{op: unix.BPF_JMP | unix.BPF_EXIT}

	// The request is three words: the access above the kind, the major, the minor.
	program := []instruction{
		load(kind, 0),
		{op: unix.BPF_ALU64 | unix.BPF_AND | unix.BPF_K, registers: registers(kind, 0), value: 0xffff},
		load(major, 4),
		load(minor, 8),
	}
	for _, node := range denied {
		nodeKind := uint32(unix.BPF_DEVCG_DEV_CHAR)
		if node.Block {
			nodeKind = unix.BPF_DEVCG_DEV_BLOCK
		}
		program = append(program,
			skipUnless(kind, nodeKind, 4), skipUnless(major, node.Major, 3), skipUnless(minor, node.Minor, 2), answer(0), exit)
	}
	return append(program, answer(1), exit)
}

func loadDeviceFilter(denied []DeviceNode) (fd int, err error) {
	program := deviceFilter(denied)
	noLicence := new(byte)
	request := struct {
		kind, length     uint32
		program, licence unsafe.Pointer
	}{unix.BPF_PROG_TYPE_CGROUP_DEVICE, uint32(len(program)), unsafe.Pointer(&program[0]), unsafe.Pointer(noLicence)}
	fd, err = bpf(unix.BPF_PROG_LOAD, unsafe.Pointer(&request), unsafe.Sizeof(request))
	runtime.KeepAlive(request)
	if err != nil {
		return 0, fmt.Errorf("load the device filter: %w", err)
	}
	return fd, nil
}

// attachDeviceFilter adds to the filters above the group. It lasts as long as the group.
func attachDeviceFilter(group *os.File, denied []DeviceNode) error {
	program, err := loadDeviceFilter(denied)
	if err != nil {
		return err
	}
	defer closeFd(program)
	request := struct{ group, program, kind, flags uint32 }{
		uint32(group.Fd()), uint32(program), unix.BPF_CGROUP_DEVICE, unix.BPF_F_ALLOW_MULTI,
	}
	if _, err := bpf(unix.BPF_PROG_ATTACH, unsafe.Pointer(&request), unsafe.Sizeof(request)); err != nil {
		return fmt.Errorf("attach the device filter to %s: %w", group.Name(), err)
	}
	return nil
}

func bpf(command uintptr, request unsafe.Pointer, size uintptr) (int, error) {
	for {
		result, _, errno := unix.Syscall(unix.SYS_BPF, command, uintptr(request), size)
		switch errno {
		case 0:
			return int(result), nil
		case unix.EAGAIN: // the verifier was interrupted by a signal
		default:
			return 0, errno
		}
	}
}
