package agent

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestLogRotatesAndKeepsTextOnOneLine(t *testing.T) {
	defer slog.SetDefault(slog.Default())
	dir := t.TempDir()
	log := openLog(dir, func(do func() error) error { return do() })
	for i := range 3 * logFiles * logMaxBytes / 1000 {
		slog.Info("Filler", "number", i, "text", strings.Repeat("x", 1000))
	}
	slog.Info("Event", "text", "one\ntwo\x1b]0;title\a")
	log.spool.Close(time.Now().Add(time.Hour))

	files, err := filepath.Glob(filepath.Join(dir, "*"))
	if err != nil || len(files) != logFiles {
		t.Fatalf("the log is in %q: %v", files, err)
	}
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil || len(text) > logMaxBytes {
			t.Errorf("%s has %d bytes: %v", file, len(text), err)
		}
		want := `msg=Event text="one\ntwo\x1b]0;title\a"` + "\n"
		if filepath.Base(file) == logName && !strings.HasSuffix(string(text), want) {
			t.Errorf("the log ends in %q, want %q", text[max(len(text)-100, 0):], want)
		}
	}
}
