package store

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"reflect"
	"sync"
	"time"

	consul "github.com/hashicorp/consul/api"

	"nomad-driver-elastic/internal/base/retry"
	"nomad-driver-elastic/internal/base/wake"
	"nomad-driver-elastic/internal/cluster/client"
	"nomad-driver-elastic/internal/core/run"
)

const (
	firstPause = 100 * time.Millisecond
	// maxPause lets a member notice its lost key and write it again, with a pause before each, in half
	// of the 2 s that a run waits for members after Consul has lost its data.
	maxPause = 500 * time.Millisecond
	// minStatusDelay keeps short-lived statuses out of Consul's log, and their writes out of a recovery.
	minStatusDelay = 250 * time.Millisecond
)

// Presence keeps one member's service, session and key in Consul, and puts them back whenever
// they are lost.
type Presence struct {
	job  *Job
	self *run.Profile

	changed, republish, reregister wake.Signal

	mu      sync.Mutex
	report  run.Report
	status  run.Status
	session string
	// sent holds the last two values given to Consul; the key should hold one of them.
	sent             [2][]byte
	keyErr, checkErr error
}

// NewPresence makes no request until Run. The presence raises changed when Session or Err changes.
func (j *Job) NewPresence(self run.Profile, changed wake.Signal) *Presence {
	return &Presence{
		job: j, self: &self, changed: changed, republish: wake.New(), reregister: wake.New(),
		status: run.Status{Activity: run.Waiting, NodeRank: -1, Sentence: "Starting"},
	}
}

// Set says what the member's key and service should show. It never blocks.
func (p *Presence) Set(report run.Report, status run.Status) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !reflect.DeepEqual(report, p.report) {
		p.report = report
		p.republish.Raise()
	}
	if status != p.status {
		p.status = status
		p.reregister.Raise()
	}
}

// Session returns the member's session, or "" while it has none.
func (p *Presence) Session() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.session
}

// Err says why the member's key or check cannot be written at the moment.
func (p *Presence) Err() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return cmp.Or(p.keyErr, p.checkErr)
}

// Run returns when ctx ends. It leaves the removal to Job.Withdraw.
func (p *Presence) Run(ctx context.Context) {
	var loops sync.WaitGroup
	defer loops.Wait()
	startLoops := sync.OnceFunc(func() {
		loops.Go(func() { p.watchKey(ctx) })
		loops.Go(func() { p.sendHeartbeats(ctx) })
	})
	backoff := p.newBackoff()
	for {
		err := p.publish(ctx)
		p.setErr(&p.keyErr, err)
		if err != nil {
			if !backoff.Wait(ctx) {
				return
			}
			continue
		}
		backoff.Reset()
		startLoops()
		if !p.republish.Wait(ctx) {
			return
		}
	}
}

// newBackoff leaves a member half of the third of a lease in which it must answer a roll call.
func (p *Presence) newBackoff() *retry.Backoff {
	return retry.New(firstPause, min(p.self.Policy.Lease/6, maxPause))
}

func (p *Presence) setErr(field *error, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if (*field == nil) != (err == nil) {
		p.changed.Raise()
	}
	*field = err
}

func (p *Presence) currentStatus() run.Status {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.status
}

// publish writes the member's key, with a new session if the old one has lapsed.
func (p *Presence) publish(ctx context.Context) error {
	// A write that is under way finishes, or it could land after Withdraw.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTime)
	defer cancel()
	if session := p.Session(); session != "" {
		err := p.acquire(ctx, session)
		if err == nil {
			return nil
		}
		if entry, _, infoErr := p.job.client.Session().Info(session, query(ctx)); infoErr != nil || entry != nil {
			return err
		}
	}
	session, err := p.openSession(ctx)
	if err != nil {
		return err
	}
	return p.acquire(ctx, session)
}

