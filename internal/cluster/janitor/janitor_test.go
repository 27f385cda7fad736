package janitor

import (
	"encoding/json"
	"testing"
	"time"
)

func TestParseKeep(t *testing.T) {
	for text, want := range map[string]time.Duration{"": DefaultKeep, "0": 0, "72h": 72 * time.Hour, "1": -1, "-1h": -1, "5ms": -1} {
		if got, err := ParseKeep(text); (err != nil) != (want < 0) || (err == nil && got != want) {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
}

// FuzzLogbook wants nothing believed of a logbook that is damaged, and a later format left alone.
func FuzzLogbook(f *testing.F) {
	f.Add([]byte(`{"format":1,"idle":{"a":{"index":3,"since":"2030-01-02T03:00:00Z"}}}`))
	f.Add([]byte(`{"format":1,"idle":{"a":{"index":3,"since":7}}}`))
	f.Add([]byte(`{"format":2,"idle":[]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		var header struct{ Format int }
		newer := json.Unmarshal(data, &header) == nil && header.Format > logbookFormat
		err := json.Unmarshal(data, &logbook{})
		switch book, usable := decodeLogbook(data); {
		case usable == newer:
			t.Errorf("for format %d, usable is %v", header.Format, usable)
		case (newer || err != nil) && len(book.Idle) > 0:
			t.Errorf("it keeps %v despite format %d and the error %v", book.Idle, header.Format, err)
		}
	})
}
