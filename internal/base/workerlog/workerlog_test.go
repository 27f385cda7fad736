package workerlog

import "testing"

func TestMarkerRoundTrip(t *testing.T) {
	for line, want := range map[string]Marker{
		"--- elastic/1: generation 3, rank 5 ---":             {Generation: 3, Rank: 5},
		"--- elastic/1: generation 12, rank 0, continued ---": {Generation: 12, Continued: true},
	} {
		if got, ok := ParseMarker(line + "\n"); !ok || got != want || got.String() != line {
			t.Errorf("ParseMarker(%q) = %v, %v", line, got, ok)
		}
	}
}

func TestOrdinaryOutputIsNoMarker(t *testing.T) {
	for _, line := range []string{
		"", "step 3",
		"x --- elastic/1: generation 3, rank 5 ---",
		"--- elastic/1: generation 3, rank -5 ---",
		"--- elastic/1: generation 99999999999999999999999, rank 5 ---",
	} {
		if got, ok := ParseMarker(line); ok {
			t.Errorf("ParseMarker(%q) = %v", line, got)
		}
	}
}

func FuzzParseMarker(f *testing.F) {
	f.Add("--- elastic/1: generation 3, rank 5, continued ---\n")
	f.Fuzz(func(t *testing.T, line string) {
		if marker, ok := ParseMarker(line); ok {
			if again, ok := ParseMarker(marker.String()); !ok || again != marker {
				t.Errorf("%q parsed as %v, then as %v", line, marker, again)
			}
		}
	})
}

func FuzzParseFileName(f *testing.F) {
	for _, file := range []string{"workerlog.0", "serverlog.11.4", "workerlog.0.0", "train.stdout.0"} {
		f.Add(file)
	}
	f.Fuzz(func(t *testing.T, file string) {
		if name, age, ok := ParseFileName(file); ok && Rotated(name, age) != file {
			t.Errorf("%q parsed as %q of age %d", file, name, age)
		}
	})
}
