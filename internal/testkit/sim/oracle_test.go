package sim

import (
	"strings"
	"testing"

	"nomad-driver-elastic/internal/core/run"
)

// play returns a world in which two members train, after some more commands.
func play(t *testing.T, commands string) *World {
	t.Helper()
	var script Script
	if story, err := script.Play("run count=2 np=1:2\nwait 1m\n" + commands); err != nil {
		t.Fatalf("%s%v", story, err)
	}
	return script.w
}

func wantBroken(t *testing.T, w *World, want string) {
	t.Helper()
	if err := w.Err(); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("the verdict is %v; want %q", err, want)
	}
}

func TestAMemberIsNotUnreachableBecauseItSaysSo(t *testing.T) {
	w := play(t, "wait 1s")
	b := w.truth.agents["b"]
	Member{b}.SetConditions(Slow)
	b.SetCutOff(true)
	w.noteReachability()
	if b.unreachableSince(0) {
		t.Error("it counts as unreachable, although none of its requests was delayed")
	}
	wantBroken(t, w, "says that it is cut off")
}

// goBack has Consul accept a record in which the run is back before its first generation.
func goBack(w *World) {
	earlier := *w.Record()
	earlier.Phase, earlier.Generation, earlier.Incident = run.Forming, run.Generation{}, nil
	w.checkRecord(&earlier)
}

func TestTheChecksReturnOnceALossIsMadeGood(t *testing.T) {
	const loss = "freeze-agent a\nfreeze-agent b\nconsul wiped\nwait 1s\nconsul up\nwait 1s\nheal a\nheal b\n"
	during := play(t, loss+"wait 1s")
	goBack(during)
	if err := during.Err(); err != nil {
		t.Errorf("while a member may still put an old record back: %v", err)
	}
	after := play(t, loss+"wait 10s")
	goBack(after)
	wantBroken(t, after, "the run went back")
}

func TestAMemberThatWasShownTheRecordMustRememberIt(t *testing.T) {
	w := play(t, "wait 1s")
	for _, a := range w.agents {
		a.loop = a.newLoop()
	}
	w.WipeConsul()
	if w.truth.historyLost {
		t.Error("the checks are off because the members have forgotten what they read")
	}
}

func TestABackoffThatIsMissingOrNeedlessIsNoticed(t *testing.T) {
	for job, want := range map[string]string{"count=2 old": "waited only", "count=2": "at most waited"} {
		var script Script
		if story, err := script.Play("run ban_after=0 " + job + "\nwait 1m"); err != nil {
			t.Fatalf("%s%v", story, err)
		}
		// The oracle takes the members for the other kind.
		for _, a := range script.w.agents {
			a.old = !a.old
		}
		_, _ = script.Play("crash a\nwait 1s\ncrash a")
		wantBroken(t, script.w, want)
	}
}
