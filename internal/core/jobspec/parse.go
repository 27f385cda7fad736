package jobspec

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"nomad-driver-elastic/internal/base/hostname"
	"nomad-driver-elastic/internal/core/run"
)

// Raw is the config block as typed. A field that was left out is nil or empty.
type Raw struct {
	Command        string    `json:"command"`
	Args           []string  `json:"args"`
	Framework      string    `json:"framework"`
	NP             *string   `json:"np"`
	NPStep         *int      `json:"np_step"`
	NProc          *int      `json:"nproc"`
	ShareDevices   bool      `json:"share_devices"`
	Role           string    `json:"role"`
	MaxRestarts    *int      `json:"max_restarts"`
	RestartRefill  *string   `json:"restart_refill"`
	FatalExitCodes []int     `json:"fatal_exit_codes"`
	BanAfter       *int      `json:"ban_after"`
	BanFor         *string   `json:"ban_for"`
	JoinTimeout    *string   `json:"join_timeout"`
	Settle         *string   `json:"settle"`
	Lease          *string   `json:"lease"`
	StopSignal     string    `json:"stop_signal"`
	StopGrace      *string   `json:"stop_grace"`
	FailureGrace   *string   `json:"failure_grace"`
	HangTimeout    *string   `json:"hang_timeout"`
	StartTimeout   *string   `json:"start_timeout"`
	Preload        []string  `json:"preload"`
	Address        string    `json:"address"`
	Interface      string    `json:"interface"`
	WorkDir        string    `json:"work_dir"`
	LogMaxFiles    *int      `json:"log_max_files"`
	LogMaxSizeMB   *int      `json:"log_max_size_mb"`
	Image          string    `json:"image"`
	Project        string    `json:"project"`
	Requirements   string    `json:"requirements"`
	RegistryAuth   string    `json:"registry_auth"`
	PrepareTimeout *string   `json:"prepare_timeout"`
	TimeLimit      *string   `json:"time_limit"`
	State          *RawState `json:"state"`
	Paddle         *Paddle   `json:"paddle"`
	DIEngine       *DIEngine `json:"di_engine"`
}

const (
	minLease = 500 * time.Millisecond
	// maxDuration keeps sums of durations from overflowing.
	maxDuration = 365 * 24 * time.Hour
	unbounded   = 1 << 30
)

var (
	// A role goes into a Consul key and tag.
	rolePattern   = regexp.MustCompile(`^[a-z][a-z0-9_-]{0,39}$`)
	modulePattern = regexp.MustCompile(`^[\pL_][\pL\pN_]*(\.[\pL_][\pL\pN_]*)*$`)
)

// NormalRole returns a role as typed in the form that members compare.
func NormalRole(typed string) string {
	return cmp.Or(strings.ToLower(strings.TrimSpace(typed)), DefaultRole)
}

// Parse checks a config block. The error names every field that is wrong, with its value.
// What depends on the framework or on the machine is checked later.
func Parse(raw Raw) (Config, error) {
	var c checker
	config := Config{
		Command:      raw.Command,
		Args:         raw.Args,
		Framework:    cmp.Or(strings.ToLower(strings.TrimSpace(raw.Framework)), "torch"),
		Role:         NormalRole(raw.Role),
		NProc:        c.number("nproc", raw.NProc, 0, 1, run.MaxWorkersPerMember),
		ShareDevices: raw.ShareDevices,
		StopSignal:   syscall.SIGTERM,
		HangTimeout:  c.duration("hang_timeout", raw.HangTimeout, 0, 0),
		StartTimeout: c.duration("start_timeout", raw.StartTimeout, 10*time.Minute, time.Millisecond),
		Preload:      raw.Preload,
		Address:      strings.Trim(strings.TrimSpace(raw.Address), "[]"),
		Interface:    strings.TrimSpace(raw.Interface),
		WorkDir:      raw.WorkDir,
		LogMaxFiles:  c.number("log_max_files", raw.LogMaxFiles, 5, 1, 1000),
		LogMaxBytes:  int64(c.number("log_max_size_mb", raw.LogMaxSizeMB, 50, 1, unbounded)) << 20,
		Policy:       c.policy(raw),
		State:        c.state(raw.State),
		Paddle:       raw.Paddle,
		DIEngine:     raw.DIEngine,

		Image:          normalImage(raw.Image),
		Project:        strings.TrimSpace(raw.Project),
		Requirements:   strings.TrimSpace(raw.Requirements),
		RegistryAuth:   strings.TrimSpace(raw.RegistryAuth),
		PrepareTimeout: c.duration("prepare_timeout", raw.PrepareTimeout, time.Hour, time.Millisecond),
	}
	c.environment(config)
	if strings.TrimSpace(raw.Command) == "" {
		c.fail("command", raw.Command, "name the program that each worker runs")
	}
	if !rolePattern.MatchString(config.Role) || config.Role == "master" {
		c.fail("role", raw.Role, `want up to 40 letters, digits, "_" or "-", beginning with a letter, and not "master", which tags node rank 0`)
	}
	if raw.StopSignal != "" {
		var err error
		if config.StopSignal, err = ParseSignal(raw.StopSignal); err != nil {
			c.fail("stop_signal", raw.StopSignal, err.Error())
		}
	}
	for _, module := range raw.Preload {
		if !modulePattern.MatchString(module) {
			c.fail("preload", module, "want the name of a Python module")
		}
	}
	c.address(config.Address, config.Interface)
	if len(c.problems) > 0 {
		return Config{}, errors.New(strings.Join(c.problems, "; "))
	}
	return config, nil
}

