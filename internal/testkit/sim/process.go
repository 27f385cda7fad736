package sim

import "time"

// process is something that can be frozen, and then catches up in any order.
type process struct {
	w       *World
	gone    bool
	frozen  bool
	backlog []func()
}

func (p *process) after(d time.Duration, do func()) {
	p.w.after(d, func() {
		switch {
		case p.gone:
		case p.frozen:
			p.backlog = append(p.backlog, do)
		default:
			do()
		}
	})
}

func (p *process) setFrozen(frozen bool) {
	p.frozen = frozen
	if !frozen {
		for _, do := range p.backlog {
			p.after(p.w.between(0, 5*ms), do)
		}
		p.backlog = nil
	}
}
