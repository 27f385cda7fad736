package framework

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"

	"nomad-driver-elastic/internal/core/jobspec"
	"nomad-driver-elastic/internal/core/run"
)

func pd(role string, workers int, changes ...func(*Task)) Task {
	return member("paddle", role, workers, changes...)
}

func withPaddle(block jobspec.Paddle) func(*Task) { return func(t *Task) { t.Config.Paddle = &block } }

func pointer(n int) *int { return &n }

func TestPaddleCollective(t *testing.T) {
	env := withEnv(vars{"http_proxy": "p", "HTTP_PROXY": "p", "MASTER_ADDR": "stale"})
	launches := mustLaunch(t, pd("trainer", 2), pd("trainer", 1), pd("trainer", 3, env))
	wantEnv(t, launches[4], vars{
		"PADDLE_GLOBAL_RANK": "4", "PADDLE_TRAINER_ID": "4", "PADDLE_GLOBAL_SIZE": "6", "PADDLE_TRAINERS_NUM": "6",
		"PADDLE_LOCAL_RANK": "1", "PADDLE_RANK_IN_NODE": "1", "PADDLE_LOCAL_SIZE": "3", "PADDLE_NNODES": "3",
		"PADDLE_TRAINER_ENDPOINTS": "10.0.0.1:100,10.0.0.1:101,10.0.0.2:200,10.0.0.3:300,10.0.0.3:301,10.0.0.3:302",
		"PADDLE_CURRENT_ENDPOINT":  "10.0.0.3:301", "PADDLE_MASTER": "10.0.0.1:9000", "PADDLE_DISTRI_BACKEND": "gloo",
		"MASTER_ADDR": "10.0.0.1", "MASTER_PORT": "9000", "http_proxy": unset, "HTTP_PROXY": "p", "TRAINING_ROLE": unset,
	})
}

func TestPaddleSelectsPositions(t *testing.T) {
	for workers, want := range map[int]string{1: "0,1,2", 2: "0 | 1", 3: "0 | 1 | 2", 4: "0 | 1 | 2 | 0"} {
		launches := mustLaunch(t, pd("trainer", workers, withGPUs("4", "5", "7")))
		wantColumn(t, launches, "FLAGS_selected_gpus", want)
		wantEnv(t, launches[0], vars{"CUDA_VISIBLE_DEVICES": "4,5,7", "PADDLE_DISTRI_BACKEND": unset})
	}
}

func TestPaddleCustomDevices(t *testing.T) {
	wantEnv(t, mustLaunch(t, pd("trainer", 2, withDevices("npu", "ASCEND_RT_VISIBLE_DEVICES", "2", "10")))[1], vars{
		"FLAGS_selected_npus": "1", "PADDLE_DISTRI_BACKEND": "xccl", "PADDLE_XCCL_BACKEND": "npu",
		"NPU_VISIBLE_DEVICES": "2,10", "ASCEND_RT_VISIBLE_DEVICES": "2,10",
	})
	wantEnv(t, mustLaunch(t, pd("trainer", 1, withGPUs("3"), withEnv(vars{"PADDLE_XCCL_BACKEND": "iluvatar_gpu"})))[0], vars{
		"FLAGS_selected_iluvatar_gpus": "0", "PADDLE_DISTRI_BACKEND": "xccl", "ILUVATAR_GPU_VISIBLE_DEVICES": "3",
	})
}

func TestPaddleMovesALongEndpointListIntoAFile(t *testing.T) {
	stale := withEnv(vars{"PADDLE_TRAINER_ENDPOINTS": "stale", "SECRET": "s"})
	l := mustLaunch(t, slices.Repeat([]Task{pd("trainer", 100, stale)}, 40)...)[3999]
	wantEnv(t, l, vars{"PADDLE_TRAINER_ENDPOINTS": unset, "PADDLE_BACKUP_ENV_PATH": "/shared/paddle_env.json"})
	var file vars
	if err := json.Unmarshal(l.Files["paddle_env.json"], &file); err != nil {
		t.Fatal(err)
	}
	if commas := strings.Count(file["PADDLE_TRAINER_ENDPOINTS"], ","); len(file) != 1 || commas != 3999 {
		t.Errorf("the file has %d variables and %d endpoints", len(file), commas+1)
	}
}

