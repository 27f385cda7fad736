package run

import (
	"strings"
	"testing"
)

func TestParseNP(t *testing.T) {
	for text, want := range map[string]NP{"3": {3, 3}, " 2 : 8\n": {2, 8}, "4:4": {4, 4}, "1:8192": {1, MaxMembers}} {
		if got, err := ParseNP(text); got != want || err != nil {
			t.Errorf("ParseNP(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
	for text, want := range map[string]string{
		"": "whole number", "a": "whole number", "2:": "whole number", ":2": "whole number", "1:2:3": "whole number", "1.5": "whole number",
		"0": "at least 1", "-1:2": "at least 1", "4:2": "greater than", "8193": "limit is 8192",
	} {
		if _, err := ParseNP(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("ParseNP(%q) gives %v; want an error with %q", text, err, want)
		}
	}
}

func FuzzParseNP(f *testing.F) {
	for _, text := range []string{"3", " 2 : 8 ", "4:2", "2:", "+1", "99999999999999999999"} {
		f.Add(text, uint8(2), uint16(5))
	}
	f.Fuzz(func(t *testing.T, text string, stepLess1 uint8, members uint16) {
		np, err := ParseNP(text)
		if err != nil {
			return
		}
		if again, err := ParseNP(np.String()); again != np || err != nil || np.Min < 1 || np.Min > np.Max || np.Max > MaxMembers {
			t.Fatalf("%q gives %#v, which reads back as %#v, %v", text, np, again, err)
		}
		step, want := int(stepLess1)+1, 0
		for size := np.Min; size <= min(np.Max, int(members)); size++ {
			if size%step == 0 {
				want = size
			}
		}
		if got := np.Fit(int(members), step); got != want {
			t.Fatalf("%d members in steps of %d fill %d of %s; want %d", members, step, got, np, want)
		}
	})
}
