package display

import (
	"strings"
	"testing"
	"time"
	"unicode"

	"nomad-driver-elastic/internal/cli/report"
)

func FuzzNothingDrivesTheTerminal(f *testing.F) {
	f.Add("\x1b]0;title\a\x1b[2J\u009b\r\b\xff\u202e")
	f.Add("\x1b[31mred\x1b[\x1b[0mH")
	f.Fuzz(func(t *testing.T, text string) {
		job := report.Job{
			Namespace: text, Job: text, State: report.Waiting, Reason: text, Incident: text, Began: &time.Time{}, Warnings: []string{text},
			Roles:       []report.Role{{Name: text, NP: text}, {}},
			Members:     []report.Member{{Role: text, Node: text, Alloc: text, Address: text, DeviceType: text, Devices: []string{text}}},
			History:     []report.Generation{{Cause: text, Reason: text}},
			LastFailure: &report.Failure{Message: text, Alloc: text, Detail: text},
		}
		var plain Style
		shown := plain.Job(job) + plain.List(report.List{Jobs: []report.Job{job}, Warnings: job.Warnings}) + plain.Output(text) +
			rendition.ReplaceAllString(Style{Colour: true}.Output(text), "")
		if at := strings.IndexFunc(shown, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }); at >= 0 {
			t.Errorf("control character at %q", shown[at:])
		}
	})
}

func TestDuration(t *testing.T) {
	for seconds, want := range map[float64]string{0.044: "44ms", 2.54: "2.5s", 75.9: "1m15s", 7500: "2h5m", 200000: "2d7h"} {
		if got := duration(seconds); got != want {
			t.Errorf("%v seconds: got %s, want %s", seconds, got, want)
		}
	}
}
