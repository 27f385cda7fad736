package logs

import (
	"errors"
	"testing"
	"time"

	"nomad-driver-elastic/internal/cli/remote"
)

func TestAFollowerBacksOffWhileNothingCanBeRead(t *testing.T) {
	var reader Reader
	read := func(facts remote.Facts) {
		if err := reader.Read(t.Context(), &facts); err != nil {
			t.Fatal(err)
		}
	}
	for name, round := range map[string]func(){
		"Consul is away": func() {},
		"Nomad is away":  func() { read(remote.Facts{NomadErr: errors.New("away")}) },
	} {
		var pause time.Duration
		for range 10 {
			round()
			pause = reader.Pause()
		}
		if pause < time.Second || pause > minPause+maxRetryPause {
			t.Errorf("while %s, it pauses for %s", name, pause)
		}
		read(remote.Facts{})
		if pause := reader.Pause(); pause != minPause {
			t.Errorf("afterwards it pauses for %s", pause)
		}
	}
}
