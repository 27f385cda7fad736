package nomadjob

import (
	"context"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/core/run"
)

// inMemory serves requests without a socket, so that the clock can be a fake one.
type inMemory http.HandlerFunc

func (serve inMemory) RoundTrip(request *http.Request) (*http.Response, error) {
	reply := httptest.NewRecorder()
	serve(reply, request)
	return reply.Result(), nil
}

func TestWatchBacksOff(t *testing.T) {
	for name, readsFail := range map[string]bool{"everything fails": true, "only the event stream fails": false} {
		synctest.Test(t, func(t *testing.T) {
			serve := inMemory(func(w http.ResponseWriter, request *http.Request) {
				w.Header().Set("X-Nomad-Index", "1")
				w.Header().Set("X-Nomad-LastContact", "0")
				switch {
				case readsFail || request.URL.Path == "/v1/event/stream":
					http.Error(w, "too many concurrent connections", http.StatusTooManyRequests)
				case strings.HasSuffix(request.URL.Path, "/train"):
					_, _ = w.Write([]byte("{}"))
				default:
					_, _ = w.Write([]byte("[]"))
				}
			})
			api, err := nomad.NewClient(&nomad.Config{HttpClient: &http.Client{Transport: serve}})
			if err != nil {
				t.Fatal(err)
			}
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
			defer cancel()
			var pauses []time.Duration
			last := time.Now()
			Watch(ctx, api, "default", "train", func(job *run.Job, err error) {
				if (err != nil) != readsFail || (job == nil) != readsFail {
					t.Errorf("%s: it reported %v and %v", name, job, err)
				}
				pauses, last = append(pauses, time.Since(last)), time.Now()
			})
			least, most := slices.Min(pauses[6:]), slices.Max(pauses)
			if least < time.Second || most > maxPause+readPace || least == most {
				t.Errorf("%s: the pauses were %s to %s", name, least, most)
			}
		})
	}
}
