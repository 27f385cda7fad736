//go:build golden

package e2e

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/agent/api"
	"nomad-driver-elastic/internal/core/run"
	"nomad-driver-elastic/internal/dev/devcluster"
)

// TestCaptureGoldenFiles is make golden. It runs a release's own programs, and copies the bytes that they write.
func TestCaptureGoldenFiles(t *testing.T) {
	for _, r := range releases {
		final := filepath.Join(repo, "internal/testkit/golden/testdata", r.name())
		if _, err := os.Stat(final); err == nil {
			t.Logf("%s is there already", final)
			continue
		}
		released, dir := r.build(t), t.TempDir()
		part := func(name string, options devcluster.Options, work func(capture)) bool {
			return t.Run(r.name()+"/"+name, func(t *testing.T) {
				options.Tools, options.Client.FirstRelease = released, true
				work(capture{privateCluster(t, options), r, dir})
			})
		}
		complete := part("task", devcluster.Options{Root: true, Client: devcluster.ClientOptions{
			Device: `nvidia = false
				device {
					vendor      = "example"
					type        = "npu"
					paths       = ["/dev/full", "/dev/random", "/dev/zero"]
					visible_env = "NPU_VISIBLE_DEVICES"
				}`,
		}}, capture.task) &&
			part("drivers", devcluster.Options{Client: devcluster.ClientOptions{
				Config: "client { memory_total_mb = 1000 }", Driver: "keep_ended = \"40s\"\ngang { yield_after = \"1s\" }",
			}}, capture.drivers) &&
			part("pages", devcluster.Options{}, capture.pages)
		if complete {
			must(t, os.CopyFS(final, os.DirFS(dir)))
		}
	}
}

type capture struct {
	*cluster
	release release
	dir     string
}

func (c capture) keep(name string, data []byte) {
	c.t.Helper()
	if len(data) == 0 {
		c.t.Fatalf("%s is empty", name)
	}
	must(c.t, os.MkdirAll(filepath.Join(c.dir, path.Dir(name)), 0o755))
	must(c.t, os.WriteFile(filepath.Join(c.dir, name), data, 0o644))
}

func (c capture) read(pattern string) []byte {
	c.t.Helper()
	paths, _ := filepath.Glob(pattern)
	if len(paths) != 1 {
		c.t.Fatalf("%s matches %q", pattern, paths)
	}
	data, err := os.ReadFile(paths[0])
	must(c.t, err)
	return data
}

// keepKey waits until a key in Consul holds every part.
func (c capture) keepKey(name, key string, parts ...string) {
	c.t.Helper()
	eventually(c.t, key, func() error {
		pair, _, err := c.Consul.KV().Get(key, nil)
		if err != nil || pair == nil {
			return errors.Join(err, errors.New("it is missing"))
		}
		c.keep(name, pair.Value)
		return containsAll(string(pair.Value), parts...)
	})
}

// fromNomadsState returns the JSON object that starts with prefix in the Nomad client's database.
func (c capture) fromNomadsState(prefix string) json.RawMessage {
	c.t.Helper()
	state := c.read(filepath.Join(c.Clients[0].Dir, "data/client/state.db"))
	start := bytes.Index(state, []byte(prefix))
	if start < 0 {
		c.t.Fatalf("Nomad has stored no %s", prefix)
	}
	var value json.RawMessage
	must(c.t, json.NewDecoder(bytes.NewReader(state[start:])).Decode(&value))
	return value
}

func (c capture) stateDir(seat run.Seat) string {
	return filepath.Join(c.Clients[0].Dir, "state", seat.Member)
}

