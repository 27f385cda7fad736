package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"nomad-driver-elastic/internal/cli/report"
)

func TestFrameworkScriptMayTurnGlooOnByItself(t *testing.T) {
	t.Parallel()
	python := pythonEnv(t, "paddle-ps")
	for _, mode := range []string{"1", "2"} {
		t.Run("mode "+mode, func(t *testing.T) {
			t.Parallel()
			heavy(t)
			j := sharedCluster(t).prepareExample("paddle-ps/job.nomad.hcl", "python="+python)
			for _, group := range j.Spec.TaskGroups {
				script := group.Tasks[0].Templates[0].EmbeddedTmpl
				*script = "import os\nos.environ['PADDLE_WITH_GLOO'] = '" + mode + "'\n" + *script
			}
			j.register().waitFirstTry(4)
			j.waitLog("trainer 1 of 2 learned 2.0 -3.0 0.5 1.0")
			if events := j.events(); strings.Contains(events, "starts although") {
				t.Error(events)
			}
		})
	}
}

func TestFrameworkHeldTrainerIsWaitingAndNotHeldForEver(t *testing.T) {
	t.Parallel()
	// The server waits for the trainer in a way that the driver cannot see.
	const script = `
if [ $TRAINING_ROLE = TRAINER ]; then echo started > $SHARED/trainer; fi
until [ -e $SHARED/trainer ]; do sleep 0.1; done
` + untilDone
	run := func(config string) *job {
		return sharedCluster(t).prepareRoles(spec{Framework: "paddle", Script: script, Config: config}, roleGroup{"pserver", 1, nil}, roleGroup{"trainer", 1, nil}).register()
	}
	if status := run(`start_timeout = "10h"`).waitReport(report.Waiting, "the server at ", " to listen"); status.Members[0].State != report.MemberWaiting {
		t.Errorf("the held trainer is %+v", status.Members[0])
	}
	j := run(`start_timeout = "20s"`)
	j.waitLines("trainer", 1)
	j.waitEvent("Rank 0 starts although nothing listens")
	j.waitReport(report.Training)
}

func TestFrameworkDIEngineUnderAShell(t *testing.T) {
	t.Parallel()
	line := filepath.Join(filepath.Dir(pythonEnv(t, "di-engine")), "ditask") + " --package local --main exchange.main"
	prepare := func(t *testing.T, args func(dir string) []string) *job {
		t.Parallel()
		heavy(t)
		j := sharedCluster(t).prepareExample("di-engine/job.nomad.hcl")
		group := j.Spec.TaskGroups[0]
		group.Count, group.Tasks[0].Config["command"], group.Tasks[0].Config["args"] = new(2), "bash", args(j.Dir)
		return j.register()
	}
	t.Run("a line is connected", func(t *testing.T) {
		j := prepare(t, func(string) []string { return []string{"-c", line} })
		j.waitFirstTry(2)
		j.waitLog("node 0 heard [1]", "node 1 heard [0]")
	})
	t.Run("a script that drops the flags is refused", func(t *testing.T) {
		j := prepare(t, func(dir string) []string {
			must(t, os.WriteFile(dir+"/run.sh", []byte(line+"\n"), 0o644))
			return []string{dir + "/run.sh"}
		})
		j.waitReport(report.Failed, "ditask did not get the driver's flags", `"$@"`)
	})
}

func TestFrameworkRolesRankAsWritten(t *testing.T) {
	t.Parallel()
	j := sharedCluster(t).prepareRoles(spec{Framework: "di-engine", Script: `echo "$ELASTIC_ROLE $*"`},
		roleGroup{"learner", 1, nil}, roleGroup{"evaluator", 1, nil}, roleGroup{"collector", 1, nil}).register()
	j.waitFirstTry(3)
	const flags = " --mq-type=nng --topology=alone --parallel-workers=1 --node-ids="
	j.waitLog("learner"+flags+"0", "evaluator"+flags+"1", "collector"+flags+"2")
}

func TestSharedFailureSetsNobodyAside(t *testing.T) {
	t.Parallel()
	// Rank 0 always fails first, as on a machine with a faster disk.
	j := sharedCluster(t).run(spec{Count: 3, Interpreter: plainPython(t), Config: "np = \"2\"\nmax_restarts = 4", Script: `
import os, time
time.sleep(3 * int(os.environ["ELASTIC_RANK"]))
import no_such_module`})
	status := j.waitReport(report.Failed, "ModuleNotFoundError", "max_restarts")
	for _, g := range status.History {
		if strings.Contains(g.Reason, "set aside") {
			t.Error(g.Reason)
		}
	}
	must(t, containsAll(status.History[3].Reason, "2 members failed alike"))
}
