package store

import (
	"crypto/rand"
	"strings"
	"sync"
	"testing"

	"nomad-driver-elastic/internal/core/run"
)

// rivals returns two jobs of different namespaces that want one name.
func rivals(t *testing.T) [2]*Job {
	namespaced := JobID{"research", strings.ToLower(rand.Text())}
	lookalike := JobID{"default", strings.TrimPrefix(namespaced.Service(), "elastic-")}
	if namespaced.Service() != lookalike.Service() {
		t.Fatalf("%v and %v want different names", namespaced, lookalike)
	}
	return [2]*Job{Open(RealConsul(t), DefaultPrefix, namespaced), Open(RealConsul(t), DefaultPrefix, lookalike)}
}

func nameOf(t *testing.T, j *Job) string {
	name, err := reopen(j).serviceName(t.Context())
	if err != nil {
		t.Error(err)
	}
	return name
}

func TestTheFirstJobKeepsAServiceName(t *testing.T) {
	for order := range 2 {
		jobs := rivals(t)
		first, second := jobs[order], jobs[1-order]
		if got := nameOf(t, first); got != first.id.Service() {
			t.Errorf("the first has %s, want %s", got, first.id.Service())
		}
		own := nameOf(t, second)
		if own == first.id.Service() || len(own) > dnsLabelMax || readAll(t, second).Service != own {
			t.Errorf("the second has %s, and its key says %s", own, readAll(t, second).Service)
		}
		_, err := first.Delete(t.Context(), 0)
		check(t, err)
		if late := nameOf(t, second); late != own {
			t.Errorf("a late member has %s, and the others %s", late, own)
		}
	}
}

func TestAJobOfTheFirstReleaseKeepsItsServiceName(t *testing.T) {
	jobs := rivals(t)
	check(t, jobs[0].SetNP(t.Context(), run.MainNPKey, run.NP{Min: 1, Max: 1}))
	if nameOf(t, jobs[1]) == jobs[0].id.Service() || nameOf(t, jobs[0]) != jobs[0].id.Service() {
		t.Errorf("the names are %s and %s", nameOf(t, jobs[0]), nameOf(t, jobs[1]))
	}
}

func TestMembersThatStartAtOnceAgreeOnTheNames(t *testing.T) {
	for range 10 {
		jobs := rivals(t)
		var names [6]string
		var members sync.WaitGroup
		for i := range names {
			members.Go(func() { names[i] = nameOf(t, jobs[i%2]) })
		}
		members.Wait()
		if names[0] == names[1] || [4]string(names[:4]) != [4]string(names[2:]) {
			t.Fatalf("the members of the two jobs, in turn, have %q", names)
		}
	}
}
