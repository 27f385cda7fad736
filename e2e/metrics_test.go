package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"nomad-driver-elastic/internal/dev/devcluster"
	"nomad-driver-elastic/internal/dev/toolchain"
)

// findPromtool takes it from PATH, or else unpacks Debian's package: installing that would start a server.
var findPromtool = sync.OnceValues(func() (string, error) {
	if path, err := exec.LookPath("promtool"); err == nil {
		return path, nil
	}
	cache, err := toolchain.CacheDir()
	if err != nil {
		return "", err
	}
	path := filepath.Join(cache, "promtool")
	output, err := exec.Command("sh", "-ec", `[ ! -x "$0" ] || exit 0
mkdir -p "$(dirname "$0")"; dir=$(mktemp -d "$0.XXXXXX"); trap 'rm -rf "$dir"' EXIT; cd "$dir"
apt-get download promtool || apt-get download prometheus
dpkg -x ./*.deb .; mv usr/bin/promtool "$0"`, path).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%w: %s", err, output)
	}
	return path, nil
})

func promtool(t testing.TB, stdin string, args ...string) {
	t.Helper()
	path, err := findPromtool()
	if err != nil {
		unavailable(t, "this test needs promtool on PATH, or Debian's package of it: %v", err)
	}
	cmd := exec.Command(path, args...)
	cmd.Dir, cmd.Stdin = filepath.Join(repo, "example", "monitoring"), strings.NewReader(stdin)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("promtool %q: %v\n%s\n%s", args, err, output, stdin)
	}
}

func scrapeDriver(client *devcluster.Client) (string, error) {
	response, err := http.Get(fmt.Sprintf("http://127.0.0.1:%d/metrics", client.SparePort))
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	return string(page), err
}

func TestMetricsFollowARun(t *testing.T) {
	t.Parallel()
	c := privateCluster(t, devcluster.Options{EachClient: func(client *devcluster.Client, options *devcluster.ClientOptions) {
		options.Driver = fmt.Sprintf(`metrics { address = "127.0.0.1:%d" }`, client.SparePort)
	}})
	j := c.run(spec{Count: 2, Config: "np = \"1:4\"\nnproc = 2\nmax_restarts = 1\nlease = \"1m\"\nsettle = \"1m\"", Script: `
until [ -e "$SHARED/fail-$ELASTIC_GENERATION" ] && [ "$ELASTIC_RANK" = 1 ]; do sleep 0.2; done; exit 3`})
	var page string
	// Each sample is a name, any further label, and the start of a value.
	reports := func(samples ...string) {
		t.Helper()
		for i, sample := range samples {
			name, rest, _ := strings.Cut(sample, "{")
			label, value, _ := strings.Cut(rest, "}")
			labels := append(strings.Fields(label), `namespace="default"`, fmt.Sprintf("nomad_job=%q", j.ID))
			slices.Sort(labels)
			samples[i] = name + "{" + strings.Join(labels, ",") + "}" + value
		}
		eventually(t, "the metrics", func() (err error) {
			if page, err = scrapeDriver(c.Clients[0]); err != nil {
				return err
			}
			return containsAll(page, samples...)
		})
	}
	value := func(name string) float64 {
		_, rest, _ := strings.Cut(page, "\n"+name+"{")
		number, err := strconv.ParseFloat(strings.Fields(rest)[1], 64)
		must(t, err)
		return number
	}

	reports("elastic_generation{} 1\n", "elastic_world_size{} 4\n", "elastic_training{} 1\n", `elastic_restarts_total{cause="failure"} 0`,
		`elastic_local_members{state="training"} 2`, `elastic_np_max{role="trainer"} 4`)
	trained := value("elastic_training_seconds_total")
	j.touch("fail-1")
	reports("elastic_generation{} 2\n", `elastic_restarts_total{cause="failure"} 1`, "elastic_restart_budget_used{} 1\n")
	if run, err := j.record(); err != nil || value("elastic_last_recovery_seconds") != run.History[1].Downtime.Seconds() || value("elastic_training_seconds_total") <= trained {
		t.Errorf("the times do not match the record %+v (%v):\n%s", run, err, page)
	}
	j.scale(1)
	g := j.waitGeneration(2, 1)
	reports("elastic_world_size{} 2\n", `elastic_members{role="trainer"} 1`, `elastic_wanted_members{role="trainer"} 1`)
	promtool(t, page, "check", "metrics")
	rules, err := os.ReadFile(filepath.Join(repo, "example", "monitoring", "alerts.yml"))
	must(t, err)

	// The series belong to the run, so they outlast the driver.
	plugin := c.Clients[0].PluginPid()
	must(t, syscall.Kill(plugin, syscall.SIGKILL))
	j.waitGone(plugin)
	reports(`elastic_restarts_total{cause="failure"} 1`, `elastic_local_members{state="training"} 1`)
	served := page

	j.touch(fmt.Sprintf("fail-%d", g.Number))
	reports("elastic_task_failure_timestamp_seconds{} ")
	for _, name := range metricName.FindAllString(string(rules), -1) {
		if !strings.Contains(served+page, "\n"+name+"{") {
			t.Errorf("the alerts use %s, which the driver does not serve", name)
		}
	}
}

var metricName = regexp.MustCompile(`\belastic_[a-z_]+`)

func TestMonitoringExamples(t *testing.T) {
	t.Parallel()
	promtool(t, "", "check", "config", "prometheus.yml")
	promtool(t, "", "test", "rules", "alerts_test.yml")

	c := sharedCluster(t)
	j := c.prepareExample("monitoring/autoscaled.nomad.hcl")
	verdict, _, err := c.Nomad.Jobs().Validate(j.Spec, nil)
	if err != nil || verdict.Error != "" {
		t.Fatalf("Nomad does not take the example: %+v, %v", verdict, err)
	}
	check := j.Spec.TaskGroups[0].Scaling.Policy["check"].([]any)[0].(map[string]any)["room"].([]any)[0].(map[string]any)
	cases := filepath.Join(j.Dir, "query_test.yml")
	must(t, os.WriteFile(cases, fmt.Appendf(nil, `tests:
  - interval: 1m
    input_series:
      - {series: 'elastic_members{nomad_job="backfill"}', values: 4 4}
      - {series: 'elastic_training{nomad_job="other"}', values: 1 0}
    promql_expr_test:
      - {expr: %[1]q, eval_time: 0m, exp_samples: [{value: 5}]}
      - {expr: %[1]q, eval_time: 1m, exp_samples: [{value: 3}]}
`, check["query"]), 0o644))
	promtool(t, "", "test", "rules", cases)
}
