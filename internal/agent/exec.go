package agent

import (
	"net/http"

	"nomad-driver-elastic/internal/agent/api/taskexec"
	"nomad-driver-elastic/internal/core/framework"
)

// exec runs a command with the first worker's environment, less what belongs to a generation.
func (a *agent) exec(w http.ResponseWriter, r *http.Request) {
	pool := a.workers.ready()
	if pool == nil {
		http.Error(w, "the task is still being prepared", http.StatusServiceUnavailable)
		return
	}
	handler := taskexec.Handler{Sandbox: a.sandbox, Dir: a.spec.WorkDir}
	for name, value := range framework.BaseEnv(pool.Task(), 0) {
		handler.Env = append(handler.Env, name+"="+value)
	}
	handler.ServeHTTP(w, r)
}
