// Package display lays reports out for people. Whatever came from a job passes through printable.Line.
package display

import (
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"nomad-driver-elastic/internal/base/printable"
)

// Colour is an ANSI graphic rendition.
type Colour string

// The colours.
const (
	Plain  Colour = ""
	Bold   Colour = "1"
	Red    Colour = "31"
	Green  Colour = "32"
	Yellow Colour = "33"
)

// Style says how text may be shown.
type Style struct{ Colour bool }

// Paint makes text safe for a terminal, and colours it if the style allows.
func (s Style) Paint(colour Colour, text string) string {
	text = printable.Line(text)
	if !s.Colour || colour == Plain {
		return text
	}
	return "\x1b[" + string(colour) + "m" + text + "\x1b[0m"
}

type cell struct {
	text   string
	colour Colour
}

func cells(colour Colour, values ...any) []cell {
	row := make([]cell, len(values))
	for i, value := range values {
		row[i] = cell{fmt.Sprint(value), colour}
	}
	return row
}

// table aligns rows. text/tabwriter would count the colours' bytes as width.
func (s Style) table(rows [][]cell) string {
	width := func(c cell) int { return utf8.RuneCountInString(printable.Line(c.text)) }
	widths := map[int]int{}
	for _, row := range rows {
		for i, c := range row {
			widths[i] = max(widths[i], width(c))
		}
	}
	var text strings.Builder
	for _, row := range rows {
		line := ""
		for i, c := range row {
			line += s.Paint(c.colour, c.text) + strings.Repeat(" ", widths[i]-width(c)+2)
		}
		text.WriteString(strings.TrimRight(line, " ") + "\n")
	}
	return text.String()
}

// duration keeps the two largest units.
func duration(seconds float64) string {
	d := time.Duration(seconds * float64(time.Second))
	switch {
	case d < time.Second:
		return fmt.Sprintf("%dms", d.Milliseconds())
	case d < 10*time.Second:
		return fmt.Sprintf("%.1fs", seconds)
	case d < time.Hour:
		return d.Truncate(time.Second).String()
	case d < 48*time.Hour:
		return fmt.Sprintf("%dh%dm", d/time.Hour, d%time.Hour/time.Minute)
	}
	return fmt.Sprintf("%dd%dh", d/(24*time.Hour), d%(24*time.Hour)/time.Hour)
}

// Count writes a number and its noun.
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
