package launch

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
)

// torchrun reads no variable for these flags.
var withoutVariable = []string{"logs-specs", "numa-binding", "print-completion"}

// paddleVariables gives the flag that each overrides.
var paddleVariables = func() map[string]string {
	variables := map[string]string{
		"POD_IP": "host", "PADDLE_SERVERS_ENDPOINTS": "servers", "PADDLE_TRAINERS_ENDPOINTS": "trainers",
		"PADDLE_AUTO_CLUSTER": "auto-cluster-config", "PADDLE_TRAINER_ID": "rank",
	}
	for _, flag := range strings.Fields(`master devices nnodes run-mode log-level log-overwrite sort-ip nproc-per-node job-id rank
		log-dir max-restart elastic-level elastic-timeout server-num trainer-num gloo-port with-gloo start-port ips auto-parallel-config`) {
		variables[variableOf("PADDLE_", flag)] = flag
	}
	return variables
}()

func variableOf(prefix, flag string) string {
	return prefix + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// readTorchrunVariables fills in the flags that were left out.
func (o *Options) readTorchrunVariables(*Job) error {
	if cmp.Or(o.framework, o.frameworkOfFlags()) == "paddle" {
		return nil
	}
	var pairs [][2]string
	for _, flag := range torchrunFlags {
		if !slices.Contains(withoutVariable, flag) {
			pairs = append(pairs, [2]string{variableOf("PET_", flag), flag})
		}
	}
	for _, pair := range append(pairs, [2]string{"TORCH_ELASTIC_SHUTDOWN_TIMEOUT", "shutdown-timeout"}, [2]string{"PYTHON_EXEC", "python"}) {
		variable, flag := pair[0], cmp.Or(aliases[pair[1]], pair[1])
		value := os.Getenv(variable)
		if value == "" || o.given(flag) {
			continue
		}
		if number, err := strconv.Atoi(value); err == nil && o.flags.Lookup(flag).Value.Type() == "bool" {
			value = strconv.FormatBool(number != 0)
		}
		if err := o.setFromVariable(flag, variable, value); err != nil {
			return err
		}
	}
	return nil
}

// readPaddleVariables lets a variable win over its flag, as Paddle's launcher does.
func (o *Options) readPaddleVariables(job *Job) error {
	if job.Config.Framework != "paddle" {
		return nil
	}
	for _, variable := range slices.Sorted(maps.Keys(paddleVariables)) {
		flag, value := paddleVariables[variable], os.Getenv(variable)
		if value == "" {
			continue
		}
		if flag == "devices" {
			// It stands for the list under any of its names.
			for _, list := range paddleDeviceFlags {
				if o.given(list.flag) {
					flag = list.flag
				}
			}
		}
		if err := o.setFromVariable(cmp.Or(aliases[flag], flag), variable, value); err != nil {
			return err
		}
	}
	return nil
}

func (o *Options) setFromVariable(flag, variable, value string) error {
	if err := o.flags.Set(flag, value); err != nil {
		return fmt.Errorf("%s=%q: %w", variable, value, err)
	}
	o.variables[flag] = variable
	if whyOf(ignored, flag) == "" {
		o.note("Taking --%s %s from %s.", flag, value, variable)
	}
	return nil
}

// label names a flag as the user gave it.
func (o *Options) label(flag string) string { return cmp.Or(o.variables[flag], "--"+flag) }

func hasPaddleVariable() bool {
	for variable := range paddleVariables {
		if strings.HasPrefix(variable, "PADDLE_") && os.Getenv(variable) != "" {
			return true
		}
	}
	return false
}
