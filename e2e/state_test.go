package e2e

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"nomad-driver-elastic/internal/dev/devcluster"
	"nomad-driver-elastic/internal/dev/testimage"
)

const restartsAtOnce = "restart {\nattempts = 5\ndelay = \"1s\"\n}"

func TestReplicatedStateLosesNoWork(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"ddp", "paddle"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			heavy(t)
			j := sharedCluster(t).prepareStateful(kind, "", spec{Count: 2, Config: `np = "1:3"`})
			j.register()
			j.trains(2)
			j.waitEvent("Generation 1 has no training state to resume from")

			j.scale(3)
			j.trainsLosing(3, 0)
			j.waitEvent("Generation 2 resumes at step", "from the members' memory; 0 steps lost")

			j.signalAfterOptimizer(1, syscall.SIGKILL)
			j.trainsLosing(3, 0)

			// The others are blocked in a collective, where no signal handler would run.
			frozen := j.g.Seats[0].Alloc
			j.signalMember(frozen, syscall.SIGSTOP)
			j.trainsLosing(2, 1)
			j.signalMember(frozen, syscall.SIGKILL)

			// Paddle's survivors then abort, with no exception.
			j.touch(fmt.Sprintf("die-early-%d-0", j.g.Number))
			j.trainsLosing(2, 0)

			j.signalMember(j.g.Seats[0].Alloc, syscall.SIGKILL)
			j.trainsLosing(1, 1)
			must(t, containsAll(j.c.elastic("status", j.ID).prints(), "Resumed", "from the members' memory"))

			if events := j.logFiles("train/agent.log", nil); strings.Contains(events, "different weights") {
				t.Errorf("the replicas were taken for different:\n%s", events)
			}
			j.stop(false)
			j.waitEvent("ends with this task. Set state.dir")
		})
	}
}

func TestShardedStateIsReshardedAndSurvivesAMember(t *testing.T) {
	t.Parallel()
	heavy(t)
	dir := openDir(t)
	j := sharedCluster(t).prepareStateful("fsdp", "dir = "+hclString(dir), spec{Count: 2, Group: restartsAtOnce})
	j.setenv("WIDTH", "601")
	j.register()
	j.trains(2)
	for _, count := range []int{3, 2} {
		j.scale(count)
		j.trainsLosing(count, 0)
	}
	snapshot := j.waitSnapshot()
	j.signalMember(j.g.Seats[1].Alloc, syscall.SIGKILL)
	if resumed, _ := j.trains(2); resumed < snapshot {
		t.Errorf("resumed at step %d, before the snapshot", resumed)
	}
	j.waitEvent(fmt.Sprintf("Generation %d resumes", j.g.Number), "from the members' memory")

	j.runAgain(func() { j.Spec.TaskGroups[0].Count = new(1) })
	j.trainsLosing(1, 0)
}

// keepsTheStateOfOneWorker has no survivor to rescue from, as on GPUs. make test-gpu runs it on one.
func keepsTheStateOfOneWorker(c *cluster, s spec) {
	j := c.prepareStateful("ddp", "", s)
	j.register()
	j.trains(1)
	snapshot := j.waitSnapshot()
	must(c.t, syscall.Kill(j.workerPids(j.g.Seats[0])[0], syscall.SIGKILL))
	if resumed, _ := j.trains(1); resumed < snapshot {
		c.t.Errorf("resumed at step %d, before the snapshot of step %d", resumed, snapshot)
	}
}

func TestStateOfOneWorkerComesFromASnapshot(t *testing.T) {
	t.Parallel()
	heavy(t)
	keepsTheStateOfOneWorker(sharedCluster(t), spec{})
}

