package store

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	consul "github.com/hashicorp/consul/api"

	"nomad-driver-elastic/internal/cluster/client"
	"nomad-driver-elastic/internal/core/run"
)

// deregisterAfter is when Consul drops the service of a member that did not remove it. It is
// the shortest time that Consul allows.
const deregisterAfter = "1m"

func (j *Job) serviceID(member string) string { return j.id.Service() + "-" + member }

func (j *Job) checkID(member string) string { return "service:" + j.serviceID(member) }

func (j *Job) token() string {
	if j.Token == nil {
		return ""
	}
	return j.Token()
}

func health(status run.Status) string {
	if status.Activity == run.Training {
		return consul.HealthPassing
	}
	return consul.HealthWarning
}

// register makes the member an instance of the job's service, or brings the instance up to date.
func (j *Job) register(ctx context.Context, self *run.Profile, status run.Status) error {
	ctx, cancel := context.WithTimeout(ctx, requestTime)
	defer cancel()
	name, err := j.serviceName(ctx)
	if err != nil {
		return j.explain(err)
	}
	service := &consul.AgentServiceRegistration{
		ID:      j.serviceID(self.ID),
		Name:    name,
		Address: self.Address,
		Tags:    []string{self.Role, string(status.Activity)},
		Meta:    map[string]string{"alloc": self.Alloc, "task": fmt.Sprintf("%.100s", self.Task), "namespace": j.id.Namespace},
		Check: &consul.AgentServiceCheck{
			CheckID: j.checkID(self.ID), Name: "Elastic member", TTL: self.Policy.Lease.String(),
			Status: health(status), DeregisterCriticalServiceAfter: deregisterAfter,
			// The Consul UI shows the notes of a TTL check, and not its output.
			Notes: status.Sentence,
		},
	}
	if status.NodeRank >= 0 {
		service.Tags = append(service.Tags, "rank-"+strconv.Itoa(status.NodeRank))
		service.Meta["ranks"] = fmt.Sprintf("%d-%d", status.FirstRank, status.FirstRank+self.Workers-1)
	}
	if status.NodeRank == 0 {
		service.Tags = append(service.Tags, "master")
	}
	if status.Generation > 0 {
		service.Tags = append(service.Tags, "generation-"+strconv.FormatUint(status.Generation, 10))
	}
	return j.explain(j.client.Agent().ServiceRegisterOpts(service, consul.ServiceRegisterOpts{}.WithContext(ctx)))
}

// heartbeat keeps the member's check, and so its session, alive. While the status stays the same it
// goes no further than the local Consul agent.
func (j *Job) heartbeat(ctx context.Context, self *run.Profile, status run.Status) error {
	ctx, cancel := context.WithTimeout(ctx, max(self.Policy.Lease, time.Second))
	defer cancel()
	return j.explain(j.client.Agent().UpdateTTLOpts(j.checkID(self.ID), status.Sentence, health(status), query(ctx)))
}

// Withdraw removes a member's service, and with it its session. Unless keepRecord is set, it
// removes the member's key too.
func (j *Job) Withdraw(ctx context.Context, member string, keepRecord bool) error {
	var keyErr error
	if !keepRecord {
		_, keyErr = j.client.KV().Delete(j.dir+membersDir+member, write(ctx))
	}
	err := j.client.Agent().ServiceDeregisterOpts(j.serviceID(member), query(ctx))
	if err != nil && j.unregistered(ctx, member) {
		err = nil
	}
	return j.explain(errors.Join(keyErr, err))
}

// unregistered asks, because Consul's releases differ in how they refuse to remove an unknown service.
func (j *Job) unregistered(ctx context.Context, member string) bool {
	_, _, err := j.client.Agent().Service(j.serviceID(member), query(ctx))
	return client.KindOf(err) == client.NoService
}