// task follows one job through a failure, a resize, an operator's commands and its end.
func (c capture) task() {
	client := c.Clients[0]
	c.waitDevices(3)
	j := c.run(spec{
		ID: "train", Framework: "torch", Task: wantDevices("example/npu", 1, "") + "\nkill_timeout = \"40s\"",
		Config: `np = "1:2"
			lease            = "30s"
			max_restarts     = 1
			restart_refill   = "1h"
			fatal_exit_codes = [64]
			log_max_size_mb  = 1`,
		Script: `trap : USR1; cp "$ELASTIC_WORLD_FILE" "$SHARED/world-$ELASTIC_RANK.json"
			[ "$ELASTIC_GENERATION" = 1 ] && { seq 200000; echo 'ValueError: loss is NaN'; exit 3; }
			echo "training in generation $ELASTIC_GENERATION"; ` + untilDone + `; echo 'out of luck'; exit 64`,
	})
	seat := j.waitGeneration(1, 1).Seats[0]
	alloc := j.runningAlloc()
	c.keep("driver/handle.json", c.fromNomadsState(`{"agent":`))
	c.keep("device/grant.json", c.fromNomadsState(`{"format":1,"vendor":`))
	c.keep("device/inventory.json", c.read(fmt.Sprintf("/proc/%d/root/run/nomad-device-elastic/*.json", client.Pid())))
	j.waitLog("training in generation 2")
	logs := j.logFiles("train/workerlog.0.1", nil) + j.logFiles("train/workerlog.0", nil)
	c.keep("agent/log-markers.txt", []byte(strings.Join(regexp.MustCompile(`(?m)^--- .*\n`).FindAllString(logs, -1), "")))
	c.beacon(seat)

	agent := recordSocket(c.t, c.stateDir(seat))
	// A new driver connects afresh, and so through the recorder.
	must(c.t, client.Restart(c.t.Context()))
	j.scale(2)
	second := j.waitGeneration(2, 2).Seats[1]
	j.waitLog("[rank 1] training in generation 3")
	c.keep("agent/world.json", c.read(filepath.Join(j.Dir, "world-1.json")))
	c.keepKey("consul/run.json", j.key("run"))
	c.keepKey("consul/np.txt", j.key("np"))
	c.keepKey("consul/member.json", j.key("members/"+seat.Member), `"started":3`)
	for name, args := range map[string][]string{"status": {"status", "--json", j.ID}, "status-list": {"status", "--json"}} {
		command := c.elastic(args...)
		command.Path = c.release.elastic()
		c.keep("cli/"+name+".json", []byte(command.prints()))
	}

	_, err := api.Attach(api.Ref{Dir: api.StateDir(c.stateDir(seat))}).Status(c.t.Context())
	must(c.t, err)
	c.cli("nomad", "alloc", "signal", "-s", "SIGUSR1", seat.Alloc)
	sizes := make(chan nomad.TerminalSize, 1)
	sizes <- nomad.TerminalSize{Height: 31, Width: 97}
	_, err = c.Nomad.Allocations().Exec(c.t.Context(), alloc, "train", true, []string{"sh", "-c", "read line; sleep 1; exit 7"},
		strings.NewReader("typed\n"), io.Discard, io.Discard, sizes, j.query())
	must(c.t, err)

	// With the driver away, the agents' state directories stay.
	client.Stop(syscall.SIGINT)
	first, crashing := j.agentPid(seat.Alloc), j.agentPid(second.Alloc)
	must(c.t, syscall.Kill(crashing, syscall.SIGABRT))
	j.waitGeneration(3, 1)
	j.finish()
	j.waitGone(first, crashing)
	c.keep("agent/ended/result", c.read(filepath.Join(c.stateDir(seat), "result")))
	c.keep("agent/crashed/result", c.read(filepath.Join(c.stateDir(second), "result")))
	// The rest of the dump is more goroutines.
	c.keep("agent/crashed/log", c.read(filepath.Join(c.stateDir(second), "log"))[:2000])
	c.keepKey("consul/run-failed.json", j.key("run"), `"failed"`)
	must(c.t, client.Start(c.t.Context()))
	j.waitEnded(2)

	stopped := c.run(spec{ID: "stopped", Script: untilDone})
	stopping := recordSocket(c.t, c.stateDir(stopped.waitGeneration(0, 1).Seats[0]))
	stopped.stop(false)
	stopped.waitEnded(1)

	for route, from := range map[string]*recorder{
		"status": agent, "events": agent, "signal": agent, "exec": agent, "stop": stopping,
	} {
		for name, body := range from.bodies(c.t, "/v1/"+route) {
			if len(body) > 0 {
				c.keep("agent/v1/"+route+"-"+name+".json", body)
			}
		}
	}
}

