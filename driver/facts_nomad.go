package driver

import (
	"context"
	"fmt"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/base/retry"
	"nomad-driver-elastic/internal/cluster/client"
	"nomad-driver-elastic/internal/nomadplugin"
)

// nomadTimeout is how long a start waits for Nomad's API before it leaves the retry to Nomad.
const nomadTimeout = 30 * time.Second

// askNomad repeats a question about one ID while Nomad's API is away, and tells the user that it waits.
func askNomad[T any](
	ctx context.Context, d *driver, s *settings, task *nomadplugin.Task,
	ask func(ctx context.Context, api *nomad.Client, namespace, id string) (T, error), id string,
) (answer T, err error) {
	ctx, cancel := context.WithTimeout(ctx, nomadTimeout)
	defer cancel()
	pauses := retry.New(250*time.Millisecond, 3*time.Second)
	for attempt := 0; ; attempt++ {
		nomadAPI, err := s.clients.Nomad()
		if err == nil {
			answer, err = ask(ctx, nomadAPI, task.Namespace, id)
		}
		// The client has the token that is in its file now, so a refusal is final.
		if err == nil || client.Refused(err) {
			return answer, err
		}
		if attempt == 0 {
			d.events.say(task, "Waiting for Nomad's API: "+err.Error())
		}
		if !pauses.Wait(ctx) {
			return answer, retryable(fmt.Errorf("cannot reach Nomad's API; check the plugin's nomad block: %w", err))
		}
	}
}
