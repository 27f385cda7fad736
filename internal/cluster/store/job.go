package store

import (
	"context"
	"fmt"
	"strings"
	"sync"

	consul "github.com/hashicorp/consul/api"

	"nomad-driver-elastic/internal/cluster/client"
	"nomad-driver-elastic/internal/core/run"
)

// Job is the keys of one job. It is safe for concurrent use.
type Job struct {
	// Token gives the client's present token, and Notify takes task events. They are for a member, and may be nil.
	Token  func() string
	Notify func(event string)

	client *consul.Client
	prefix string
	id     JobID
	dir    string

	// What the last read decoded is kept, since most of it is the same in the next.
	mu      sync.Mutex
	run     decodedRun
	pages   map[string][]run.Seat
	members map[string]decodedMember
	// service is empty until the job's claim to a name has been settled.
	service string
}

// Open returns a job's keys under a prefix. It makes no request.
func Open(client *consul.Client, prefix string, id JobID) *Job {
	return &Job{client: client, prefix: prefix, id: id, dir: id.Dir(prefix)}
}

// ID returns the job's name.
func (j *Job) ID() JobID { return j.id }

// List returns the jobs that have keys under a prefix.
func List(ctx context.Context, client *consul.Client, prefix string) ([]JobID, error) {
	namespaces, err := folders(ctx, client, prefix+"/")
	if err != nil {
		return nil, explain(err, prefix)
	}
	var ids []JobID
	for _, namespace := range namespaces {
		jobs, err := folders(ctx, client, prefix+"/"+escape(namespace)+"/")
		if err != nil {
			return nil, explain(err, prefix)
		}
		for _, job := range jobs {
			ids = append(ids, JobID{namespace, job})
		}
	}
	return ids, nil
}

func folders(ctx context.Context, client *consul.Client, dir string) ([]string, error) {
	keys, _, err := client.KV().Keys(dir, "/", query(ctx))
	var names []string
	for _, key := range keys {
		if segment, isFolder := strings.CutSuffix(strings.TrimPrefix(key, dir), "/"); isFolder {
			if name, ok := unescape(segment); ok {
				names = append(names, name)
			}
		}
	}
	return names, err
}

// SetNP writes an np key, whose name is a Role.Key.
func (j *Job) SetNP(ctx context.Context, key string, np run.NP) error {
	_, err := j.client.KV().Put(&consul.KVPair{Key: j.dir + key, Value: []byte(np.String())}, write(ctx))
	return j.explain(err)
}

// Delete removes all the job's keys if the run key still has the index, 0 meaning that it is missing.
func (j *Job) Delete(ctx context.Context, runIndex uint64) (bool, error) {
	return j.transact(ctx, j.unchanged(runIndex), &consul.KVTxnOp{Verb: consul.KVDeleteTree, Key: j.dir})
}

// Probe checks that Consul has a leader and lets the token read under the prefix.
func Probe(ctx context.Context, client *consul.Client, prefix string) error {
	if _, _, err := client.KV().Get(prefix+"/.probe", query(ctx)); err != nil {
		return explain(err, prefix)
	}
	return nil
}

// Policy returns the Consul ACL rules that the driver's token needs.
func Policy(prefix string) string {
	return fmt.Sprintf(`key_prefix %q { policy = "write" } service_prefix "elastic-" { policy = "write" } session_prefix "" { policy = "write" }`, prefix+"/")
}

func (j *Job) explain(err error) error { return explain(err, j.prefix) }

func explain(err error, prefix string) error {
	if client.Refused(err) {
		return fmt.Errorf("the Consul token was refused (%w); it needs the policy: %s", err, Policy(prefix))
	}
	if client.KindOf(err) == client.BadKey {
		return fmt.Errorf("%w; Consul 1.21.5 alone refuses the keys of a job with such a name, so upgrade it", err)
	}
	return err
}

func query(ctx context.Context) *consul.QueryOptions {
	return (&consul.QueryOptions{}).WithContext(ctx)
}

func write(ctx context.Context) *consul.WriteOptions {
	return (&consul.WriteOptions{}).WithContext(ctx)
}
