package proc

import (
	"os"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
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
		process, err := procfs.NewProc(pid)
		if err != nil {
			continue
		}
		counters, _ := process.IO()
		reading.storage[pid] = int64(counters.ReadBytes + counters.WriteBytes)
		fds, _ := process.FileDescriptors()
		for _, number := range fds {
			fd := strconv.Itoa(int(number))
			name, _ := os.Readlink(path(pid, "fd", fd))
			if !holdsData(name) {
				continue
			}
			if info, err := process.FDInfo(fd); err == nil {
				reading.offsets[openFile{pid, fd, name}], _ = strconv.ParseInt(info.Pos, 10, 64)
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
