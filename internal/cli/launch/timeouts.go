package launch

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"nomad-driver-elastic/internal/core/jobspec"
)

const (
	defaultStopGrace = 30 * time.Second
	// killMargin keeps Nomad's kill_timeout above stop_grace.
	killMargin = 15 * time.Second
	// clientAbsence covers a restart or an upgrade of a Nomad client.
	clientAbsence = 2 * time.Minute
)

func seconds(count int) *string { return new(strconv.Itoa(count) + "s") }

// lostAfter leaves half of join_timeout for the replacement of a member whose machine has died.
func (j *Job) lostAfter() time.Duration {
	config, _ := jobspec.Parse(j.Config) // check has passed
	return max(min(clientAbsence, config.Policy.JoinTimeout/2), time.Second)
}

// timeouts maps each launcher's. A flag of our own wins over a key of --rdzv-conf.
func (o *Options) timeouts(job *Job) error {
	config := &job.Config
	if err := o.readRendezvousConfig(job); err != nil {
		return err
	}
	if o.given("hang-timeout") {
		config.HangTimeout = &o.hangTimeout
	}
	if o.given("time-limit") {
		config.TimeLimit = &o.timeLimit
	}
	if o.given("join-timeout") {
		config.JoinTimeout = &o.joinTimeout
	}
	if o.given("elastic-timeout") {
		config.Settle = seconds(o.elasticTimeout)
	}
	job.KillTimeout = defaultStopGrace + killMargin
	if o.given("shutdown-timeout") {
		config.StopGrace, job.KillTimeout = seconds(o.shutdownTimeout), time.Duration(o.shutdownTimeout)*time.Second+killMargin
	}
	return nil
}

func (o *Options) readRendezvousConfig(job *Job) error {
	// timeout is the static backend's word for it.
	fields := map[string]**string{"join_timeout": &job.Config.JoinTimeout, "timeout": &job.Config.JoinTimeout, "last_call_timeout": &job.Config.Settle}
	var unused []string
	for entry := range strings.FieldsFuncSeq(strings.TrimSpace(o.rendezvousConfig), func(r rune) bool { return r == ',' }) {
		key, value, paired := strings.Cut(entry, "=")
		key = strings.TrimSpace(key)
		count, err := strconv.Atoi(strings.TrimSpace(value))
		switch field := fields[key]; {
		case !paired:
			return fmt.Errorf("%s %q: want KEY=VALUE, separated by commas", o.label("rdzv-conf"), entry)
		case field == nil:
			unused = append(unused, key)
		case err != nil:
			return fmt.Errorf("%s %q: want a whole number of seconds", o.label("rdzv-conf"), entry)
		case key != "timeout" || *field == nil:
			*field = seconds(count)
		}
	}
	if len(unused) > 0 {
		o.note("Ignoring %s in %s: %s.", strings.Join(unused, ", "), o.label("rdzv-conf"), findsPeers)
	}
	return nil
}
