package sim

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"nomad-driver-elastic/internal/core/run"
)

// Script plays commands in a steady world, with every guarantee checked. Members are named a, b, c
// in the order of their placement, and a2 is a's task after a restart.
//
//	world KEY=VALUE...   start afresh: firewall=drops|refuses, peers=block, workers=stubborn, warm_up, pull,
//	                     state=replicated|sharded, state_dir
//	run KEY=VALUE...     submit a job, with the jobspec's names; "and" starts another group,
//	                     and "old" gives a group members without features
//	run                  submit the same job again
//	stop, purge, scale N, place, room N, start-delay D, nomad down|up
//	np [KEY=]TEXT        edit an np key; alone, show it
//	consul down|wiped|up|restarted|damaged|newer
//	finish               the script ends
//	crash M [CODE], hang M, kill M, power-off M, drain M, expire M
//	freeze M, freeze-agent M, cut M consul|servers|peers|all, heal M
//	show M [quiet] [starting] [stalled] [saving]
//	status               what each member shows in Consul
//	wait D               after any other last command, four seconds pass
//
// Its zero value is ready for use.
type Script struct {
	w     *World
	story strings.Builder
	began time.Duration
}

// Play runs a paragraph of commands, and returns what happened, timed from its start.
func (s *Script) Play(commands string) (string, error) {
	s.story.Reset()
	if s.w == nil {
		s.reset(Options{})
	}
	s.began = s.w.now
	last := ""
	for line := range strings.Lines(commands) {
		words := strings.Fields(line)
		if len(words) == 0 || words[0] == "#" {
			continue
		}
		if err := errors.Join(s.command(words[0], words[1:]), s.w.err); err != nil {
			return s.story.String(), fmt.Errorf("%s: %w", strings.TrimSpace(line), err)
		}
		last = words[0]
	}
	if last != "wait" && last != "status" {
		s.w.Wait(4 * time.Second)
	}
	if s.story.Len() == 0 {
		s.story.WriteString("nothing happens\n")
	}
	return s.story.String(), s.w.err
}

func (s *Script) reset(options Options) {
	options.Encode = true
	options.Story = func(at time.Duration, line string) {
		fmt.Fprintf(&s.story, "%5.1fs %s\n", (at - s.began).Seconds(), line)
	}
	s.w, s.began = NewWorld(options), 0
}

var worldCommands = map[string]func(*World){
	"stop": (*World).Stop, "purge": (*World).Purge, "place": (*World).PlaceLate,
	"run":              func(w *World) { w.Submit(w.nomad.job) },
	"finish":           func(w *World) { w.Finish() },
	"np":               func(w *World) { w.logStory("the np key holds %q", w.NPKey(run.MainNPKey)) },
	"nomad down":       func(w *World) { w.SetNomadDown(true) },
	"nomad up":         func(w *World) { w.SetNomadDown(false) },
	"consul down":      (*World).StopConsul,
	"consul wiped":     (*World).WipeConsul,
	"consul up":        func(w *World) { w.StartConsul(true) },
	"consul restarted": func(w *World) { w.StartConsul(false) },
	"consul damaged":   func(w *World) { w.DamageRecord(false) },
	"consul newer":     func(w *World) { w.DamageRecord(true) },
	"status": func(w *World) {
		for _, status := range w.Statuses() {
			w.logStory("%s", status)
		}
	},
}

var memberCommands = map[string]func(Member){
	"hang": Member.Hang, "kill": Member.Kill, "power-off": Member.PowerOff, "drain": Member.Drain,
	"expire":       Member.Expire,
	"crash":        func(m Member) { m.Crash(1) },
	"freeze":       func(m Member) { m.SetConditions(Frozen) },
	"freeze-agent": func(m Member) { m.SetConditions(AgentFrozen) },
	"cut consul":   func(m Member) { m.SetConditions(NoConsul) },
	"cut servers":  func(m Member) { m.SetConditions(NoConsul | KeepsSession) },
	"cut peers":    func(m Member) { m.SetConditions(NoPeers) },
	"cut all":      func(m Member) { m.SetConditions(NoConsul | NoPeers) },
	"heal":         func(m Member) { m.SetConditions(0) },
}

func (s *Script) command(name string, args []string) error {
	w, text := s.w, strings.Join(args, " ")
	if do := worldCommands[strings.TrimSpace(name+" "+text)]; do != nil {
		do(w)
		return nil
	}
	var p parser
	switch name {
	case "world":
		s.reset(p.options(args))
	case "run":
		if job := p.job(args); p.err == nil {
			w.Submit(job)
		}
	case "scale":
		w.Scale(0, p.number(text))
	case "room":
		w.SetRoom(p.number(text))
	case "start-delay":
		w.SetStartDelay(p.duration(text))
	case "wait":
		w.Wait(p.duration(text))
	case "np":
		key, value, keyed := strings.Cut(text, "=")
		if !keyed {
			key, value = run.MainNPKey, text
		}
		w.EditNP(key, value)
	default:
		return s.memberCommand(name, args)
	}
	return p.err
}

