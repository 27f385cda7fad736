package output

import "bytes"

// maxLine is where an endless line is broken.
const maxLine = 64 << 10

// lineSplitter cuts a stream into lines. Each redraw of a progress bar becomes a line, since a
// carriage return would let one rank write over another's prefix.
type lineSplitter struct {
	partial []byte
	// ended is set when the last line was ended by something other than a newline. A newline that
	// comes next belongs to that line.
	ended bool
}

// split appends to lines the lines that chunk completes, each with its newline.
func (s *lineSplitter) split(lines, chunk []byte) []byte {
	for len(chunk) > 0 {
		end := indexLineEnd(chunk[:min(len(chunk), maxLine-len(s.partial))])
		if end < 0 {
			take := min(len(chunk), maxLine-len(s.partial))
			s.partial, chunk = append(s.partial, chunk[:take]...), chunk[take:]
			if len(s.partial) == maxLine {
				lines = s.flush(lines)
			}
			continue
		}
		newline := chunk[end] == '\n'
		if len(s.partial)+end > 0 {
			lines = append(append(append(lines, s.partial...), chunk[:end]...), '\n')
			s.partial, s.ended = s.partial[:0], !newline
		} else if newline {
			if !s.ended {
				lines = append(lines, '\n')
			}
			s.ended = false
		}
		chunk = chunk[end+1:]
	}
	return lines
}

// flush ends the unfinished line, if there is one.
func (s *lineSplitter) flush(lines []byte) []byte {
	if len(s.partial) == 0 {
		return lines
	}
	lines = append(append(lines, s.partial...), '\n')
	s.partial, s.ended = s.partial[:0], true
	return lines
}

// indexLineEnd is bytes.IndexAny for "\r\n", several times faster.
func indexLineEnd(text []byte) int {
	const window = 256 // bounds the search for a newline in a run of redraws
	for at := 0; at < len(text); at += window {
		part := text[at:min(at+window, len(text))]
		newline := bytes.IndexByte(part, '\n')
		if newline >= 0 {
			part = part[:newline]
		}
		if carriageReturn := bytes.IndexByte(part, '\r'); carriageReturn >= 0 {
			return at + carriageReturn
		}
		if newline >= 0 {
			return at + newline
		}
	}
	return -1
}
