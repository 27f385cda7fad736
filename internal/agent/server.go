package agent

import (
	"encoding/json"
	"net"
	"net/http"
	"time"

	"nomad-driver-elastic/internal/agent/api"
	"nomad-driver-elastic/internal/agent/api/taskexec"
)

// serve answers the driver until the process ends.
func (a *agent) serve() error {
	routes := http.NewServeMux()
	routes.HandleFunc("GET /v1/events", a.streamEvents)
	routes.HandleFunc("GET /v1/status", a.status)
	routes.HandleFunc("POST "+taskexec.Path, a.exec)
	routes.Handle("POST /v1/stop", accept(func(r api.StopRequest) {
		a.stoppedByNomad.Store(true)
		a.leave(r.Within)
	}))
	routes.Handle("POST /v1/credentials", accept(a.clients.Renew))
	routes.Handle("POST /v1/signal", accept(func(r api.SignalRequest) { a.workers.Signal(r.Signal) }))
	return a.spec.Dir.WithSocket(func(path string) error {
		listener, err := net.Listen("unix", path)
		if err == nil {
			server := &http.Server{Handler: routes, ReadHeaderTimeout: time.Minute}
			go func() { _ = server.Serve(listener) }()
		}
		return err
	})
}

// accept makes a route of a function that takes a request and has no answer.
func accept[Request any](act func(Request)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var request Request
		if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		act(request)
	}
}

func (a *agent) status(w http.ResponseWriter, _ *http.Request) {
	self := &a.spec.Self
	status := api.Status{Job: a.spec.Job, Alloc: self.Alloc, Task: self.Task, Role: self.Role, Member: self.ID}
	status.Status, status.Run = a.member.Status()
	_ = json.NewEncoder(w).Encode(status)
}

// streamEvents also starts the member, since a driver listens only once Nomad waits for the task.
func (a *agent) streamEvents(w http.ResponseWriter, r *http.Request) {
	a.claimed.Raise()
	control := http.NewResponseController(w)
	send := func(event api.Event) error {
		// The outbox is locked meanwhile, so a frozen driver must not hold it for long.
		_ = control.SetWriteDeadline(time.Now().Add(100 * time.Millisecond))
		if err := json.NewEncoder(w).Encode(event); err != nil {
			return err
		}
		return control.Flush()
	}
	for a.events.drain(send) == nil && a.events.added.Wait(r.Context()) {
	}
	// Another driver may be listening by now.
	a.events.added.Raise()
}
