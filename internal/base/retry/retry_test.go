package retry

import (
	"testing"
	"time"
)

func TestPausesGrowVaryAndStartOver(t *testing.T) {
	const first, longest = 100 * time.Millisecond, 3 * time.Second
	pauses, firsts := New(first, longest), map[time.Duration]bool{}
	for range 50 {
		pause := pauses.Next()
		firsts[pause] = true
		if pause < first/2 || pause > first*3/2 {
			t.Fatalf("the first pause is %s", pause)
		}
		for failures := 2; failures < 100; failures++ {
			if pause = pauses.Next(); pause > longest || (failures > 6 && pause < longest/3) {
				t.Fatalf("the pause after %d failures is %s", failures, pause)
			}
		}
		pauses.Reset()
	}
	if len(firsts) < 40 {
		t.Errorf("only %d of 50 first pauses differ", len(firsts))
	}
}
