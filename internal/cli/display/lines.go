package display

import (
	"regexp"
	"strings"

	"nomad-driver-elastic/internal/base/printable"
	"nomad-driver-elastic/internal/base/workerlog"
)

var (
	rankColours = []Colour{"36", "32", "35", "34", "33"}
	// rendition matches the one kind of escape sequence that does nothing but colour text.
	rendition = regexp.MustCompile("\x1b\\[[0-9;]*m")
)

// RankPrefix begins each line of a rank's output.
func (s Style) RankPrefix(rank int) string {
	return s.Paint(rankColours[rank%len(rankColours)], workerlog.Prefix(rank))
}

// Output makes a line of a worker's output safe for a terminal. It keeps colours if the style has them.
func (s Style) Output(line string) string {
	var text strings.Builder
	colours := rendition.FindAllString(line, -1)
	for i, part := range rendition.Split(line, -1) {
		text.WriteString(printable.Line(part))
		if s.Colour && i < len(colours) {
			text.WriteString(colours[i])
		}
	}
	if s.Colour && len(colours) > 0 {
		text.WriteString("\x1b[0m")
	}
	return text.String()
}
