package proc

import (
	"os"
	"strings"
)

// FileIO is a reading of how far some processes have got with reading and writing files.
// Traffic on sockets and pipes is not in it.
type FileIO struct {
	storage map[int]int64
	offsets map[openFile]int64
}

type openFile struct {
	pid      int
	fd, name string
}

// ReadFileIO takes a reading. The kernel's counters miss tmpfs, FUSE and cached reads, so it
// also notes the offset in each open file.
func ReadFileIO(pids []int) FileIO {
	reading := FileIO{storage: map[int]int64{}, offsets: map[openFile]int64{}}
	for _, pid := range pids {
		reading.storage[pid] = number(path(pid, "io"), "read_bytes") + number(path(pid, "io"), "write_bytes")
		for _, fd := range list(path(pid, "fd")) {
			if name, _ := os.Readlink(path(pid, "fd", fd)); holdsData(name) {
				reading.offsets[openFile{pid, fd, name}] = number(path(pid, "fdinfo", fd), "pos")
			}
		}
	}
	return reading
}

func holdsData(name string) bool {
	for _, virtual := range []string{"/proc/", "/sys/", "/dev/"} {
		if strings.HasPrefix(name, virtual) {
			return strings.HasPrefix(name, "/dev/shm/")
		}
	}
	return strings.HasPrefix(name, "/")
}

// BytesSince estimates how much file data moved after an earlier reading.
func (now FileIO) BytesSince(earlier FileIO) int64 {
	var stored, advanced int64
	for pid, count := range now.storage {
		stored += max(0, count-earlier.storage[pid])
	}
	for file, offset := range now.offsets {
		advanced += max(0, offset-earlier.offsets[file])
	}
	return max(stored, advanced)
}