// ParseSignal reads a signal's name, in any case and with or without "SIG".
func ParseSignal(name string) (syscall.Signal, error) {
	signal := unix.SignalNum("SIG" + strings.TrimPrefix(strings.ToUpper(strings.TrimSpace(name)), "SIG"))
	if signal == 0 {
		return 0, errors.New(`unknown signal; want a name such as "SIGTERM" or "SIGUSR1"`)
	}
	return signal, nil
}

// checker gathers problems, so that one failed start shows them all.
type checker struct{ problems []string }

func (c *checker) fail(field string, value any, why string) {
	c.problems = append(c.problems, fmt.Sprintf("%s = %#v: %s", field, value, why))
}

func (c *checker) policy(raw Raw) run.Policy {
	policy := run.Policy{
		Step:           c.number("np_step", raw.NPStep, 1, 1, run.MaxMembers),
		MaxRestarts:    c.number("max_restarts", raw.MaxRestarts, 3, 0, unbounded),
		RefillAfter:    c.duration("restart_refill", raw.RestartRefill, 0, 0),
		BanAfter:       c.number("ban_after", raw.BanAfter, 3, 0, unbounded),
		BanFor:         c.duration("ban_for", raw.BanFor, 10*time.Minute, time.Millisecond),
		JoinTimeout:    c.duration("join_timeout", raw.JoinTimeout, 10*time.Minute, time.Millisecond),
		Settle:         c.duration("settle", raw.Settle, 2*time.Second, 0),
		Lease:          c.duration("lease", raw.Lease, 3*time.Second, minLease),
		StopGrace:      c.duration("stop_grace", raw.StopGrace, 30*time.Second, 0),
		FailureGrace:   c.duration("failure_grace", raw.FailureGrace, time.Second, 0),
		TimeLimit:      c.duration("time_limit", raw.TimeLimit, 0, 0),
		FatalExitCodes: slices.Compact(slices.Sorted(slices.Values(raw.FatalExitCodes))),
	}
	for _, code := range policy.FatalExitCodes {
		c.number("fatal_exit_codes", &code, 0, 1, 255)
	}
	if raw.NP != nil {
		var err error
		if policy.NP, err = run.ParseNP(*raw.NP); err == nil {
			err = policy.NP.CheckStep(policy.Step)
		}
		if err != nil {
			c.fail("np", *raw.NP, err.Error())
		}
	}
	return policy
}

func (c *checker) number(field string, value *int, fallback, least, most int) int {
	switch {
	case value == nil:
	case *value < least:
		c.fail(field, *value, "want at least "+strconv.Itoa(least))
	case *value > most:
		c.fail(field, *value, "the limit is "+strconv.Itoa(most))
	default:
		return *value
	}
	return fallback
}

func (c *checker) duration(field string, text *string, fallback, least time.Duration) time.Duration {
	if text == nil {
		return fallback
	}
	value, err := time.ParseDuration(strings.TrimSpace(*text))
	switch {
	case err != nil:
		c.fail(field, *text, `want a duration with its unit, such as "30s" or "10m"`)
	case value < least:
		c.fail(field, *text, "want at least "+least.String())
	case value > maxDuration:
		c.fail(field, *text, "the limit is a year")
	}
	return value
}

func (c *checker) address(address, nic string) {
	if address == "" {
		return
	}
	if nic != "" {
		c.fail("interface", nic, "set address or interface, not both")
	}
	ip, err := netip.ParseAddr(address)
	if ip.IsUnspecified() || (err != nil && !hostname.Valid(address)) {
		c.fail("address", address, "want an IP address or host name that peers can dial, with no port")
	}
}
