package launch

import (
	"fmt"
	"path"
	"regexp"
	"strings"
)

// volume is a host volume of Nomad's, and where the workers have it.
type volume struct {
	source, destination string
	readOnly            bool
}

// constraint is one of Nomad's.
type constraint struct{ attribute, operator, value string }

var (
	volumePattern = regexp.MustCompile(`^([\w.-]+):([^:]+)(?::(ro|rw))?$`)
	// The operators that are words need spaces around them.
	constraintPattern = regexp.MustCompile(`^(?:\$\{)?((?:attr|meta|node)\.[^\s}=!<>]+)\}?` +
		`(?:\s*(==|!=|<=|>=|=|<|>)\s*|\s+(regexp|version|semver|set_contains|set_contains_any)\s+)(\S.*)$`)
)

func (o *Options) placement(job *Job) error {
	if o.given("priority") {
		if job.priority = o.priority; o.priority < 1 {
			return fmt.Errorf("--priority %d: want 1 or more; 50 is the usual one", o.priority)
		}
	}
	job.user = strings.TrimSpace(o.user)
	for _, typed := range o.volumes {
		match := volumePattern.FindStringSubmatch(strings.TrimSpace(typed))
		if match == nil {
			return fmt.Errorf("--volume %q: want NAME:PATH or NAME:PATH:ro, where NAME is a host volume of the clients', not a path", typed)
		}
		destination := match[2]
		if !path.IsAbs(destination) {
			destination = path.Join(shippedDir, destination)
		}
		job.volumes = append(job.volumes, volume{match[1], destination, match[3] == "ro"})
	}
	for _, typed := range o.constraints {
		if typed = strings.TrimSpace(typed); typed == distinctHosts {
			job.constraints = append(job.constraints, constraint{operator: distinctHosts, value: "true"})
			continue
		}
		match := constraintPattern.FindStringSubmatch(typed)
		if match == nil {
			return fmt.Errorf(`--constraint %q: want one such as "meta.rack=r1", "attr.kernel.version version >= 5.7" or %q`, typed, distinctHosts)
		}
		value := match[4]
		if unquoted := strings.Trim(value, `"'`); len(unquoted) == len(value)-2 {
			value = unquoted
		}
		job.constraints = append(job.constraints, constraint{"${" + match[1] + "}", match[2] + match[3], value})
	}
	return nil
}

const distinctHosts = "distinct_hosts"

// needs keeps the job off the clients whose driver is too old for it, or cannot mount an image.
func (j *Job) needs() []constraint {
	config, feature := j.Config, "prepares"
	switch {
	case config.Image != "":
		feature = "images"
	case config.Project == "" && config.Requirements == "" && config.RegistryAuth == "" && config.TimeLimit == nil:
		return nil
	}
	return []constraint{{"${attr.driver.elastic." + feature + "}", "=", "true"}}
}
