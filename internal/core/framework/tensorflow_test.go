package framework

import "testing"

func tf(role string, workers int, changes ...func(*Task)) Task {
	return member("tensorflow", role, workers, changes...)
}

func TestTensorFlowConfig(t *testing.T) {
	launches := mustLaunch(t, tf("trainer", 1), tf("ps", 1, at("fd00::2")), tf("trainer", 2), tf("chief", 1), tf("evaluator", 1))
	const cluster = `{"cluster":{"chief":["10.0.0.4:400"],"ps":["[fd00::2]:200"],"worker":["10.0.0.1:100","10.0.0.3:300","10.0.0.3:301"]},`
	for rank, task := range []string{
		`"worker","index":0`, `"ps","index":0`, `"worker","index":1`, `"worker","index":2`, `"chief","index":0`, `"evaluator","index":0`,
	} {
		wantEnv(t, launches[rank], vars{"TF_CONFIG": cluster + `"task":{"type":` + task + "}}"})
	}
}

func TestTensorFlowServersAreAuxiliary(t *testing.T) {
	for role, want := range map[string]bool{"chief": false, "worker": false, "trainer": false, "ps": true, "worker-server": true, "evaluator": true} {
		if traits, err := Inspect(tf(role, 1)); err != nil || traits.Auxiliary != want {
			t.Errorf("%s: %+v, %v", role, traits, err)
		}
	}
}

func TestTensorFlowWorkersSeeOnlyTheirDevices(t *testing.T) {
	wantColumn(t, mustLaunch(t, tf("worker", 2, withGPUs("a", "b", "c", "d"))), "CUDA_VISIBLE_DEVICES", "a,b | c,d")
}

func TestTensorFlowRefusals(t *testing.T) {
	wantRefusals(t, map[string][]Task{
		`role = "master": TensorFlow has chief,`: {tf("master", 1)},
		"nproc = 2":                              {tf("chief", 2)},
		`np = "1:2"`:                             {tf("evaluator", 1, withNP(1, 2))},
		`role = "chief" has 2 workers`:           {tf("chief", 1), tf("chief", 1)},
		"give those groups one role":             {tf("worker", 1), tf("trainer", 1)},
	})
}
