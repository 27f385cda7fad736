package store

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"nomad-driver-elastic/internal/core/run"
)

var awkwardNames = []string{"train", "train2", "Train", "train/periodic-17", "a b", "训练", ".", "..", "a%2Fb", "a~2Fb", "a?b#c", strings.Repeat("long", 30)}

func TestJobsWithAwkwardNamesStayApartInConsul(t *testing.T) {
	client, prefix := newJob(t).client, "names"
	var ids []JobID
	for i, name := range awkwardNames {
		ids = append(ids, JobID{"default", name})
		check(t, Open(client, prefix, ids[i]).SetNP(t.Context(), "np", run.NP{Min: i + 1, Max: i + 1}))
	}
	listed, err := List(t.Context(), client, prefix)
	check(t, err)
	for i, id := range ids {
		keys := readAll(t, Open(client, prefix, id)).NP
		if np, _ := run.ParseNP(keys["np"].Value); np.Min != i+1 || !slices.Contains(listed, id) {
			t.Errorf("job %q has %v, and the list has %q", id.Job, keys, listed)
		}
	}
}

func FuzzKeyNames(f *testing.F) {
	for i, name := range awkwardNames[1:] {
		f.Add("default", name, awkwardNames[i])
	}
	label := regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)
	segment := regexp.MustCompile(`^[A-Za-z0-9_~-][A-Za-z0-9_~.-]*$`)
	f.Fuzz(func(t *testing.T, namespace, name, other string) {
		if read, ok := unescape(other); ok && escape(read) != other {
			t.Errorf("%q passes for the segment of %q", other, read)
		}
		if name == "" {
			return
		}
		if read, ok := unescape(escape(name)); !ok || read != name || !segment.MatchString(escape(name)) {
			t.Errorf("%q becomes %q, which reads back as %q", name, escape(name), read)
		}
		a, b := JobID{namespace, name}, JobID{namespace, other}
		if a != b && strings.HasPrefix(a.Dir("p"), b.Dir("p")) {
			t.Errorf("the keys of %q lie among those of %q", name, other)
		}
		if !label.MatchString(a.Service()) {
			t.Errorf("%q has the service %q, which is no DNS label", name, a.Service())
		}
	})
}
