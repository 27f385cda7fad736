package cli

import (
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

const (
	barWidth = 30
	// A terminal gets a bar that is drawn again. A log gets a line now and then.
	barPace, linePace = 100 * time.Millisecond, 10 * time.Second
)

type progressBar struct {
	console *console
	shownAt time.Time
}

func (c *console) progressBar() *progressBar { return &progressBar{console: c} }

func (b *progressBar) show(step string, done, total int64) {
	redraws, done := b.console.redraws(), min(done, total)
	if b.shownAt.IsZero() && !redraws {
		b.shownAt = time.Now()
	}
	if since := time.Since(b.shownAt); since < barPace || since < linePace && !redraws {
		return
	}
	b.shownAt = time.Now()
	amount := fmt.Sprintf("%s of %s", humanize.IBytes(uint64(done)), humanize.IBytes(uint64(total)))
	if !redraws {
		b.console.say("%s: %s", step, amount)
		return
	}
	bar := strings.Repeat("=", int(barWidth*done/max(total, 1)))
	_ = b.console.write(fmt.Sprintf("\r\x1b[2K%-11s [%-*s] %s", step, barWidth, bar, amount))
}

func (b *progressBar) clear() {
	if b.console.redraws() && !b.shownAt.IsZero() {
		_ = b.console.write("\r\x1b[2K")
	}
}