func TestDurableStateOutlivesEveryMember(t *testing.T) {
	t.Parallel()
	heavy(t)
	dir := openDir(t)
	j := sharedCluster(t).prepareStateful("ddp", "every = \"1s\"\ndir = "+hclString(dir), spec{Count: 2, Group: restartsAtOnce})
	j.register()
	j.trains(2)
	manifests := func() []string {
		paths, _ := filepath.Glob(filepath.Join(dir, "default."+j.ID, "step-*", "piece-0.json"))
		return paths
	}
	var first string
	eventually(t, "the first copy to be pruned", func() error {
		kept := manifests()
		if len(kept) > 0 && first == "" {
			first = kept[0]
		}
		if len(kept) != 2 || kept[0] == first {
			return fmt.Errorf("there are %q", kept)
		}
		return nil
	})

	for _, signal := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGKILL} {
		for _, seat := range j.g.Seats {
			j.signalMember(seat.Alloc, signal)
		}
	}
	if resumed, _ := j.trains(2); resumed == 0 {
		t.Error("the run began again")
	}
	j.waitEvent("from state.dir; no member is left to tell how many steps were lost")

	j.runAgain(func() {})
	j.trainsLosing(2, 0)

	var older int64
	j.runAgain(func() {
		kept := manifests()
		_, err := fmt.Sscanf(filepath.Base(filepath.Dir(kept[0])), "step-%d", &older)
		must(t, err)
		flipABit(t, filepath.Dir(kept[1]))
	})
	if resumed, _ := j.trains(2); resumed != older {
		t.Errorf("resumed at step %d, and the undamaged copy is of step %d", resumed, older)
	}
	j.waitEvent("in state.dir is damaged, and is set aside")
}

func flipABit(t *testing.T, folder string) {
	entries, err := os.ReadDir(folder)
	must(t, err)
	var largest []byte
	var path string
	for _, entry := range entries {
		if content, _ := os.ReadFile(filepath.Join(folder, entry.Name())); len(content) > len(largest) {
			largest, path = content, filepath.Join(folder, entry.Name())
		}
	}
	largest[len(largest)/2] ^= 1
	must(t, os.WriteFile(path, largest, 0o640))
}

func TestStateGoesBackAfterTwoFailuresAndAdmitsNoStranger(t *testing.T) {
	t.Parallel()
	heavy(t)
	j := sharedCluster(t).prepareStateful("ddp", "", spec{Count: 1, Config: "nproc = 2\nnp = \"1\"\nban_after = 0"})
	j.register()
	j.trains(1)

	// The only member leaves, and a spare that never trained takes its state.
	j.scale(2)
	j.waitEvent("a spare beside 1 member")
	j.c.cli("nomad", "alloc", "stop", "-detach", j.g.Seats[0].Alloc)
	j.trainsLosing(1, 0)

	record, err := j.record()
	must(t, err)
	wantStrangerRefused(t, j.g.Seats[0].Peer.Address, record.Generation.State.Copy.Pieces[0].Digest)

	journal := j.journal()
	poisoned := journal[len(journal)-1].step + 20
	j.writeWhole("poison", fmt.Sprint(poisoned))
	j.g = j.waitGeneration(2, 1)
	if resumed, _ := j.trains(1); resumed >= poisoned || resumed == 0 {
		t.Errorf("step %d failed twice, and the run resumed at %d", poisoned, resumed)
	}
	j.waitEvent(fmt.Sprintf("it went back, as step %d has failed twice", poisoned), "FloatingPointError")
}

func wantStrangerRefused(t *testing.T, address, digest string) {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	must(t, err)
	certificate, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, public, private)
	must(t, err)
	for scheme, certificates := range map[string][]tls.Certificate{
		"http":  nil,
		"https": {{Certificate: [][]byte{certificate}, PrivateKey: private}},
	} {
		client := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true, Certificates: certificates}}}
		response, err := client.Get(scheme + "://" + address + "/v1/state/files/" + digest)
		if err == nil {
			_ = response.Body.Close()
			if response.StatusCode != http.StatusBadRequest {
				t.Errorf("a stranger got %s over %s", response.Status, scheme)
			}
		} else if !strings.Contains(err.Error(), "bad certificate") {
			t.Errorf("a stranger was not turned away by the agent: %v", err)
		}
	}
}

const arrayState = `
import os, numpy, nomad_elastic
class Array:
    values = numpy.ones(300 << 20, "uint8")
    def state_dict(self): return {"values": self.values}
    def load_state_dict(self, state): self.values = state["values"]
for step in nomad_elastic.State(array=Array()).steps(3):
    pass
`

const bytesState = `
import time, nomad_elastic
class Bytes:
    value = bytes(4 << 20)
    def state_dict(self): return {"value": self.value}
    def load_state_dict(self, state): print("loaded", len(state["value"]))
for step in nomad_elastic.State(held=Bytes()).steps(10**6):
    print("step", step)
    time.sleep(0.1)
`