func (p *Presence) openSession(ctx context.Context) (string, error) {
	status := p.currentStatus()
	// A session needs a check that is not critical, and that the servers know of. A heartbeat revives
	// an old check, and fails if there is none; registering sends it to the servers.
	_ = p.job.heartbeat(ctx, p.self, status)
	if err := p.job.register(ctx, p.self, status); err != nil {
		return "", err
	}
	session, _, err := p.job.client.Session().Create(&consul.SessionEntry{
		Name:          p.job.serviceID(p.self.ID),
		NodeChecks:    []string{"serfHealth"},
		ServiceChecks: []consul.ServiceCheck{{ID: p.job.checkID(p.self.ID)}},
		// A key that stays tells the coordinator where to listen for a member that lost its session.
		Behavior:  consul.SessionBehaviorRelease,
		LockDelay: time.Millisecond,
	}, write(ctx))
	if err != nil {
		return "", p.job.explain(err)
	}
	p.mu.Lock()
	p.session = session
	p.mu.Unlock()
	p.changed.Raise()
	p.reregister.Raise()
	return session, nil
}

func (p *Presence) acquire(ctx context.Context, session string) error {
	p.mu.Lock()
	p.republish.Clear()
	value, err := encodeMember(run.Member{Profile: *p.self, Report: p.report})
	p.sent = [2][]byte{value, p.sent[0]}
	p.mu.Unlock()
	if err != nil {
		return err
	}
	ok, _, err := p.job.client.KV().Acquire(&consul.KVPair{Key: p.key(), Value: value, Session: session}, write(ctx))
	if err == nil && !ok {
		err = errors.New("another session holds the member's key")
	}
	return p.job.explain(err)
}

func (p *Presence) key() string { return p.job.dir + membersDir + p.self.ID }

// watchKey asks for the key to be written again when it is deleted, altered or released.
func (p *Presence) watchKey(ctx context.Context) {
	backoff := p.newBackoff()
	for after := uint64(0); ctx.Err() == nil; {
		options, cancel := blocking(client.Unhurried(ctx), after)
		pair, meta, err := p.job.client.KV().Get(p.key(), options)
		cancel()
		if err != nil {
			after = 0
			backoff.Wait(ctx)
			continue
		}
		backoff.Reset()
		// After a wait in which nothing changed, no write is under way, so only the latest value is right.
		settled := meta.LastIndex == after
		after = meta.LastIndex
		p.mu.Lock()
		if pair == nil || pair.Session != p.session ||
			(!bytes.Equal(pair.Value, p.sent[0]) && (settled || !bytes.Equal(pair.Value, p.sent[1]))) {
			p.republish.Raise()
		}
		p.mu.Unlock()
	}
}

// statusDelay is how long a status must last before it is shown. In a large run it is longer and more
// random, so that the run re-forms first and the writes are spread out.
func statusDelay(members int) time.Duration {
	unit := time.Duration(members) * time.Millisecond
	return minStatusDelay + 4*unit + rand.N(10*unit+1)
}

// sendHeartbeats updates the TTL check three times a lease, and shows each status that lasts.
func (p *Presence) sendHeartbeats(ctx context.Context) {
	ticker := time.NewTicker(p.self.Policy.Lease / 3)
	defer ticker.Stop()
	shown, token := p.currentStatus(), p.job.token()
	var due <-chan time.Time
	// Heartbeats keep their pace. Only the further attempts to register back off.
	backoff, pause := p.newBackoff(), time.Duration(0)
	for {
		register := false
		select {
		case <-ctx.Done():
			return
		case <-p.reregister:
			if due == nil {
				due = time.After(pause + statusDelay(p.currentStatus().Members))
			}
			continue
		case <-due:
			shown, due, register = p.currentStatus(), nil, true
		case <-ticker.C:
			// The Consul agent goes on using the token that a service was registered with.
			previous := token
			token = p.job.token()
			register = token != previous
		}
		// Consul holds back a check's new output for minutes, unless the service is registered again.
		err := p.job.heartbeat(ctx, p.self, shown)
		if ctx.Err() == nil && (register || err != nil) {
			heartbeatErr := err
			err = p.job.register(context.WithoutCancel(ctx), p.self, shown)
			if err != nil || heartbeatErr != nil {
				p.reregister.Raise()
			}
		}
		if err != nil {
			pause = backoff.Next()
		} else {
			pause = 0
			backoff.Reset()
		}
		p.setErr(&p.checkErr, err)
	}
}
