package sandbox

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

const (
	// maxFirstLine is as much of a script as Linux reads.
	maxFirstLine = 256
	// maxScriptWords bounds the search of a command line.
	maxScriptWords = 50
)

// checkScript finds the two ways in which an editor damages a script. Linux's errors name neither.
func checkScript(path string) error {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil // a program may be run without being read
	}
	head, _ := io.ReadAll(io.LimitReader(file, maxFirstLine))
	_ = file.Close()
	line, _, _ := strings.Cut(string(head), "\n")
	isScript := strings.HasPrefix(line, "#!") || strings.HasSuffix(path, ".sh")
	switch {
	case strings.HasPrefix(line, "\ufeff#!"):
		return errors.New("it has a byte order mark (BOM) before #!; save it as UTF-8 without one")
	// env -S takes the carriage return for a space.
	case isScript && strings.HasSuffix(line, "\r") && !strings.Contains(line, "env -S"):
		return errors.New("it has Windows line ends (CRLF); save it with LF, or run dos2unix on it")
	}
	return nil
}

// CheckScripts looks for a damaged script among the arguments of a wrapper. Python itself reads both forms.
func (s *Sandbox) CheckScripts(argv []string, dir string) error {
	words := strings.Fields(strings.Join(argv, " "))
	return s.AsUser(func() error {
		for _, word := range words[:min(len(words), maxScriptWords)] {
			if strings.HasPrefix(filepath.Base(word), "python") {
				break
			}
			if err := checkScript(within(within(s.spec.TaskDir, dir), strings.Trim(word, `"';`))); err != nil {
				return fmt.Errorf("script %q: %w", word, err)
			}
		}
		return nil
	})
}
