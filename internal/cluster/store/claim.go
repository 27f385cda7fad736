package store

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	consul "github.com/hashicorp/consul/api"

	"nomad-driver-elastic/internal/base/format"
)

const claimFormat = 1

// endsLikeAHash matches the only names that two jobs can both want.
var endsLikeAHash = regexp.MustCompile(`-[0-9a-f]{6}$`)

// A claim is what a job's service key holds. Of the jobs that want one name, it goes to the one whose
// key is the oldest, for as long as that job has keys in Consul.
type claim struct {
	Format int `json:"format"`
	// Name is empty until a member has looked for older claims.
	Name string `json:"name,omitempty"`
}

// claimedName returns "" for a claim that is not settled, or cannot be read.
func claimedName(pair *consul.KVPair) string {
	var c claim
	if pair == nil || format.Decode(pair.Value, &c, claimFormat) != nil {
		return ""
	}
	return c.Name
}

// serviceName returns the name under which all the job's members register.
func (j *Job) serviceName(ctx context.Context) (name string, err error) {
	j.mu.Lock()
	name = j.service
	j.mu.Unlock()
	switch wanted := j.id.Service(); {
	case name != "":
		return name, nil
	case !endsLikeAHash.MatchString(wanted):
		return wanted, nil
	}
	if name, err = j.settleClaim(ctx); err != nil {
		return "", err
	}
	if name != j.id.Service() && j.Notify != nil {
		j.Notify(fmt.Sprintf("The job's service in Consul is %s, as another job has %s", name, j.id.Service()))
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.service = name
	return name, nil
}

func (j *Job) settleClaim(ctx context.Context) (string, error) {
	own, _, err := j.client.KV().Get(j.dir+serviceKey, query(ctx))
	if err == nil && own == nil {
		if err = j.writeClaim(ctx, "", 0); err == nil {
			own, _, err = j.client.KV().Get(j.dir+serviceKey, query(ctx))
		}
	}
	if err != nil {
		return "", err
	} else if own == nil {
		return "", errors.New("the job's keys were deleted just now")
	}
	name := claimedName(own)
	if name == j.id.Service() || name == j.id.ownService() {
		return name, nil
	}
	taken, err := j.nameIsTaken(ctx, own.CreateIndex)
	if err != nil {
		return "", err
	}
	if name = j.id.Service(); taken {
		name = j.id.ownService()
	}
	return name, j.writeClaim(ctx, name, own.ModifyIndex)
}

// writeClaim leaves the key as it is if another member wrote first, who has come to the same answer.
func (j *Job) writeClaim(ctx context.Context, name string, index uint64) error {
	value, err := format.Encode(&claim{Format: claimFormat, Name: name})
	if err == nil {
		_, _, err = j.client.KV().CAS(&consul.KVPair{Key: j.dir + serviceKey, Value: value, ModifyIndex: index}, write(ctx))
	}
	return err
}

// nameIsTaken reports whether another job that wants the same name made its claim before an index.
func (j *Job) nameIsTaken(ctx context.Context, before uint64) (bool, error) {
	jobs, err := List(ctx, j.client, j.prefix)
	if err != nil {
		return false, err
	}
	for _, rival := range jobs {
		if rival == j.id || rival.Service() != j.id.Service() {
			continue
		}
		keys, _, err := j.client.KV().List(rival.Dir(j.prefix), query(ctx))
		if err != nil {
			return false, err
		}
		at := slices.IndexFunc(keys, func(pair *consul.KVPair) bool {
			return strings.TrimPrefix(pair.Key, rival.Dir(j.prefix)) == serviceKey
		})
		// The first release's members make no claim, and use the name all the same.
		if at < 0 || keys[at].CreateIndex < before && claimedName(keys[at]) != rival.ownService() {
			return true, nil
		}
	}
	return false, nil
}
