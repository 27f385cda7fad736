// Package workerlog defines the layout of a worker's log files, for their writer and their readers.
//
// A log is a sequence of whole lines. A marker line says which generation and rank wrote the lines
// after it. Every file begins with a marker, so each can be read alone.
package workerlog

import (
	"fmt"
	"regexp"
	"strconv"
)

// MarkerPrefix begins every marker line. Its number is the version of the layout.
const MarkerPrefix = "--- elastic/1: "

var markerPattern = regexp.MustCompile(`^` + MarkerPrefix + `generation (\d+), rank (\d+)(, continued)? ---\n?$`)

// Marker says who wrote the lines that follow it.
type Marker struct {
	Generation uint64
	Rank       int
	// Continued is false at the start of a worker, and true where the marker is only repeated.
	Continued bool
}

// String returns the marker's line, without the newline.
func (m Marker) String() string {
	continued := ""
	if m.Continued {
		continued = ", continued"
	}
	return fmt.Sprintf("%sgeneration %d, rank %d%s ---", MarkerPrefix, m.Generation, m.Rank, continued)
}

// ParseMarker reads a line, with or without its newline. It returns false for ordinary output.
func ParseMarker(line string) (Marker, bool) {
	match := markerPattern.FindStringSubmatch(line)
	if match == nil {
		return Marker{}, false
	}
	generation, err := strconv.ParseUint(match[1], 10, 64)
	if err != nil {
		return Marker{}, false
	}
	rank, err := strconv.Atoi(match[2])
	if err != nil {
		return Marker{}, false
	}
	return Marker{Generation: generation, Rank: rank, Continued: match[3] != ""}, true
}

// Rotated returns the name that a log has after age rotations: workerlog.0 is the newest file,
// workerlog.0.1 the one before it, and so on.
func Rotated(name string, age int) string {
	if age == 0 {
		return name
	}
	return name + "." + strconv.Itoa(age)
}

var fileNamePattern = regexp.MustCompile(`^([a-z]+\.\d+)(?:\.([1-9]\d{0,5}))?$`)

// ParseFileName is the reverse of Rotated. It returns false for a file that is no worker's log.
func ParseFileName(file string) (name string, age int, ok bool) {
	match := fileNamePattern.FindStringSubmatch(file)
	if match == nil {
		return "", 0, false
	}
	if match[2] != "" {
		age, _ = strconv.Atoi(match[2]) // six digits at most
	}
	return match[1], age, true
}

// Prefix begins each of a worker's lines in the task's stdout and stderr.
func Prefix(rank int) string { return "[rank " + strconv.Itoa(rank) + "] " }
