package golden_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"nomad-driver-elastic/internal/agent/api"
	"nomad-driver-elastic/internal/agent/api/taskexec"
	"nomad-driver-elastic/internal/agent/peer"
	"nomad-driver-elastic/internal/base/wake"
	"nomad-driver-elastic/internal/base/workerlog"
	"nomad-driver-elastic/internal/core/framework"
	"nomad-driver-elastic/internal/core/jobspec"
	"nomad-driver-elastic/internal/core/run"
	"nomad-driver-elastic/internal/testkit/golden"
)

// resultOf lays out the state directory of an agent that is gone, and asks for its result as a driver does.
func resultOf(t *testing.T, r golden.Release, name string) api.Result {
	files, err := fs.Sub(r, name)
	must(t, err)
	dir := t.TempDir()
	must(t, os.CopyFS(dir, files))
	must(t, os.WriteFile(filepath.Join(dir, "lock"), nil, 0o600))
	return api.Attach(api.Ref{Dir: api.StateDir(dir)}).Result()
}

func TestStateDirectory(t *testing.T) {
	golden.Each(t, func(t *testing.T, r golden.Release) {
		golden.Whole(t, r.Read("agent/ended/result"), resultOf(t, r, "agent/ended"))
		if result := resultOf(t, r, "agent/crashed"); result.Code != 1 || !strings.Contains(result.Message, "SIGABRT: abort") {
			t.Errorf("an agent that crashed gives %+v", result)
		}
	})
}

// linesOpenAs decodes each line of a file as a T.
func linesOpenAs[T any](t *testing.T, r golden.Release, name string) {
	t.Helper()
	for line := range bytes.Lines(r.Read(name)) {
		var value T
		must(t, json.Unmarshal(line, &value))
		golden.Whole(t, line, value)
	}
}

func TestBodiesOnTheAgentsSocket(t *testing.T) {
	golden.Each(t, func(t *testing.T, r golden.Release) {
		linesOpenAs[api.Status](t, r, "agent/v1/status-reply.json")
		linesOpenAs[api.Event](t, r, "agent/v1/events-reply.json")
		linesOpenAs[api.StopRequest](t, r, "agent/v1/stop-request.json")
		linesOpenAs[api.SignalRequest](t, r, "agent/v1/signal-request.json")
		linesOpenAs[taskexec.Request](t, r, "agent/v1/exec-request.json")
		linesOpenAs[taskexec.Input](t, r, "agent/v1/exec-input.json")
		linesOpenAs[taskexec.Output](t, r, "agent/v1/exec-reply.json")
	})
}

// The lease of the job that make golden runs.
const capturedLease = 30 * time.Second

func beaconsMember(r golden.Release) string {
	return strings.Fields(string(r.Read("agent/beacon.bin")))[1]
}

func TestReleasedBeaconIsHeard(t *testing.T) {
	golden.Each(t, func(t *testing.T, r golden.Release) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		defer listener.Close()
		monitor := peer.NewMonitor(capturedLease, wake.New())
		monitor.Watch([]run.Contact{{Member: beaconsMember(r), Beacon: listener.Addr().String()}})
		defer monitor.Watch(nil)
		conn, err := listener.Accept()
		must(t, err)
		defer conn.Close()
		_, err = conn.Write(r.Read("agent/beacon.bin"))
		must(t, err)

		// Only a change for the worse is signalled, so this polls.
		for len(monitor.Links()) == 0 {
			time.Sleep(time.Millisecond)
		}
		if link := monitor.Links()[beaconsMember(r)]; !link.Heard || link.Closed || link.Silent || link.CutOff {
			t.Errorf("the link is %+v", link)
		}
	})
}

func TestBeaconSendsWhatAReleaseExpects(t *testing.T) {
	golden.Each(t, func(t *testing.T, r golden.Release) {
		beacon, err := peer.Listen("127.0.0.1", beaconsMember(r), capturedLease)
		must(t, err)
		defer beacon.Close()
		conn, err := net.Dial("tcp", beacon.Address())
		must(t, err)
		defer conn.Close()
		must(t, conn.SetDeadline(time.Now().Add(time.Minute)))
		want := r.Read("agent/beacon.bin")
		got := make([]byte, len(want))
		if _, err := io.ReadFull(conn, got); err != nil || !bytes.Equal(got, want) {
			t.Errorf("got %q (%v), want %q", got, err, want)
		}
	})
}

func TestLogMarkers(t *testing.T) {
	golden.Each(t, func(t *testing.T, r golden.Release) {
		var got []workerlog.Marker
		for line := range strings.Lines(string(r.Read("agent/log-markers.txt"))) {
			marker, ok := workerlog.ParseMarker(line)
			if !ok || fmt.Sprintln(marker) != line {
				t.Errorf("%q reads as %v, %v", line, marker, ok)
			}
			got = append(got, marker)
		}
		want := []workerlog.Marker{{Generation: 1}, {Generation: 1, Continued: true}, {Generation: 2}}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
	})
}

// Users' programs read the world file, so the same generation must still give all that it gave.
func TestWorldFile(t *testing.T) {
	golden.Each(t, func(t *testing.T, r golden.Release) {
		var record run.Run
		must(t, json.Unmarshal(r.Read("consul/run.json"), &record))
		task := framework.Task{
			Config: jobspec.Config{Command: "train", Framework: "torch", Role: "trainer"}, Job: "train", Workers: 1,
		}
		launches, err := framework.Workers(task, record.Generation, 1, "/shared")
		must(t, err)
		golden.Whole(t, r.Read("agent/world.json"), json.RawMessage(launches[0].Files["world.json"]))
	})
}
