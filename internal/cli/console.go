package cli

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"

	"nomad-driver-elastic/internal/base/printable"
	"nomad-driver-elastic/internal/cli/display"
	"nomad-driver-elastic/internal/cli/logs"
)

// console is standard output or standard error.
type console struct {
	display.Style
	out io.Writer
	// terminal is nil for a pipe or a file.
	terminal *os.File
	lastNews string
}

func newConsole(out io.Writer) *console {
	c := &console{out: out}
	if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		c.terminal = file
		c.Colour = os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
	}
	return c
}

// write takes text that is already safe to show.
func (c *console) write(text string) error {
	_, err := io.WriteString(c.out, text)
	return err
}

// say writes one line of progress. Losing it is no reason to stop the work that it tells of.
func (c *console) say(format string, args ...any) {
	_ = c.write(printable.Line(fmt.Sprintf(format, args...)) + "\n")
}

// news is say, unless the line is the same as the last news.
func (c *console) news(line string) {
	if line != c.lastNews {
		c.lastNews = line
		c.say("%s", line)
	}
}

// redraw replaces the screen with a frame, cut to fit. Elsewhere it adds the frame.
func (c *console) redraw(frame string) error {
	if !c.redraws() {
		return c.write(frame + "\n")
	}
	lines := strings.Split(strings.TrimSuffix(frame, "\n"), "\n")
	if _, height, err := term.GetSize(int(c.terminal.Fd())); err == nil && height > 2 && len(lines) >= height {
		lines = append(lines[:height-2], fmt.Sprintf("(%d more lines)", len(lines)-height+2))
	}
	// Long lines are clipped, as wrapping would scroll the top away.
	const home, clearLine, clearRest, noWrap, wrap = "\x1b[H", "\x1b[2K", "\x1b[J", "\x1b[?7l", "\x1b[?7h"
	return c.write(home + noWrap + clearLine + strings.Join(lines, "\n"+clearLine) + "\n" + clearRest + wrap)
}

func (c *console) redraws() bool { return c.terminal != nil && os.Getenv("TERM") != "dumb" }

// linePrinter writes workers' output: as it is to a pipe, and made safe to a terminal.
type linePrinter struct {
	*bufio.Writer
	console *console
	// headings puts a line before each generation's output.
	headings   bool
	generation uint64
	lines      int
}

func (c *console) linePrinter(headings bool) *linePrinter {
	return &linePrinter{Writer: bufio.NewWriter(c.out), console: c, headings: headings}
}

// print leaves errors to Flush, which reports the first.
func (p *linePrinter) print(line logs.Line) {
	if p.headings && line.Generation != p.generation {
		p.generation = line.Generation
		_, _ = p.WriteString(p.console.Paint(display.Bold, fmt.Sprintf("--- generation %d ---", line.Generation)) + "\n")
	}
	text := string(line.Text)
	if p.console.terminal != nil {
		text = p.console.Output(text)
	}
	p.lines++
	_, _ = p.WriteString(p.console.RankPrefix(line.Rank) + text + "\n")
}
