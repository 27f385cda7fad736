package metrics

import "github.com/prometheus/client_golang/prometheus"

var (
	driverInfo = prometheus.NewDesc("elastic_driver_info",
		"Always 1, with the driver's version as a label.", []string{"version"}, nil)

	localMembers = gauge("elastic_local_members",
		"The job's members on this node, by what they are doing.", "state")
	taskFailure = gauge("elastic_task_failure_timestamp_seconds",
		"When a task of the job last failed on this node.")

	training = gauge("elastic_training",
		"1 while a generation runs, and 0 while the run waits for the next.")
	generation = gauge("elastic_generation",
		"The number of the latest generation.")
	worldSize = gauge("elastic_world_size",
		"The workers that are running.")
	members = gauge("elastic_members",
		"The members that have ranks in the running generation.", "role")
	npMin = gauge("elastic_np_min",
		"The fewest members that the role runs with.", "role")
	npMax = gauge("elastic_np_max",
		"The most members that the role runs with.", "role")
	wanted = gauge("elastic_wanted_members",
		"The allocations that Nomad is asked for.", "role")
	budgetUsed = gauge("elastic_restart_budget_used",
		"How much of max_restarts is used.")
	budget = gauge("elastic_restart_budget",
		"The job's max_restarts.")
	restarts = counter("elastic_restarts_total",
		"The run's generations that were ended, by cause.", "cause")
	recovery = gauge("elastic_last_recovery_seconds",
		"The time from the end of the generation before to the start of the latest.")
	trainingTime = counter("elastic_training_seconds_total",
		"The time for which the run's workers have been running.")
	runStart = gauge("elastic_run_start_timestamp_seconds",
		"When the run began.")
)

// family is a metric of a job.
type family struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

func gauge(name, help string, labels ...string) family {
	return family{jobDesc(name, help, labels), prometheus.GaugeValue}
}

func counter(name, help string, labels ...string) family {
	return family{jobDesc(name, help, labels), prometheus.CounterValue}
}

// jobDesc names the job nomad_job, as Prometheus has its own use for job.
func jobDesc(name, help string, labels []string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, append([]string{"namespace", "nomad_job"}, labels...), nil)
}
