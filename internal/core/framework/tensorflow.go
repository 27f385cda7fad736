package framework

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"nomad-driver-elastic/internal/core/jobspec"
)

// tensorFlow describes the cluster in TF_CONFIG.
var tensorFlow = contract{inspect: inspectTensorFlow, prepare: prepareTensorFlow, assign: assignTensorFlow}

type tensorFlowRole struct {
	taskType string
	// single allows one process in the whole job.
	single    bool
	auxiliary bool
	// outside keeps it out of the cluster, where the others would wait for it to listen.
	outside bool
}

var tensorFlowRoles = map[string]tensorFlowRole{
	jobspec.DefaultRole: {taskType: "worker"},
	"worker":            {taskType: "worker"},
	"chief":             {taskType: "chief", single: true},
	"ps":                {taskType: "ps", auxiliary: true},
	"evaluator":         {taskType: "evaluator", single: true, auxiliary: true, outside: true},
	// Under ParameterServerStrategy the workers serve the chief and never exit.
	"worker-server": {taskType: "worker", auxiliary: true},
}

func tensorFlowRoleOf(name string) (tensorFlowRole, error) {
	role, known := tensorFlowRoles[name]
	if !known {
		return role, fmt.Errorf("role = %q: TensorFlow has %s", name, strings.Join(slices.Sorted(maps.Keys(tensorFlowRoles)), ", "))
	}
	return role, nil
}

func inspectTensorFlow(t Task) (Traits, error) {
	role, err := tensorFlowRoleOf(t.Config.Role)
	switch {
	case err != nil:
		return Traits{}, err
	case role.single && t.Workers > 1:
		return Traits{}, fmt.Errorf("nproc = %d: TensorFlow allows one %s; set nproc = 1", t.Workers, role.taskType)
	case role.single && t.Config.Policy.NP.Max > 1:
		return Traits{}, fmt.Errorf("np = %q: TensorFlow allows one %s", t.Config.Policy.NP, role.taskType)
	}
	return Traits{Ports: t.Workers, Auxiliary: role.auxiliary}, nil
}

// prepareTensorFlow narrows the visible list, because TensorFlow claims every device that it sees.
func prepareTensorFlow(t Task, localRank int, env environment) {
	preferInterface(t, env)
	if t.Devices.VisibleEnv == "" {
		return
	}
	var own []string
	for _, position := range deviceShare(t, localRank) {
		own = append(own, t.Devices.Visible(localRank)[position])
	}
	env[t.Devices.VisibleEnv] = strings.Join(own, ",")
	env.setInt(0, "ELASTIC_DEVICE_INDEX")
}

type tensorFlowConfig struct {
	Cluster map[string][]string `json:"cluster"`
	Task    struct {
		Type  string `json:"type"`
		Index int    `json:"index"`
	} `json:"task"`
}

func assignTensorFlow(w *world, launches []Launch) error {
	cluster, err := tensorFlowCluster(w)
	if err != nil {
		return err
	}
	config := tensorFlowConfig{Cluster: cluster}
	config.Task.Type = tensorFlowRoles[w.seat().Role].taskType
	for i, l := range launches {
		config.Task.Index = w.roleRank(i)
		encoded, err := json.Marshal(config)
		if err != nil {
			return err
		}
		l.Env["TF_CONFIG"] = string(encoded)
		bypassProxy(l.Env, w.all.hosts())
	}
	return nil
}

func tensorFlowCluster(w *world) (map[string][]string, error) {
	cluster := map[string][]string{}
	for _, name := range w.roleNames() {
		role, err := tensorFlowRoleOf(name)
		switch size := w.roles[name].size; {
		case err != nil:
			return nil, err
		case role.single && size > 1:
			return nil, fmt.Errorf("role = %q has %d workers: TensorFlow allows one", name, size)
		case cluster[role.taskType] != nil:
			return nil, fmt.Errorf("role = %q: another of the roles %s is TensorFlow's %q too; give those groups one role",
				name, strings.Join(w.roleNames(), ", "), role.taskType)
		case role.outside:
			continue
		}
		if cluster[role.taskType], err = w.roles[name].endpoints(); err != nil {
			return nil, err
		}
	}
	return cluster, nil
}