func TestPaddleTraits(t *testing.T) {
	free := []int{102}
	for _, c := range []struct {
		role  string
		block jobspec.Paddle
		want  Traits
	}{
		{"trainer", jobspec.Paddle{}, Traits{Ports: 2, FreeExitCodes: free}},
		{"pserver", jobspec.Paddle{SortIP: true}, Traits{Ports: 2, FreeExitCodes: free, Auxiliary: true, SortByAddress: true}},
		{"heter", jobspec.Paddle{ElasticLevel: pointer(0)}, Traits{Ports: 2, FreeExitCodes: free, Auxiliary: true, Tolerance: run.ToleratePeers, ToleranceSetting: "elastic_level = 0"}},
		{"trainer", jobspec.Paddle{ElasticLevel: pointer(-1)}, Traits{Ports: 2, FreeExitCodes: free, Tolerance: run.TolerateNothing, ToleranceSetting: "elastic_level = -1"}},
		{"trainer", jobspec.Paddle{IPs: []string{"10.0.0.1"}}, Traits{Ports: 2, Static: true, Tolerance: run.TolerateNothing, ToleranceSetting: "paddle.ips"}},
	} {
		if got, err := Inspect(pd(c.role, 2, at("10.0.0.1"), withPaddle(c.block))); err != nil || !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s with %+v: %+v, %v", c.role, c.block, got, err)
		}
	}
}

func TestPaddleStatic(t *testing.T) {
	// One address is a prefix of the other.
	task := pd("trainer", 2, at("10.0.0.1"), withPaddle(jobspec.Paddle{IPs: []string{"10.0.0.11", " 10.0.0.1"}}))
	g, nodeRank, err := Static(task)
	if err != nil {
		t.Fatal(err)
	}
	launches, err := Workers(task, g, nodeRank, "/shared")
	if err != nil {
		t.Fatal(err)
	}
	wantEnv(t, launches[1], vars{
		"PADDLE_TRAINER_ID": "3", "PADDLE_MASTER": "10.0.0.11:6070", "PADDLE_CURRENT_ENDPOINT": "10.0.0.1:6071",
		"PADDLE_TRAINER_ENDPOINTS": "10.0.0.11:6070,10.0.0.11:6071,10.0.0.1:6070,10.0.0.1:6071",
	})
}

func TestPaddleParameterServers(t *testing.T) {
	launches := mustLaunch(t, pd("trainer", 1), pd("pserver", 2), pd("trainer", 2))
	servers := []string{"10.0.0.2:200", "10.0.0.2:201"}
	wantColumn(t, launches, "TRAINING_ROLE", "TRAINER | PSERVER | PSERVER | TRAINER | TRAINER")
	wantColumn(t, launches, "PADDLE_TRAINER_ID", "0 |  |  | 1 | 2")
	wantColumn(t, launches, "PADDLE_PORT", "100 | 200 | 201 | 300 | 301")
	wantEnv(t, launches[2], vars{
		"PADDLE_PSERVERS_IP_PORT_LIST": strings.Join(servers, ","), "PADDLE_TRAINER_ENDPOINTS": "10.0.0.1:100,10.0.0.3:300,10.0.0.3:301",
		"PADDLE_TRAINERS_NUM": "3", "POD_IP": "10.0.0.2", "PADDLE_GLOO_HTTP_ENDPOINT": "10.0.0.2:9001", "PADDLE_WITH_GLOO": "0",
		"PADDLE_ALL_HETER_TRAINER_IP_PORT_LIST": unset,
	})
	if server := launches[2]; server.LogName != "serverlog.1" || server.WaitFor != nil {
		t.Errorf("a server logs to %s and waits for %q", server.LogName, server.WaitFor)
	}
	if trainer := launches[4]; !slices.Equal(trainer.WaitFor, servers) || trainer.WaitInstead != "10.0.0.2:9001" {
		t.Errorf("a trainer waits for %q or %q", trainer.WaitFor, trainer.WaitInstead)
	}
}

