package framework

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// A placeholder is @{name} or @{name:role}. HCL and Nomad have ${ and %{, and templates have {{.
const placeholderStart = "@{"

// subject is what a placeholder speaks of: one worker, and the role it names or else all members.
type subject struct {
	*world
	localRank int
	group     *group
	role      string
}

type placeholder struct {
	value     func(s subject) (string, error)
	takesRole bool
	needsPort bool
}

func text(value func(s subject) string) func(subject) (string, error) {
	return func(s subject) (string, error) { return value(s), nil }
}

func number(value func(s subject) int) func(subject) (string, error) {
	return func(s subject) (string, error) { return strconv.Itoa(value(s)), nil }
}

var placeholders = map[string]placeholder{
	"generation":     {value: text(func(s subject) string { return strconv.FormatUint(s.generation.Number, 10) })},
	"restart_count":  {value: number(func(s subject) int { return s.generation.Restarts })},
	"rank":           {value: number(func(s subject) int { return s.rank(s.localRank) })},
	"local_rank":     {value: number(func(s subject) int { return s.localRank })},
	"local_size":     {value: number(func(s subject) int { return s.task.Workers })},
	"node_rank":      {value: number(func(s subject) int { return s.nodeRank })},
	"role":           {value: text(func(s subject) string { return s.seat().Role })},
	"role_rank":      {value: number(func(s subject) int { return s.roleRank(s.localRank) })},
	"role_node_rank": {value: number(func(s subject) int { return s.roleNodeRank })},
	"role_size":      {value: number(func(s subject) int { return s.ownRole().size })},
	"address":        {value: text(func(s subject) string { return s.seat().Address })},
	"world_file":     {value: text(func(s subject) string { return s.path(worldFileName) })},
	"interface":      {value: subject.nic},
	"endpoint":       {value: subject.endpoint, needsPort: true},

	"world_size":  {takesRole: true, value: number(func(s subject) int { return s.group.size })},
	"num_nodes":   {takesRole: true, value: number(func(s subject) int { return len(s.group.seats) })},
	"master":      {takesRole: true, value: text(func(s subject) string { return s.group.master() })},
	"master_addr": {takesRole: true, value: text(func(s subject) string { return s.group.masterAddress() })},
	"master_port": {takesRole: true, value: number(func(s subject) int { return s.group.masterPort })},
	"hosts":       {takesRole: true, value: text(func(s subject) string { return strings.Join(s.group.hosts(), ",") })},
	"endpoints":   {takesRole: true, value: subject.endpoints, needsPort: true},
	"port":        {takesRole: true, value: subject.port, needsPort: true},
}

func (s subject) nic() (string, error) {
	if s.task.Interface == "" {
		return "", fmt.Errorf("no interface of this machine has the address %s", s.task.Address)
	}
	return s.task.Interface, nil
}

// port is the worker's own, or that of the first worker of a role.
func (s subject) port() (string, error) {
	seat, localRank := s.seat(), s.localRank
	if s.role != "" {
		seat, localRank = s.group.seats[0], 0
	}
	port, err := workerPort(seat, localRank)
	return strconv.Itoa(port), err
}

func (s subject) endpoint() (string, error) {
	port, err := workerPort(s.seat(), s.localRank)
	return hostPort(s.seat().Address, port), err
}

func (s subject) endpoints() (string, error) {
	endpoints, err := s.group.endpoints()
	return strings.Join(endpoints, ","), err
}

// piece is literal text, followed by a placeholder if it has a name.
type piece struct{ literal, name, role string }

// argument is one entry of args, as typed and as parsed.
type argument struct {
	typed  string
	pieces []piece
}

type arguments []argument

func parseArgs(args []string) (arguments, error) {
	parsed := make(arguments, len(args))
	for i, arg := range args {
		pieces, err := parseArg(arg)
		if err != nil {
			return nil, argError(i, arg, err)
		}
		parsed[i] = argument{arg, pieces}
	}
	return parsed, nil
}

func argError(index int, typed string, err error) error {
	return fmt.Errorf("args[%d] = %.200q: %w", index, typed, err)
}

func parseArg(rest string) ([]piece, error) {
	var pieces []piece
	for {
		literal, after, found := strings.Cut(rest, placeholderStart)
		if !found {
			return append(pieces, piece{literal: literal}), nil
		}
		if before, escaped := strings.CutSuffix(literal, "@"); escaped {
			pieces, rest = append(pieces, piece{literal: before + placeholderStart}), after
			continue
		}
		inside, after, closed := strings.Cut(after, "}")
		if !closed {
			return nil, errors.New(`"@{" has no closing "}"; write "@@{" for the text itself`)
		}
		name, role, hasRole := strings.Cut(inside, ":")
		switch p, known := placeholders[name]; {
		case !known:
			return nil, fmt.Errorf(`unknown placeholder %.60q; write "@@{" for the text itself, or use one of %s`,
				placeholderStart+inside+"}", strings.Join(slices.Sorted(maps.Keys(placeholders)), ", "))
		case hasRole && !p.takesRole:
			return nil, fmt.Errorf("@{%s} takes no role", name)
		case hasRole && role == "":
			return nil, fmt.Errorf("@{%s:} has no role after the colon", name)
		}
		pieces, rest = append(pieces, piece{literal, name, role}), after
	}
}

func (a arguments) needPorts() bool {
	return slices.ContainsFunc(a, func(arg argument) bool {
		return slices.ContainsFunc(arg.pieces, func(p piece) bool { return placeholders[p.name].needsPort })
	})
}

func (a arguments) fill(w *world, localRank int) ([]string, error) {
	filled := make([]string, len(a))
	for i, arg := range a {
		var b strings.Builder
		for _, p := range arg.pieces {
			value, err := p.value(w, localRank)
			if err != nil {
				return nil, argError(i, arg.typed, err)
			}
			b.WriteString(p.literal)
			b.WriteString(value)
		}
		filled[i] = b.String()
	}
	return filled, nil
}

func (p piece) value(w *world, localRank int) (string, error) {
	if p.name == "" {
		return "", nil
	}
	s := subject{world: w, localRank: localRank, group: w.all, role: p.role}
	if p.role != "" {
		if s.group = w.roles[p.role]; s.group == nil {
			return "", fmt.Errorf("the job has no role %q, only %s", p.role, strings.Join(w.roleNames(), ", "))
		}
	}
	return placeholders[p.name].value(s)
}
