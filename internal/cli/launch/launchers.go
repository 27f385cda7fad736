package launch

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// These are the flags of the other launchers. The tests compare them with the launchers' own parsers.
var (
	torchrunFlags = strings.Fields(`nnodes nproc-per-node rdzv-backend rdzv-endpoint rdzv-id rdzv-conf standalone
		max-restarts monitor-interval start-method event-log-handler role module no-python run-path log-dir redirects tee
		log-line-prefix-template local-ranks-filter duplicate-stdout-filters duplicate-stderr-filters node-rank master-addr
		master-port local-addr logs-specs numa-binding signals-to-handle shutdown-timeout virtual-local-rank print-completion`)
	paddleFlags = strings.Fields(`master legacy rank log-level log-overwrite sort-ip enable-gpu-log nnodes nproc-per-node
		log-dir run-mode job-id devices gpus npus xpus host ips start-port auto-parallel-config auto-cluster-config
		auto-tuner-json servers trainers trainer-num server-num gloo-port with-gloo max-restart elastic-level elastic-timeout`)
	// Paddle's launcher hands a command line with one of these to its predecessor.
	fleetrunFlags = strings.Fields(`backend selected-gpus selected-xpus cluster-topo-path rank-mapping-path enable-auto-mapping
		workers coordinators heter-workers heter-devices worker-num coordinator-num heter-worker-num http-port elastic-server
		elastic-pre-hook np scale force`)
)

// aliases are their names for flags of ours.
var aliases = map[string]string{
	"np": "nnodes", "rdzv-id": "name", "job-id": "name", "max-restart": "max-restarts", "selected-gpus": "gpus", "selected-xpus": "xpus",
}

var shorthands = map[string]string{"redirects": "r", "tee": "t"}

// A verdict covers flags that do not become part of the jobspec.
type verdict struct{ flags, why string }

const findsPeers = "the driver finds the peers and keeps the logs"

var ignored = []verdict{
	{`rdzv-backend rdzv-endpoint master-addr master-port node-rank local-addr monitor-interval start-method log-dir redirects
		tee local-ranks-filter logs-specs log-line-prefix-template duplicate-stdout-filters duplicate-stderr-filters
		event-log-handler master elastic-server rank host log-level log-overwrite enable-gpu-log legacy gloo-port http-port
		scale force`, findsPeers},
	{"numa-binding", "Nomad chooses the processors"},
	{"signals-to-handle", "workers are stopped with the jobspec's stop_signal"},
}

var refused = []verdict{
	{"ips", "Nomad picks the machines, so give --nnodes instead; a fixed list needs a jobspec with paddle.ips"},
	{`servers trainers trainer-num server-num workers worker-num coordinators coordinator-num heter-workers heter-worker-num heter-devices`,
		"parameter servers need a jobspec, with a role and a count for each group; example/paddle has one"},
	{"virtual-local-rank", "every worker sees all devices of its member; for one each, use a jobspec with nproc = 1 and a higher count"},
	{"auto-parallel-config", "ship the file, and set PADDLE_AUTO_PARALLEL_CONFIG with --env or in a jobspec's env"},
	{"auto-cluster-config auto-tuner-json cluster-topo-path rank-mapping-path enable-auto-mapping",
		"the driver neither tunes nor maps a job; do that with Paddle's launcher, and put the result in a jobspec's args"},
	{"elastic-pre-hook", "use a jobspec whose command is a script that runs it first"},
	{"print-completion", "use `elastic completion`; there is no jobspec field for it"},
}

// switches are those of them that take no value.
var switches = []string{"virtual-local-rank"}

// truths are those of them whose value may turn them off.
var truths = []string{"auto-cluster-config", "enable-auto-mapping"}

// registerForeign makes the set take every flag of the other launchers, under every name that they allow.
func registerForeign(flags *pflag.FlagSet) {
	for _, v := range slices.Concat(ignored, refused) {
		for _, name := range strings.Fields(v.flags) {
			switch {
			case slices.Contains(switches, name):
				flags.Bool(name, false, "")
			case slices.Contains(truths, name):
				flags.Var(new(truth), name, "")
			default:
				flags.StringP(name, shorthands[name], "", "")
			}
			flags.Lookup(name).Hidden = true
		}
	}
	for alias, name := range aliases {
		addSynonym(flags, alias, name)
	}
	for _, name := range slices.Concat(torchrunFlags, paddleFlags, fleetrunFlags) {
		for length := 1; length < len(name); length++ {
			if prefix := name[:length]; flags.Lookup(prefix) == nil {
				addAbbreviation(flags, prefix)
			}
		}
	}
}

// addAbbreviation gives a prefix the meaning that it has to the launchers that take it.
func addAbbreviation(flags *pflag.FlagSet, prefix string) {
	var all, meanings []string
	for i, launcher := range [][]string{torchrunFlags, paddleFlags, fleetrunFlags} {
		matches := slices.DeleteFunc(slices.Clone(launcher), func(name string) bool { return !strings.HasPrefix(name, prefix) })
		// Only what Paddle's launcher does not take reaches its predecessor.
		if all = append(all, matches...); len(matches) == 1 && (i < 2 || len(meanings) == 0) {
			meanings = append(meanings, matches[0])
		}
	}
	if len(meanings) == 1 || len(meanings) == 2 && sameEffect(meanings[0], meanings[1]) {
		addSynonym(flags, prefix, meanings[0])
		return
	}
	choices := "--" + strings.Join(slices.Compact(slices.Sorted(slices.Values(all))), ", --")
	flags.BoolFunc(prefix, "", func(string) error { return fmt.Errorf("it could be any of %s", choices) })
	flags.Lookup(prefix).Hidden = true
}

func sameEffect(a, b string) bool {
	return a == b || aliases[b] == a || whyOf(ignored, a) != "" && whyOf(ignored, b) != ""
}

func addSynonym(flags *pflag.FlagSet, synonym, name string) {
	flags.Func(synonym, "", func(value string) error {
		err := flags.Set(name, value)
		if inner := errors.Unwrap(err); inner != nil {
			return inner
		}
		return err
	})
	flags.Lookup(synonym).Hidden, flags.Lookup(synonym).NoOptDefVal = true, flags.Lookup(name).NoOptDefVal
}

func whyOf(verdicts []verdict, name string) string {
	for _, v := range verdicts {
		if slices.Contains(strings.Fields(v.flags), name) {
			return v.why
		}
	}
	return ""
}

// judgeForeign refuses the flags that need a jobspec, and notes those that have no effect.
func (o *Options) judgeForeign(*Job) error {
	given := func(v verdict) (labels []string) {
		for _, name := range strings.Fields(v.flags) {
			if flag := o.flags.Lookup(name); flag.Changed && (flag.Value.Type() == "string" || flag.Value.String() == "true") {
				labels = append(labels, o.label(name))
			}
		}
		return labels
	}
	for _, v := range refused {
		if labels := given(v); len(labels) > 0 {
			return fmt.Errorf("%s: %s", labels[0], v.why)
		}
	}
	for _, v := range ignored {
		if labels := given(v); len(labels) > 0 {
			o.note("Ignoring %s: %s.", strings.Join(labels, ", "), v.why)
		}
	}
	return nil
}