func (s *Script) memberCommand(name string, args []string) error {
	if len(args) == 0 {
		return errors.New("unknown command, or no member")
	}
	member, err := s.w.Member(args[0])
	if err != nil {
		return err
	}
	var p parser
	text := strings.Join(args[1:], " ")
	switch do := memberCommands[strings.TrimSpace(name+" "+text)]; {
	case do != nil:
		do(member)
	case name == "crash":
		member.Crash(p.number(text))
	case name == "show":
		member.Show(func(w *run.Workers) {
			w.Quiet, w.Starting = strings.Contains(text, "quiet"), strings.Contains(text, "starting")
			w.Stalled, w.Saving = strings.Contains(text, "stalled"), strings.Contains(text, "saving")
		})
	default:
		return errors.New("unknown command")
	}
	return p.err
}

// parser gathers the errors of a command's arguments.
type parser struct{ err error }

func (p *parser) number(text string) int {
	n, err := strconv.Atoi(text)
	p.err = errors.Join(p.err, err)
	return n
}

func (p *parser) duration(text string) time.Duration {
	d, err := time.ParseDuration(text)
	p.err = errors.Join(p.err, err)
	return d
}

func (p *parser) options(args []string) (options Options) {
	for _, arg := range args {
		switch value, warms := strings.CutPrefix(arg, "warm_up="); {
		case warms:
			options.WarmUp = p.duration(value)
		case strings.HasPrefix(arg, "pull="):
			options.PullTime = p.duration(strings.TrimPrefix(arg, "pull="))
		case arg == "state=replicated":
			options.State = Replicated
		case arg == "state=sharded":
			options.State = Sharded
		case arg == "state_dir":
			options.StateDir = true
		case arg == "firewall=drops":
			options.Firewall = FirewallDrops
		case arg == "firewall=refuses":
			options.Firewall = FirewallRefuses
		case arg == "peers=block":
			options.PeersBlock = true
		case arg == "workers=stubborn":
			options.IgnoreStop = true
		default:
			p.err = errors.Join(p.err, fmt.Errorf("unknown option %q", arg))
		}
	}
	return options
}

func (p *parser) job(args []string) (job Job) {
	for i, settings := range strings.Split(strings.Join(args, " "), " and ") {
		group := Group{
			Name: fmt.Sprintf("group%d", i+1), Role: "trainer", Count: 1, Workers: 1, Policy: DefaultPolicy(),
		}
		for setting := range strings.FieldsSeq(settings) {
			if setting == "type=service" {
				job.Service = true
			} else {
				p.set(&group, setting)
			}
		}
		job.Groups = append(job.Groups, group)
	}
	return job
}

func (p *parser) set(group *Group, setting string) {
	key, value, _ := strings.Cut(setting, "=")
	policy := &group.Policy
	numbers := map[string]*int{
		"count": &group.Count, "nproc": &group.Workers, "np_step": &policy.Step, "max_restarts": &policy.MaxRestarts,
		"ban_after": &policy.BanAfter,
	}
	durations := map[string]*time.Duration{
		"join_timeout": &policy.JoinTimeout, "settle": &policy.Settle, "stop_grace": &policy.StopGrace,
		"restart_refill": &policy.RefillAfter, "ban_for": &policy.BanFor, "time_limit": &policy.TimeLimit,
	}
	switches := map[string]*bool{
		"server": &group.Auxiliary, "pinned": &group.Pinned, "old": &group.Old,
		"sort_by_address": &policy.SortByAddress, "as_written": &policy.RolesAsWritten,
	}
	codes := map[string]*[]int{"fatal_exit_codes": &policy.FatalExitCodes, "free_exit_codes": &policy.FreeExitCodes}
	switch {
	case numbers[key] != nil:
		*numbers[key] = p.number(value)
	case durations[key] != nil:
		*durations[key] = p.duration(value)
	case switches[key] != nil:
		*switches[key] = true
	case codes[key] != nil:
		*codes[key] = append(*codes[key], p.number(value))
	case key == "np":
		p.err = errors.Join(p.err, policy.NP.UnmarshalText([]byte(value)))
	case key == "role":
		group.Role = value
	case key == "tolerate":
		policy.Tolerance = run.Tolerance(value)
	default:
		p.err = errors.Join(p.err, fmt.Errorf("unknown setting %q", key))
	}
}
