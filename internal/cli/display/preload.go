package display

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"nomad-driver-elastic/internal/cli/report"
	"nomad-driver-elastic/internal/core/run"
)

// maxNamed keeps a line about many members short.
const maxNamed = 8

func usesPreload(job report.Job) bool {
	return slices.ContainsFunc(job.Members, func(m report.Member) bool { return m.Preload != nil })
}

func preloadCells(job report.Job, m report.Member) []cell {
	if !usesPreload(job) {
		return nil
	}
	preload := cmp.Or(m.Preload, &report.Preload{})
	return cells(Plain, cmp.Or(preload.Started, none), cmp.Or(preload.Next, none))
}

// grouped gives a line for each text that members have, where format takes their names and then the text.
func grouped(job report.Job, format string, textOf func(report.Preload) string) (lines []string) {
	var texts []string
	names := map[string][]string{}
	for _, m := range job.Members {
		if m.Preload == nil || textOf(*m.Preload) == "" {
			continue
		}
		text, name := textOf(*m.Preload), "spare "+report.ShortID(m.Alloc)
		if m.NodeRank != nil {
			name = strconv.Itoa(*m.NodeRank)
		}
		if names[text] = append(names[text], name); len(names[text]) == 1 {
			texts = append(texts, text)
		}
	}
	for _, text := range texts {
		who := "node rank " + strings.Join(names[text], ", ")
		if count := len(names[text]); count == len(job.Members) {
			who = "every member"
		} else if count > maxNamed {
			who = Count(count, "member")
		}
		lines = append(lines, fmt.Sprintf(format, who, text))
	}
	return lines
}

func coldReasons(job report.Job) []string {
	return grouped(job, "Not warm on %s: %s", func(p report.Preload) string { return p.Reason })
}

// Warmth says how the members' next start will go. It is empty while one of them is warming.
func Warmth(job report.Job) string {
	if slices.ContainsFunc(job.Members, func(m report.Member) bool { return m.Preload != nil && m.Preload.Next == string(run.Warming) }) {
		return ""
	}
	return strings.Join(grouped(job, "The next start on %s is %s.", func(p report.Preload) string {
		if p.Reason == "" {
			return p.Next
		}
		if p.Next == string(run.Warm) {
			return fmt.Sprintf("warm; the last was %s: %s", p.Started, p.Reason)
		}
		return p.Next + ": " + p.Reason
	}), " ")
}
