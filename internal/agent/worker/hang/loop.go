package hang

import (
	"bytes"
	"regexp"
)

const (
	repeatsOfALoop = 3
	maxShapes      = 64
	shapeBytes     = 200
)

var (
	loopWord     = regexp.MustCompile(`(?i)(?:\b|_)(?:step|iter|iteration|epoch|batch|loss|episode|round|tick)s?(?:\b|_|\d)`)
	changingPart = regexp.MustCompile(` *[-+]?\d[\d.,]*(?:e[-+]?\d+)?|[|█▏▎▍▌▋▊▉#=>.\- ]{2,}`)
)

// A loopDetector finds the training loop in a worker's output: a line about steps, epochs or loss that
// comes again and again with other numbers. Banners, warnings and the progress bars of downloads
// do not qualify, as a long import or compilation may yet follow them.
type loopDetector struct {
	found  bool
	shapes map[string]*repeats
}

type repeats struct {
	count int
	last  string
}

func (r *loopDetector) observe(lines []byte) {
	// The end of a batch is enough, and bounds the cost under a flood.
	lines = lines[max(0, len(lines)-1024):]
	for line := range bytes.Lines(lines) {
		if r.found {
			return
		}
		line = line[:min(len(line), shapeBytes)]
		if !loopWord.Match(line) {
			continue
		}
		if r.shapes == nil || len(r.shapes) > maxShapes {
			r.shapes = map[string]*repeats{}
		}
		shape := string(changingPart.ReplaceAll(line, nil))
		if r.shapes[shape] == nil {
			r.shapes[shape] = &repeats{}
		}
		if seen := r.shapes[shape]; seen.last != string(line) {
			seen.count, seen.last = seen.count+1, string(line)
			r.found = seen.count >= repeatsOfALoop
		}
	}
}
