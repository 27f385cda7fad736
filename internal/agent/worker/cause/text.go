package cause

import (
	"regexp"
	"strings"
	"unicode"

	"nomad-driver-elastic/internal/core/run"
)

const (
	maxSummary = 300
	ellipsis   = "..."
)

var escapeSequence = regexp.MustCompile(`\x1b\[[0-9;?]*[ -/]*[@-~]`)

// Summary makes one short line of plain text, keeping the beginning.
func Summary(text string) string {
	text = strings.Join(strings.Fields(plain(text)), " ")
	if len(text) > maxSummary {
		text = strings.ToValidUTF8(text[:maxSummary-len(ellipsis)], "") + ellipsis
	}
	return text
}

// Detail makes plain text of at most run.MaxDetail bytes, keeping the end.
func Detail(text string) string {
	text = strings.TrimRightFunc(plain(text), unicode.IsSpace)
	if len(text) <= run.MaxDetail {
		return text
	}
	text = text[len(text)-run.MaxDetail+len(ellipsis):]
	if cut := strings.IndexByte(text, '\n'); cut >= 0 && cut < maxLineKept {
		text = text[cut:]
	}
	return ellipsis + strings.ToValidUTF8(text, "")
}

// plain returns valid UTF-8 with nothing in it that a terminal would act on.
func plain(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return -1
		}
		return r
	}, escapeSequence.ReplaceAllString(strings.ToValidUTF8(text, "\uFFFD"), ""))
}

func lastLine(text string) string { return lastLines(text, 1) }

func lastLines(text string, count int) string {
	text = strings.TrimSpace(text)
	start := len(text)
	for ; count > 0 && start >= 0; count-- {
		start = strings.LastIndexByte(text[:start], '\n')
	}
	return text[start+1:]
}
