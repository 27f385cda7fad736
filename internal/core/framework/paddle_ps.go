package framework

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"nomad-driver-elastic/internal/core/run"
)

const (
	paddleServer = "pserver"
	// paddleHeter is stage 2 of a heterogeneous pipeline. Later stages are "heter-3" and so on.
	paddleHeter = "heter"
)

// stageRole names the role that runs a stage. Stages count from 1.
func stageRole(stage int) string {
	switch stage {
	case 1:
		return paddleTrainer
	case 2:
		return paddleHeter
	}
	return fmt.Sprintf("%s-%d", paddleHeter, stage)
}

// stageOf is the inverse of stageRole, or 0.
func stageOf(role string) int {
	later, _ := strconv.Atoi(strings.TrimPrefix(role, paddleHeter+"-"))
	for _, stage := range []int{1, 2, max(later, 3)} {
		if stageRole(stage) == role {
			return stage
		}
	}
	return 0
}

func checkPaddleRole(t Task) error {
	switch role := t.Config.Role; {
	case role != paddleServer && stageOf(role) == 0:
		return fmt.Errorf(`role = %q: Paddle has "trainer", "pserver", "heter", and "heter-3" onwards for later stages`, role)
	case stageOf(role) > 1 && !slices.Contains([]string{"", "gpu", "xpu"}, t.Devices.Type):
		return fmt.Errorf("role = %q: Paddle runs such a stage on cpu, gpu or xpu, not on %s", role, t.Devices.Type)
	}
	return nil
}

// pinServerPorts applies start_port to the servers, for programs that expect one port on all of them.
func pinServerPorts(t Task, g run.Generation) (run.Generation, error) {
	block := t.Config.Paddle
	if block == nil || block.StartPort == nil || len(block.IPs) > 0 {
		return g, nil
	}
	g.Seats = slices.Clone(g.Seats)
	taken := map[string]bool{}
	for i := range g.Seats {
		seat := &g.Seats[i]
		if seat.Role != paddleServer {
			continue
		}
		if taken[seat.Address] {
			return g, fmt.Errorf("paddle.start_port = %d: two servers have the address %s; add a distinct_hosts constraint",
				*block.StartPort, seat.Address)
		}
		taken[seat.Address] = true
		var err error
		if seat.Ports, err = fixedPorts(block.StartPort, max(seat.Workers, 1)); err != nil {
			return g, err
		}
	}
	if len(taken) == 0 {
		return g, fmt.Errorf("paddle.start_port = %d: it needs paddle.ips, or a role %q whose ports it fixes", *block.StartPort, paddleServer)
	}
	return g, nil
}

func assignParameterServer(w *world, launches []Launch) error {
	servers := w.roles[paddleServer]
	if servers == nil {
		return fmt.Errorf("the job has the roles %s, but no %q", strings.Join(w.roleNames(), ", "), paddleServer)
	}
	serverEndpoints, err := servers.endpoints()
	if err != nil {
		return err
	}
	stages, err := pipelineOf(w)
	if err != nil {
		return err
	}
	serverList, stage := strings.Join(serverEndpoints, ","), stageOf(w.seat().Role)
	for i := range launches {
		l, env := &launches[i], environment(launches[i].Env)
		port, err := workerPort(w.seat(), i)
		if err != nil {
			return err
		}
		env["POD_IP"] = w.seat().Address
		env.setInt(port, "PADDLE_PORT")
		env["PADDLE_PSERVERS_IP_PORT_LIST"] = serverList
		env.setDefault("PADDLE_WITH_GLOO", "0")
		env.setDefault("PADDLE_GLOO_RENDEZVOUS", "3")
		env.setDefault("PADDLE_GLOO_FS_PATH", w.path("gloo"))
		env["PADDLE_GLOO_HTTP_ENDPOINT"] = servers.master()
		delete(env, "PADDLE_TRAINER_ID")

		var role string
		switch stage {
		case 0:
			role, l.LogName = "PSERVER", fmt.Sprintf("serverlog.%d", i)
		case 1:
			role = "TRAINER"
			env.setInt(w.roleRank(i), "PADDLE_TRAINER_ID")
		default:
			role, l.LogName = "HETER_TRAINER", fmt.Sprintf("heterlog.%d", i)
		}
		env["TRAINING_ROLE"], env["PADDLE_ROLE"] = role, role
		if stage > 0 {
			// With Gloo, which a script may turn on by itself, servers listen only after they have met the trainers.
			l.WaitFor, l.WaitInstead = serverEndpoints, servers.master()
		}
		stages.describe(env, stage, w.seat())
	}
	return nil
}

// pipeline holds the endpoints of each stage, the trainers' first.
type pipeline [][]string

func pipelineOf(w *world) (pipeline, error) {
	var stages pipeline
	for len(stages) < len(w.roles)-1 {
		role := stageRole(len(stages) + 1)
		if w.roles[role] == nil {
			return nil, fmt.Errorf("the job has the roles %s, but no %q for stage %d", strings.Join(w.roleNames(), ", "), role, len(stages)+1)
		}
		endpoints, err := w.roles[role].endpoints()
		if err != nil {
			return nil, err
		}
		stages = append(stages, endpoints)
	}
	return stages, nil
}

// describe tells a worker of a heterogeneous job about the stages. Servers are stage 0.
func (p pipeline) describe(env environment, stage int, seat run.Seat) {
	if len(p) < 2 {
		return
	}
	env["PADDLE_ALL_HETER_TRAINER_IP_PORT_LIST"] = strings.Join(slices.Concat(p[1:]...), ",")
	if stage == 0 {
		return
	}
	sizes := make([]string, len(p))
	for i, endpoints := range p {
		sizes[i] = strconv.Itoa(len(endpoints))
	}
	env["PADDLE_STAGE_TRAINERS_NUM"] = "[" + strings.Join(sizes, ", ") + "]"
	env.setInt(stage, "STAGE_ID")
	env.setInt(len(p), "STAGE_NUM")
	env["PADDLE_PREVIOUS_HETER_TRAINER_IP_PORT_LIST"] = p.list(stage - 1)
	env["PADDLE_NEXT_HETER_TRAINER_IP_PORT_LIST"] = p.list(stage + 1)
	env["HETER_DEVICE_TYPE"] = "cpu"
	if stage > 1 {
		env["HETER_DEVICE_TYPE"] = deviceType(seat)
	}
}

// list is empty beyond the ends of the pipeline.
func (p pipeline) list(stage int) string {
	if stage < 1 || stage > len(p) {
		return ""
	}
	return strings.Join(p[stage-1], ",")
}
