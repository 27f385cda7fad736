// Package printable keeps text from a job from driving the terminal that shows it.
package printable

import (
	"strconv"
	"strings"
	"unicode"
)

// Line returns text on one line, with control characters and invalid bytes spelled out.
func Line(text string) string {
	var line strings.Builder
	for _, r := range text {
		switch {
		case r == '\t':
			line.WriteByte(' ')
		case unicode.IsGraphic(r):
			line.WriteRune(r)
		default:
			line.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return line.String()
}
