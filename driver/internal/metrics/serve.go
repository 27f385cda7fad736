package metrics

import (
	"context"
	"net"
	"net/http"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"nomad-driver-elastic/internal/base/wake"
)

const (
	requestTimeout = 10 * time.Second
	retryAfter     = time.Second
)

// Serve answers GET /metrics on an address until ctx ends. It keeps trying an address that is in
// use, as the plugin process before this one may still hold it.
func Serve(ctx context.Context, address string, read func(context.Context) Node, log hclog.Logger) {
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", handler(func() Node { return read(ctx) }, log))
	server := &http.Server{
		Handler: routes, ReadTimeout: requestTimeout, WriteTimeout: requestTimeout, IdleTimeout: 5 * time.Minute,
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	for lastError := ""; ; {
		listener, err := net.Listen("tcp", address)
		if err == nil {
			log.Info("serving metrics", "address", listener.Addr())
			err = server.Serve(listener)
		}
		if ctx.Err() == nil && err.Error() != lastError {
			lastError = err.Error()
			log.Error("cannot serve metrics; check metrics.address", "address", address, "error", err)
		}
		if !wake.Sleep(ctx, retryAfter) {
			return
		}
	}
}

func handler(read func() Node, log hclog.Logger) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector(read))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		// One job's series must not cost the others theirs.
		ErrorHandling: promhttp.ContinueOnError,
		ErrorLog:      log.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Warn}),
	})
}