func TestPaddleHeterogeneousStages(t *testing.T) {
	launches := mustLaunch(t, pd("heter-3", 1), pd("trainer", 2), pd("heter", 1, withGPUs("0")), pd("pserver", 1))
	wantColumn(t, launches, "STAGE_ID", "3 | 1 | 1 | 2 | ")
	wantColumn(t, launches, "HETER_DEVICE_TYPE", "cpu | cpu | cpu | gpu | ")
	wantEnv(t, launches[3], vars{
		"TRAINING_ROLE": "HETER_TRAINER", "STAGE_NUM": "3", "PADDLE_STAGE_TRAINERS_NUM": "[2, 1, 1]",
		"PADDLE_PREVIOUS_HETER_TRAINER_IP_PORT_LIST": "10.0.0.2:200,10.0.0.2:201", "PADDLE_NEXT_HETER_TRAINER_IP_PORT_LIST": "10.0.0.1:100",
	})
	wantEnv(t, launches[4], vars{"PADDLE_ALL_HETER_TRAINER_IP_PORT_LIST": "10.0.0.3:300,10.0.0.1:100"})
}

func TestPaddleStartPortFixesTheServersPorts(t *testing.T) {
	fixed := withPaddle(jobspec.Paddle{StartPort: pointer(7164)})
	launches := mustLaunch(t, pd("trainer", 1, fixed), pd("pserver", 1, fixed), pd("pserver", 2, fixed))
	wantColumn(t, launches, "PADDLE_PORT", "100 | 7164 | 7164 | 7165")
	wantEnv(t, launches[0], vars{"PADDLE_PSERVERS_IP_PORT_LIST": "10.0.0.2:7164,10.0.0.3:7164,10.0.0.3:7165"})
}

func TestPaddleRefusals(t *testing.T) {
	trainer := func(block jobspec.Paddle, changes ...func(*Task)) []Task {
		return []Task{pd("trainer", 2, append(changes, withPaddle(block))...)}
	}
	own, fixed := []string{"10.0.0.1"}, withPaddle(jobspec.Paddle{StartPort: pointer(7164)})
	wantRefusals(t, map[string][]Task{
		"IPv6 address fd00::1":                    {pd("trainer", 1, at("fd00::1"))},
		`role = "worker": Paddle has`:             {pd("worker", 1)},
		`role = "heter-2"`:                        {pd("heter-2", 1)},
		"not on npu":                              {pd("heter", 1, withDevices("npu", "", "0"))},
		`no role "trainer", only pserver`:         {pd("pserver", 1)},
		`but no "pserver"`:                        {pd("trainer", 1), pd("heter", 1)},
		`no "heter" for stage 2`:                  {pd("trainer", 1), pd("pserver", 1), pd("heter-3", 1)},
		"on cpu and the one on node-1 on gpu":     {pd("trainer", 1), pd("trainer", 1, withGPUs("0"))},
		"two servers have the address 10.0.0.9":   {pd("pserver", 1, fixed, at("10.0.0.9")), pd("pserver", 1, at("10.0.0.9"))},
		"start_port = 7164: it needs paddle.ips":  {pd("trainer", 1, fixed)},
		`role = "pserver": paddle.ips is for`:     {pd("pserver", 1, withPaddle(jobspec.Paddle{IPs: own}))},
		"elastic_level = 2: want":                 trainer(jobspec.Paddle{ElasticLevel: pointer(2)}),
		"start_port = 65535: want 1 to 65534":     trainer(jobspec.Paddle{StartPort: pointer(65535)}),
		"start_port = 0":                          trainer(jobspec.Paddle{IPs: own, StartPort: pointer(0)}),
		"10.0.0.1, is not in the list":            trainer(jobspec.Paddle{IPs: []string{"10.0.0.11"}}),
		`ips[1] = "10.0.0.1": it is listed twice`: trainer(jobspec.Paddle{IPs: []string{"10.0.0.1", "10.0.0.1"}}),
		`ips[0] = "::1": want an IPv4`:            trainer(jobspec.Paddle{IPs: []string{"::1"}}),
		"sort_ip = true":                          trainer(jobspec.Paddle{IPs: own, SortIP: true}),
		"elastic_level = 1: members listed":       trainer(jobspec.Paddle{IPs: own, ElasticLevel: pointer(1)}),
		`np = "1:2": paddle.ips lists 1`:          trainer(jobspec.Paddle{IPs: own}, withNP(1, 2)),
	})
}
