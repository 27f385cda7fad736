package nomadplugin

import (
	"context"
	"errors"
	"time"
)

// Driver is a task driver. A method that takes send streams to Nomad until its context ends.
type Driver interface {
	Fingerprint(ctx context.Context, send func(Fingerprint) error) error
	TaskEvents(ctx context.Context, send func(TaskEvent) error) error

	// StartTask fails the task for good with any error but a RetryableError.
	StartTask(ctx context.Context, task *Task) (Handle, error)
	// RecoverTask takes up a task that an earlier process of the plugin started.
	RecoverTask(task *Task, handle Handle) error

	// The rest return ErrTaskNotFound for a task that was neither started nor recovered.

	WaitTask(ctx context.Context, id string) (Exit, error)
	// StopTask gets an empty signal unless the task sets kill_signal.
	StopTask(ctx context.Context, id string, timeout time.Duration, signal string) error
	DestroyTask(ctx context.Context, id string, force bool) error
	SignalTask(ctx context.Context, id, signal string) error
	InspectTask(ctx context.Context, id string) (TaskStatus, error)
	TaskStats(ctx context.Context, id string, interval time.Duration, send func(TaskUsage) error) error
	// ExecTask runs a script check. The context ends at the check's timeout.
	ExecTask(ctx context.Context, id string, argv []string) (ExecOutput, Exit, error)
	// ExecTaskStreaming is nomad alloc exec.
	ExecTaskStreaming(ctx context.Context, id string, command ExecCommand, stream ExecStream) (Exit, error)
}

// ErrTaskNotFound has the text by which Nomad recognises it.
var ErrTaskNotFound = errors.New("task not found for given id")

// RetryableError is a failure to start a task that may be gone when Nomad tries again.
type RetryableError struct{ Err error }

func (e RetryableError) Error() string { return e.Err.Error() }
func (e RetryableError) Unwrap() error { return e.Err }

// Fingerprint is the state of a driver on its node.
type Fingerprint struct {
	Attributes  map[string]Attribute
	Healthy     bool
	Description string
}

// Handle is what Nomad keeps for a driver while a task runs, and gives back to RecoverTask.
type Handle struct {
	Version int
	State   []byte
}

// TaskEvent is a line in a task's event list.
type TaskEvent struct {
	Task    *Task
	At      time.Time
	Message string
}

// Exit is how a task or a command ended.
type Exit struct {
	Code, Signal int
	OutOfMemory  bool
	// Message goes into a task's Terminated event.
	Message string
}

// TaskStatus describes a task that runs or has ended.
type TaskStatus struct {
	Name      string
	StartedAt time.Time
	// Exit is nil, and EndedAt is zero, while the task runs.
	Exit       *Exit
	EndedAt    time.Time
	Attributes map[string]string
}