// beacon keeps the greeting, the pace and one beat.
func (c capture) beacon(seat run.Seat) {
	conn, err := net.Dial("tcp", seat.Beacon)
	must(c.t, err)
	defer conn.Close()
	stream := bufio.NewReader(conn)
	greeting, err := stream.ReadBytes('\n')
	must(c.t, err)
	rest := make([]byte, 5)
	_, err = io.ReadFull(stream, rest)
	must(c.t, err)
	c.keep("agent/beacon.bin", append(greeting, rest...))
}

// drivers keeps what the drivers write for each other.
func (c capture) drivers() {
	idle := c.run(spec{ID: "idle", Script: untilDone, Task: "resources { memory = 250 }"})
	idle.waitGeneration(0, 1)
	idle.stop(false)
	c.keepKey("consul/janitor.json", "elastic/.janitor", `"idle"`)
	_, younger := c.deadlock("")
	c.keepKey("consul/yield.json", "elastic/.yield/default/"+younger.ID, `"yielded"`)
}

// pages runs the smallest job whose seats are stored apart from its run record.
func (c capture) pages() {
	const members = 49
	j := c.run(spec{ID: "large", Count: members, Config: `lease = "1m"`, Script: "exec sleep 1000"})
	j.waitGeneration(0, members)
	c.keepKey("consul/paged/run.json", j.key("run"), "seat_pages")
	pages, _, err := c.Consul.KV().List(j.key("seats/"), nil)
	must(c.t, err)
	for _, page := range pages {
		c.keep("consul/paged/seats/"+path.Base(page.Key), page.Value)
	}
}

// recorder stands between an agent's socket and its callers.
type recorder struct{ calls chan *recordedCall }

type recordedCall struct{ request, reply liveText }

func recordSocket(t testing.TB, dir string) *recorder {
	socket, moved := filepath.Join(dir, "socket"), filepath.Join(dir, "s")
	must(t, os.Rename(socket, moved))
	listener, err := net.Listen("unix", socket)
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	r := &recorder{calls: make(chan *recordedCall, 1000)}
	relay := func(to, from net.Conn, record io.Writer) {
		_, _ = io.Copy(to, io.TeeReader(from, record))
		_ = to.Close()
	}
	go func() {
		for {
			caller, err := listener.Accept()
			if err != nil {
				return
			}
			agent, err := net.Dial("unix", moved)
			if err != nil {
				_ = caller.Close()
				continue
			}
			call := &recordedCall{}
			r.calls <- call
			go relay(agent, caller, &call.request)
			go relay(caller, agent, &call.reply)
		}
	}()
	return r
}

// bodies returns the first call of a route: its request and reply, and the input that followed the request.
func (r *recorder) bodies(t testing.TB, route string) map[string][]byte {
	all := func(from io.Reader) []byte {
		// A stream of events has no proper end.
		data, _ := io.ReadAll(from)
		return data
	}
	for range len(r.calls) {
		call := <-r.calls
		r.calls <- call
		sent := bufio.NewReader(strings.NewReader(call.request.String()))
		received := bufio.NewReader(strings.NewReader(call.reply.String()))
		request, err := http.ReadRequest(sent)
		if err != nil || request.URL.Path != route {
			continue
		}
		reply, err := http.ReadResponse(received, request)
		must(t, err)
		defer reply.Body.Close()
		bodies := map[string][]byte{"request": all(request.Body), "reply": all(reply.Body)}
		if reply.StatusCode == http.StatusSwitchingProtocols {
			bodies["input"], bodies["reply"] = all(sent), all(received)
		}
		return bodies
	}
	t.Fatalf("nobody called %s", route)
	return nil
}
