package hang

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func second(n int) time.Time { return time.Unix(1000+int64(n), 0) }

func TestJudge(t *testing.T) {
	printing := func(format string) func(*Progress) {
		return func(p *Progress) {
			for i := range 4 {
				p.Printed(fmt.Appendf(nil, format+"\n", 7*i), second(i))
			}
		}
	}
	training := printing("step %3d loss 0.25")
	for name, c := range map[string]struct {
		did  func(*Progress)
		now  int
		want Verdict
	}{
		"training":                     {training, 12, Verdict{}},
		"stopped training":             {training, 13, Verdict{Quiet: true}},
		"stopped with a progress bar":  {printing("Epoch 1: %d%%|██   | [3.1it/s]"), 13, Verdict{Quiet: true}},
		"a silent start":               {func(*Progress) {}, 99, Verdict{Quiet: true, Starting: true}},
		"a download, then a compile":   {printing("Downloading: %d%%"), 99, Verdict{Quiet: true, Starting: true}},
		"a start that takes too long":  {printing("Downloading: %d%%"), 100, Verdict{Quiet: true}},
		"a banner":                     {func(p *Progress) { p.Printed([]byte("batch size 8\nepochs: 3\nloss: mse\n"), second(0)) }, 99, Verdict{Quiet: true, Starting: true}},
		"a slow write":                 {func(p *Progress) { training(p); p.Moved(100, second(40)) }, 45, Verdict{}},
		"a stale heartbeat":            {func(p *Progress) { p.Touched(second(0)); training(p) }, 10, Verdict{Quiet: true, Stalled: true}},
		"a stale heartbeat and a log":  {func(p *Progress) { p.Touched(second(0)); p.Moved(4096, second(9)) }, 10, Verdict{Quiet: true, Stalled: true}},
		"a checkpoint":                 {func(p *Progress) { p.Touched(second(0)); p.Moved(1<<20, second(40)) }, 45, Verdict{Saving: true}},
		"heartbeats just after it end": {func(p *Progress) { p.Moved(1<<20, second(40)); p.Touched(second(41)) }, 42, Verdict{Saving: true}},
	} {
		p := NewProgress(Limits{Hang: 10 * time.Second, Start: 100 * time.Second}, second(0))
		c.did(p)
		if got := Judge([]*Progress{p}, second(c.now)); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

const faulthandlerDump = `Fatal Python error: Aborted

Thread 0x00007f01 (most recent call first):
  File "/usr/lib/python3.13/threading.py", line 359 in wait

Current thread 0x00007f00 (most recent call first):
  File "/env/lib/python3.13/site-packages/torch/distributed/distributed_c10d.py", line 3913 in all_reduce
  File "/job/train.py", line 25 in <module>

Extension modules: torch._C (total: 1)
`

const pySpyDump = `Process 7: python train.py
Python v3.13.1 (/env/bin/python3.13)

Thread 9 (idle): "Thread-1"
    wait (/usr/lib/python3.13/threading.py:359)
Thread 7 (idle): "MainThread"
    all_reduce (/env/lib/python3.13/site-packages/torch/distributed/distributed_c10d.py:3913)
    <module> (/job/train.py:25)
Thread 8 (idle): "Thread-2"
    wait (/usr/lib/python3.13/threading.py:359)
`

func TestStacks(t *testing.T) {
	for _, stack := range []Stack{ParseFaulthandler(faulthandlerDump), ParsePySpy(pySpyDump)} {
		if len(stack) != 2 || !stack.Waiting() || stack[1:].Waiting() ||
			stack.Where() != "in all_reduce (distributed_c10d.py:3913), called from <module> (train.py:25)" {
			t.Errorf("%s\n%s", stack.Where(), stack)
		}
	}
}

func FuzzStacks(f *testing.F) {
	f.Add(faulthandlerDump)
	f.Add(pySpyDump)
	f.Fuzz(func(t *testing.T, dump string) {
		for _, stack := range []Stack{ParseFaulthandler(dump), ParsePySpy(dump)} {
			if strings.Count(stack.String(), "\n") != len(stack) || (stack.Where() == "") != (len(stack) == 0) {
				t.Errorf("stack = %#v", stack)
			}
		}
	})
}
