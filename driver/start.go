package driver

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"nomad-driver-elastic/internal/agent/api"
	"nomad-driver-elastic/internal/base/printable"
	"nomad-driver-elastic/internal/base/wake"
	"nomad-driver-elastic/internal/cluster/client"
	"nomad-driver-elastic/internal/host/sandbox"
	"nomad-driver-elastic/internal/nomadplugin/pb"
)

// nomadPatience is how long a start waits for Nomad's API before it leaves the retry to Nomad.
const nomadPatience = 30 * time.Second

// passing marks an error that may be gone at the next attempt.
type passing struct{ error }

// StartTask returns as soon as the agent is up, without waiting for peers.
func (d *driver) StartTask(ctx context.Context, args *pb.StartArgs) (*pb.StartReply, error) {
	stored, err := d.start(ctx, args.GetTask())
	if err == nil {
		return &pb.StartReply{Result: pb.StartResult_START_RESULT_SUCCESS, Handle: stored}, nil
	}
	task, reason := args.GetTask(), printable.Line(err.Error())
	api.LogRefusal(task.GetAllocDir(), task.GetStdoutPath(), task.GetStderrPath(), reason)
	return nil, startError(reason, errors.As(err, &passing{}))
}

func (d *driver) start(ctx context.Context, config *pb.TaskConfig) (*pb.TaskHandle, error) {
	if _, err := d.task(config.GetId()); err == nil {
		return nil, fmt.Errorf("task %q was started already", config.GetId())
	}
	s, err := d.currentSettings()
	if err != nil {
		return nil, err
	}
	spec, err := d.agentSpec(ctx, s, config)
	if err != nil {
		return nil, err
	}
	if err := s.prepareStateDir(); err != nil {
		return nil, passing{err}
	}
	client, err := api.Launch(spec)
	if err != nil {
		if cleanUp := errors.Join(sandbox.Reclaim(spec.Sandbox), os.RemoveAll(string(spec.Dir))); cleanUp != nil {
			d.log.Warn("cleaning up after a failed start", "task", config.GetId(), "error", cleanUp)
		}
		if !errors.Is(err, api.ErrRefused) {
			err = passing{err}
		}
		return nil, err
	}
	h := handle{
		Agent: client.Ref, Sandbox: spec.Sandbox, Job: spec.Job, Prefix: spec.Prefix, Member: spec.Self.ID,
		Static: spec.Traits.Static, StopSignal: int(spec.Task.Config.StopSignal), StartedAt: time.Now(),
	}
	d.adopt(config, h, client)
	return h.encode(config)
}

// startError exists because Nomad reads only the call's error, and retries only if that carries this detail.
func startError(message string, recoverable bool) error {
	failure, err := status.New(codes.FailedPrecondition, message).WithDetails(&pb.RecoverableError{Recoverable: recoverable})
	if err != nil {
		return errors.New(message)
	}
	return failure.Err()
}

// askNomad repeats a question while Nomad's API is away, and tells the user that it waits.
func (d *driver) askNomad(ctx context.Context, s *settings, config *pb.TaskConfig, ask func(context.Context, *nomad.Client) error) error {
	ctx, cancel := context.WithTimeout(ctx, nomadPatience)
	defer cancel()
	for attempt := 0; ; attempt++ {
		nomadAPI, err := s.nomadClient()
		if err == nil {
			err = ask(ctx, nomadAPI)
		}
		if err == nil || (client.Refused(err) && attempt > 0) {
			return err
		}
		s.rereadFiles()
		if client.Refused(err) {
			continue
		}
		if attempt == 0 {
			d.events.say(config, "Waiting for Nomad's API: "+err.Error())
		}
		if !wake.Sleep(ctx, time.Second) {
			return passing{fmt.Errorf("cannot reach Nomad's API; check the plugin's nomad block: %w", err)}
		}
	}
}