func TestStateUnderAClientThatIsRoot(t *testing.T) {
	t.Parallel()
	volume := openDir(t)
	c := privateCluster(t, devcluster.Options{Root: true, Client: devcluster.ClientOptions{
		Config: fmt.Sprintf("client {\nhost_volume \"data\" { path = %q }\n}", volume),
	}})
	tooLarge := c.run(spec{Interpreter: pythonEnv(t, "torch"), Script: arrayState, Config: "state {}", Task: "resources { memory = 500 }"})
	tooLarge.waitComplete(1)
	must(t, containsAll(tooLarge.events(), "a copy of the state takes 300 MiB", "of the task's 500 MiB", "raise the task's memory"))

	image, _, err := testimage.Python(t.Context(), plainPython(t), t.TempDir())
	must(t, err)
	reference := startRegistry(t, "").push("python:1", image)
	keeping := func(dir string) *job {
		return c.run(inImage(reference, bytesState, spec{
			Interpreter: "python3", Config: fmt.Sprintf("state {\ndir = %q\n}", dir),
			Group: "volume \"data\" {\ntype = \"host\"\nsource = \"data\"\n}", Task: "volume_mount {\nvolume = \"data\"\ndestination = \"/data\"\n}",
		}))
	}
	keeping("/state").waitEvent(`state.dir = "/state": it is in the image`)
	j := keeping("/data/state")
	j.waitLog("step 2")
	j.scale(2)
	newcomer := j.waitGeneration(1, 2).Seats[1].Alloc
	eventually(t, "the newcomer's state", func() error { return containsAll(j.logs(newcomer), "loaded 4194304") })
	j.stop(false)
	j.waitComplete(2)
	if written, _ := filepath.Glob(filepath.Join(volume, "state", "default."+j.ID, "step-*", "piece-0.json")); len(written) == 0 {
		t.Error("the volume has no copy")
	}
}

func TestStateBlockMistakesAreNamed(t *testing.T) {
	t.Parallel()
	for block, want := range map[string]string{
		`dir = "checkpoints"`: `state.dir = "checkpoints": want an absolute path`,
		`every = "10m"`:       `state.every = "10m": it is the time between the copies in state.dir, which is not set`,
		`dir = "/proc/state"`: `state.dir = "/proc/state": mkdir`,
		``:                    "Generation 1 leaves no training state: no worker had made a nomad_elastic.State",
	} {
		j := sharedCluster(t).run(spec{Script: "true", Config: "state {\n" + block + "\n}"})
		j.waitEvent(want)
		if statuses := j.waitEnded(1); (statuses[0].ClientStatus == "complete") != (block == "") {
			t.Errorf("with state { %s } the task is %s", block, statuses[0].ClientStatus)
		}
	}
}

const hangsWithItsOwnWeights = `
import os, time, torch, torch.distributed as dist, nomad_elastic
dist.init_process_group("gloo")
torch.manual_seed(dist.get_rank())
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
loader = iter(torch.utils.data.DataLoader(torch.ones(40, 4), num_workers=1))
def read_from_a_dead_server():
    time.sleep(3600)
for step in nomad_elastic.State(model=model, optimizer=optimizer).steps(30):
    print("step", step)
    if step == 20 and dist.get_rank() == 1 and os.environ["ELASTIC_GENERATION"] == "1":
        read_from_a_dead_server()
    model(next(loader)).sum().backward()
    dist.all_reduce(model.weight.grad)
    optimizer.step()
`

func TestStateIsRescuedFromAHangAndUnlikeWeightsAreNamed(t *testing.T) {
	t.Parallel()
	heavy(t)
	j := sharedCluster(t).run(spec{
		Framework: "torch", Interpreter: pythonEnv(t, "torch"), Script: hangsWithItsOwnWeights,
		Config: "nproc = 2\nhang_timeout = \"10s\"\npreload = [\"auto\"]\nstate {}",
	})
	j.waitEvent("The ranks have different weights", "rank 1", "read_from_a_dead_server")
	j.waitLog("[rank 0] [elastic] Generation 2 resumes at step 20 from the members' memory; 0 steps lost")
}
