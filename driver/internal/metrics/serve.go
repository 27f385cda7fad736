package metrics

import (
	"context"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/hashicorp/go-hclog"

	"nomad-driver-elastic/internal/base/wake"
)

const (
	requestTime = 10 * time.Second
	retryAfter  = time.Second
)

// Serve answers GET /metrics on an address until ctx ends. It keeps trying an address that is in
// use, as the plugin process before this one may still hold it.
func Serve(ctx context.Context, address string, read func(context.Context) Node, log hclog.Logger) {
	routes := http.NewServeMux()
	routes.HandleFunc("GET /metrics", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", contentType)
		_, _ = io.WriteString(w, Describe(read(r.Context()), time.Now())) // the scraper has gone
	})
	server := &http.Server{Handler: routes, ReadTimeout: requestTime, WriteTimeout: requestTime, IdleTimeout: 5 * time.Minute}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	for complaint := ""; ; {
		listener, err := net.Listen("tcp", address)
		if err == nil {
			log.Info("serving metrics", "address", listener.Addr())
			err = server.Serve(listener)
		}
		if ctx.Err() == nil && err.Error() != complaint {
			complaint = err.Error()
			log.Error("cannot serve metrics; check metrics.address", "address", address, "error", err)
		}
		if !wake.Sleep(ctx, retryAfter) {
			return
		}
	}
}
