package rendezvous

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"nomad-driver-elastic/internal/core/run"
)

// maxEventDetail bounds the part of a traceback that goes into a task event, in bytes.
const maxEventDetail = 800

func number(n uint64) string { return strconv.FormatUint(n, 10) }

// names lists the first few members and counts the rest.
func names(peers []*peer) string {
	const shown = 3
	var parts []string
	for _, p := range peers[:min(len(peers), shown)] {
		parts = append(parts, p.String())
	}
	text := strings.Join(parts, ", ")
	if len(peers) > shown {
		text += fmt.Sprintf(" and %d more", len(peers)-shown)
	}
	return text
}

func gotSignal(name string) string {
	return fmt.Sprintf("got %.20s from outside Nomad, as at a shutdown", name)
}

// overdueNote follows the reason for a planned stop, if that was too short for some workers.
func (c *coordinator) overdueNote() string {
	killed := 0
	for _, p := range c.seated {
		if p.started {
			killed += p.Overdue
		}
	}
	if killed == 0 {
		return ""
	}
	return fmt.Sprintf("; stop_grace = %s ran out for %s, so a checkpoint may be torn: raise it",
		c.policy.StopGrace, run.Count(killed, "worker"))
}

func (c *coordinator) resizeReason(size int) string {
	if size == len(c.seated) {
		return "a spare replaces a member"
	}
	var ranges []string
	for _, role := range c.next.Roles {
		if len(c.next.Roles) == 1 {
			ranges = append(ranges, role.NP.String())
		} else {
			ranges = append(ranges, role.Name+" "+role.NP.String())
		}
	}
	return fmt.Sprintf("resized from %d to %s (np = %s)", len(c.seated), run.Count(size, "member"), strings.Join(ranges, ", "))
}

// toleranceSetting names the setting behind a policy's tolerance. The first release does not record it.
func toleranceSetting(policy *run.Policy) string {
	return cmp.Or(policy.ToleranceSetting, "the jobspec")
}

// lastLines returns the end of a failure's output on one line, to follow a sentence about it.
func lastLines(f *run.Failure) string {
	var lines []string
	for line := range strings.Lines(f.Detail) {
		// Python underlines the failing expression, which means nothing once lines are joined.
		if strings.Trim(line, " ^~\t\r\n") != "" {
			lines = append(lines, strings.TrimSpace(line))
		}
	}
	text := strings.Join(lines, " | ")
	if text == "" || text == f.Summary {
		return ""
	}
	if len(text) > maxEventDetail {
		text = "..." + strings.ToValidUTF8(text[len(text)-maxEventDetail:], "")
	}
	return ". Its output ended with: " + text
}
