package framework

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"nomad-driver-elastic/internal/core/grant"
	"nomad-driver-elastic/internal/core/jobspec"
	"nomad-driver-elastic/internal/core/run"
)

const (
	paddleTrainer = jobspec.DefaultRole
	// paddleRelaunch is the exit code with which a worker asks to be started again.
	paddleRelaunch = 102
	// Paddle reads an endpoint list of this length or more from a file.
	paddleListLimit = 48000
	paddleListFile  = "paddle_env.json"
)

// paddle gives workers what paddle.distributed.launch does. A job is collective
// unless it has other roles than the trainer.
var paddle = contract{inspect: inspectPaddle, prepare: preparePaddle, rewrite: pinServerPorts, assign: assignPaddle}

var paddleTolerances = map[int]run.Tolerance{
	-1: run.TolerateNothing,
	0:  run.ToleratePeers,
	1:  run.TolerateAll,
}

func inspectPaddle(t Task) (Traits, error) {
	if isIPv6(t.Address) {
		return Traits{}, paddleIPv6Error(t.Address)
	}
	if err := checkPaddleRole(t); err != nil {
		return Traits{}, err
	}
	block := cmp.Or(t.Config.Paddle, &jobspec.Paddle{})
	if len(block.IPs) > 0 {
		return inspectStatic(t)
	}
	if _, err := fixedPorts(block.StartPort, t.Workers); err != nil {
		return Traits{}, err
	}
	level := 1
	if block.ElasticLevel != nil {
		level = *block.ElasticLevel
	}
	tolerance, known := paddleTolerances[level]
	if !known {
		return Traits{}, fmt.Errorf("paddle.elastic_level = %d: want -1, 0 or 1", level)
	}
	traits := Traits{
		Ports:         t.Workers,
		Auxiliary:     t.Config.Role != paddleTrainer,
		SortByAddress: block.SortIP,
		FreeExitCodes: []int{paddleRelaunch},
		Tolerance:     tolerance,
	}
	if tolerance != run.TolerateAll {
		traits.ToleranceSetting = fmt.Sprintf("elastic_level = %d", level)
	}
	return traits, nil
}

func paddleIPv6Error(address string) error {
	return fmt.Errorf(`framework = "paddle" cannot use the IPv6 address %s, as Paddle splits endpoints at ":"; `+
		"set address or interface to reach an IPv4 one", address)
}

func preparePaddle(t Task, localRank int, env environment) {
	// As Paddle's launcher does: its workers meet over HTTP, which a proxy would break.
	for _, name := range []string{"http_proxy", "https_proxy"} {
		if proxy, set := env[name]; set {
			env[name+"_original"] = proxy
			delete(env, name)
		}
	}
	env["PADDLE_LOG_DIR"] = t.LogDir
	preferInterface(t, env)
	selectPaddleDevices(t, localRank, env)
}

func selectPaddleDevices(t Task, localRank int, env environment) {
	visible := t.Devices.Visible(localRank)
	if len(visible) == 0 {
		env.setDefault("PADDLE_DISTRI_BACKEND", "gloo")
		return
	}
	// A Paddle plugin may know a device by another name than Nomad does, such as "iluvatar_gpu".
	kind := cmp.Or(env["PADDLE_XCCL_BACKEND"], t.Devices.Type)
	if kind != grant.TypeGPU && kind != "ipu" {
		env[strings.ToUpper(kind)+"_VISIBLE_DEVICES"] = strings.Join(visible, ",")
		if kind != "xpu" {
			env.setDefault("PADDLE_DISTRI_BACKEND", "xccl")
			env["PADDLE_XCCL_BACKEND"] = kind
		}
	}
	env["FLAGS_selected_"+kind+"s"] = joinInts(paddlePositions(t, localRank))
}

// paddlePositions gives a worker one device, unless it is the member's only worker.
func paddlePositions(t Task, localRank int) []int {
	if t.Workers == 1 {
		return deviceShare(t, localRank)
	}
	return []int{t.Devices.Position(localRank)}
}

func assignPaddle(w *world, launches []Launch) error {
	for _, seat := range w.all.seats {
		if isIPv6(seat.Address) {
			return paddleIPv6Error(seat.Address)
		}
	}
	trainers := w.roles[paddleTrainer]
	if trainers == nil {
		return fmt.Errorf("the job has no role %q, only %s", paddleTrainer, strings.Join(w.roleNames(), ", "))
	}
	endpoints, err := trainers.endpoints()
	if err != nil {
		return err
	}
	if err := setTrainerEndpoints(w, launches, strings.Join(endpoints, ",")); err != nil {
		return err
	}
	for _, l := range launches {
		env := environment(l.Env)
		env.setInt(trainers.size, "PADDLE_TRAINERS_NUM")
		env.setInt(len(w.all.seats), "PADDLE_NNODES")
		env.setDefault("POD_NAME", cmp.Or(w.seat().Alloc, w.seat().Member))
	}
	if len(w.roles) > 1 {
		return assignParameterServer(w, launches)
	}
	return assignCollective(w, launches, endpoints)
}

func setTrainerEndpoints(w *world, launches []Launch, list string) error {
	const name = "PADDLE_TRAINER_ENDPOINTS"
	if len(list) < paddleListLimit {
		for _, l := range launches {
			l.Env[name] = list
		}
		return nil
	}
	file, err := json.Marshal(map[string]string{name: list})
	if err != nil {
		return err
	}
	for _, l := range launches {
		delete(l.Env, name)
		l.Files[paddleListFile] = file
		l.Env["PADDLE_BACKUP_ENV_PATH"] = w.path(paddleListFile)
	}
	return nil
}

func assignCollective(w *world, launches []Launch, endpoints []string) error {
	if err := checkOneBackend(w); err != nil {
		return err
	}
	for i, l := range launches {
		env := environment(l.Env)
		env.setInt(l.Rank, "PADDLE_GLOBAL_RANK", "PADDLE_TRAINER_ID")
		env.setInt(w.all.size, "PADDLE_GLOBAL_SIZE")
		env.setInt(i, "PADDLE_LOCAL_RANK", "PADDLE_RANK_IN_NODE")
		env.setInt(len(launches), "PADDLE_LOCAL_SIZE")
		env["PADDLE_CURRENT_ENDPOINT"] = endpoints[l.Rank]
		env["PADDLE_MASTER"] = w.all.master()
		launches[i].Store = w.storeFor(l.Rank)
		// Paddle's Python prefers this pair and its native store ignores it, so they must agree.
		if env["MASTER_ADDR"] != "" || env["MASTER_PORT"] != "" {
			env["MASTER_ADDR"] = w.all.masterAddress()
			env.setInt(w.all.masterPort, "MASTER_PORT")
		}
	}
	return nil
}

// checkOneBackend refuses members that would wait for each other on different libraries.
func checkOneBackend(w *world) error {
	if w.task.Env["PADDLE_DISTRI_BACKEND"] != "" {
		return nil
	}
	first := w.all.seats[0]
	for _, seat := range w.all.seats {
		if seat.DeviceType != first.DeviceType {
			return fmt.Errorf("the member on %s trains on %s and the one on %s on %s; give them one type of device, or set PADDLE_DISTRI_BACKEND",
				first.Node, deviceType(first), seat.Node, deviceType(seat))
		}
	}
	return nil
}

func deviceType(seat run.Seat) string { return cmp.Or(seat.DeviceType, "cpu") }
