package worker

import (
	"path/filepath"
	"sync"
	"time"

	"nomad-driver-elastic/internal/agent/worker/output"
	"nomad-driver-elastic/internal/base/workerlog"
)

// logs holds the destinations of the workers' output.
type logs struct {
	config  Config
	report  func(string)
	console [2]*output.Spool

	mu    sync.Mutex
	files map[string]spooledFile
}

type spooledFile struct {
	spool *output.Spool
	file  *output.LogFile
}

func newLogs(c Config, report func(string)) *logs {
	return &logs{config: c, report: report, files: map[string]spooledFile{}, console: [2]*output.Spool{
		output.Stdout: output.NewSpool("the task's stdout", c.Stdout, report),
		output.Stderr: output.NewSpool("the task's stderr", c.Stderr, report),
	}}
}

// begin marks the start of a worker in its log, and returns the route for its output.
func (l *logs) begin(name string, marker workerlog.Marker) output.Route {
	l.mu.Lock()
	defer l.mu.Unlock()
	log, ok := l.files[name]
	if !ok {
		task := l.config.Task
		log.file = &output.LogFile{
			Path:     filepath.Join(task.LogDir, name),
			MaxFiles: task.Config.LogMaxFiles,
			MaxBytes: task.Config.LogMaxBytes,
			AsUser:   l.config.Sandbox.AsUser,
		}
		log.spool = output.NewSpool(name, log.file, l.report)
		l.files[name] = log
	}
	log.spool.PutAlways([]byte(marker.String() + "\n"))
	return output.Route{Log: log.spool, Console: l.console, Prefix: workerlog.Prefix(marker.Rank)}
}

func (l *logs) close(deadline time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var closing sync.WaitGroup
	for _, spool := range l.console {
		closing.Go(func() { spool.Close(deadline) })
	}
	for _, log := range l.files {
		closing.Go(func() {
			if log.spool.Close(deadline) {
				log.file.Close()
			}
		})
	}
	closing.Wait()
}
