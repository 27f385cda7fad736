package agent

import (
	"log/slog"
	"path/filepath"
	"time"

	"nomad-driver-elastic/internal/agent/worker/output"
)

// The agent's log lies beside the workers' logs, where it outlasts the task and `nomad alloc fs` reads it.
const (
	logName     = "agent.log"
	logFiles    = 2
	logMaxBytes = 512 << 10
	// logCloseTime bounds the wait for the last lines.
	logCloseTime = time.Second
)

// decisionLog is written like a worker's log: as the task's user, and never holding anything up.
type decisionLog struct{ spool *output.Spool }

// openLog makes the log in dir the default logger.
func openLog(dir string, asUser func(func() error) error) decisionLog {
	file := &output.LogFile{Path: filepath.Join(dir, logName), MaxFiles: logFiles, MaxBytes: logMaxBytes, AsUser: asUser}
	// The log itself marks lines that were dropped. That is not worth one of the task's ten events.
	log := decisionLog{output.NewSpool(logName, file, func(string) {})}
	slog.SetDefault(slog.New(slog.NewTextHandler(log, nil)))
	return log
}

func (l decisionLog) Write(line []byte) (int, error) {
	l.spool.Put(line)
	return len(line), nil
}

func (l decisionLog) close() {
	if l.spool != nil {
		l.spool.Close(time.Now().Add(logCloseTime))
	}
}
