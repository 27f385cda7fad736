package framework

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"nomad-driver-elastic/internal/core/jobspec"
	"nomad-driver-elastic/internal/core/run"
)

// diEngine runs each worker as one ditask. It appends the flags that ditask's Kubernetes parser
// would work out, because that parser gives all tasks one port and so cannot put two on one address.
var diEngine = contract{
	inspect: inspectDIEngine,
	prepare: func(t Task, _ int, env environment) { preferInterface(t, env) },
	assign:  assignDIEngine,
}

// The flags that the driver sets, and where a user says the same.
var ditaskOwnFlags = []struct{ flag, instead string }{
	{"--platform", "the driver takes the platform's place"},
	{"--platform-spec", "use di_engine.platform_spec"},
	{"--topology", "use di_engine.topology"},
	{"--parallel-workers", "use di_engine.parallel_workers"},
	{"--mq-type", "use di_engine.mq_type"},
	{"--address", "use address or interface"},
	{"--ports", "use ports in di_engine.platform_spec"},
	{"--node-ids", "use node_ids in di_engine.platform_spec"},
	{"--protocol", "members always talk over tcp"},
}

// diSettings is the checked di_engine block.
type diSettings struct {
	topology, queue string
	processes       int
	// tasks is nil without a platform_spec.
	tasks []diTask
}

func diSettingsOf(t Task) (diSettings, error) {
	block := cmp.Or(t.Config.DIEngine, &jobspec.DIEngine{})
	s := diSettings{
		topology:  cmp.Or(strings.ToLower(strings.TrimSpace(block.Topology)), "alone"),
		queue:     cmp.Or(strings.ToLower(strings.TrimSpace(block.MQType)), "nng"),
		processes: 1,
	}
	if block.ParallelWorkers != nil {
		s.processes = *block.ParallelWorkers
	}
	switch most := run.MaxWorkersPerMember / max(t.Workers, 1); {
	case !slices.Contains([]string{"alone", "mesh", "star"}, s.topology):
		return s, fmt.Errorf("di_engine.topology = %q: want alone, mesh or star", block.Topology)
	case s.queue != "nng" && s.queue != "redis":
		return s, fmt.Errorf("di_engine.mq_type = %q: want nng or redis", block.MQType)
	case s.processes < 1 || s.processes > most:
		return s, fmt.Errorf("di_engine.parallel_workers = %d: want 1 to %d", s.processes, most)
	}
	var err error
	s.tasks, err = parsePlatformSpec(block.PlatformSpec)
	return s, err
}

func inspectDIEngine(t Task) (Traits, error) {
	s, err := diSettingsOf(t)
	if err != nil {
		return Traits{}, err
	}
	for _, own := range ditaskOwnFlags {
		if i := indexOfFlag(t.Config.Args, own.flag); i >= 0 {
			return Traits{}, argError(i, t.Config.Args[i], fmt.Errorf("leave it out: %s", own.instead))
		}
		if indexOfFlag(ditaskArguments(t), own.flag) >= 0 {
			return Traits{}, fmt.Errorf("args: leave %s out of the shell's command: %s", own.flag, own.instead)
		}
	}
	if s.tasks != nil {
		// Better to say so now than when the job is scaled up.
		if np := t.Config.Policy.NP; np.Max > len(s.tasks) {
			return Traits{}, fmt.Errorf("%s has no tasks[%d], which np = %q may need", specField, len(s.tasks), np)
		}
		if err := checkReferences(s.tasks, s.processes); err != nil {
			return Traits{}, err
		}
	}
	// Peers learn a member's parallel_workers from its number of ports.
	return Traits{Ports: t.Workers * s.processes, RolesAsWritten: true}, nil
}

func indexOfFlag(args []string, flag string) int {
	return slices.IndexFunc(args, func(arg string) bool { return arg == flag || strings.HasPrefix(arg, flag+"=") })
}

// diNode is one ditask with its processes' ports and node ids.
type diNode struct {
	address    string
	ports, ids []int
	task       diTask
}

func (n diNode) url(process int) string { return "tcp://" + hostPort(n.address, n.ports[process]) }

// diNetwork is every ditask of a generation, by rank.
type diNetwork struct {
	nodes []diNode
	// ranks and urls are by node id.
	ranks map[int]int
	urls  map[int]string
}

func newDINetwork(w *world, tasks []diTask) (*diNetwork, error) {
	if tasks != nil && len(tasks) < w.all.size {
		return nil, fmt.Errorf("%s has no tasks[%d]: it lists %d, and the job runs %d", specField, len(tasks), len(tasks), w.all.size)
	}
	n := &diNetwork{ranks: map[int]int{}, urls: map[int]string{}}
	listeners := map[string]int{}
	for _, seat := range w.all.seats {
		for i := range seat.Workers {
			ports, err := workerPorts(seat, i)
			if err != nil {
				return nil, err
			}
			node := diNode{address: seat.Address, ports: ports, ids: sequence(len(n.ranks), len(ports))}
			if tasks != nil {
				err = node.apply(tasks[len(n.nodes)])
			}
			if err == nil {
				err = n.add(node, listeners)
			}
			if err != nil {
				return nil, taskError(len(n.nodes), err)
			}
		}
	}
	return n, nil
}

func (n *diNode) apply(task diTask) (err error) {
	n.task = task
	if task.Address != "" && task.Address != n.address {
		return fmt.Errorf("address is %q, but the member with that rank has %s", task.Address, n.address)
	}
	if n.ids, err = task.NodeIDs.spread(n.ids); err != nil {
		return fmt.Errorf("node_ids: %w", err)
	}
	if n.ports, err = task.Ports.spread(n.ports); err != nil {
		return fmt.Errorf("ports: %w", err)
	}
	if last := slices.Max(n.ports); last > maxPort {
		return fmt.Errorf("ports: its last process would get %d", last)
	}
	return nil
}

func (n *diNetwork) add(node diNode, listeners map[string]int) error {
	rank := len(n.nodes)
	for process, id := range node.ids {
		url := node.url(process)
		if other, taken := n.ranks[id]; taken {
			return fmt.Errorf("node id %d belongs to tasks[%d] too", id, other)
		}
		if other, taken := listeners[url]; taken {
			return fmt.Errorf("%s belongs to tasks[%d] too", url, other)
		}
		n.ranks[id], n.urls[id], listeners[url] = rank, url, rank
	}
	n.nodes = append(n.nodes, node)
	return nil
}

// peers returns what the ditask of a rank dials.
func (n *diNetwork) peers(rank int, topology string) ([]string, error) {
	var urls []string
	if entries := n.nodes[rank].task.attachments; len(entries) > 0 {
		for _, entry := range entries {
			if !entry.isNode {
				urls = append(urls, entry.text)
				continue
			}
			owner, known := n.ranks[entry.nodeID]
			if err := checkReference(entry, known, owner == rank); err != nil {
				return nil, taskError(rank, err)
			}
			urls = append(urls, n.urls[entry.nodeID])
		}
		return urls, nil
	}
	lower := map[string]int{"alone": 0, "star": min(rank, 1), "mesh": rank}[topology]
	for _, node := range n.nodes[:lower] {
		for process := range node.ports {
			urls = append(urls, node.url(process))
		}
	}
	return urls, nil
}

func assignDIEngine(w *world, launches []Launch) error {
	s, err := diSettingsOf(w.task)
	if err != nil {
		return err
	}
	network, err := newDINetwork(w, s.tasks)
	if err != nil {
		return err
	}
	addresses := make([]string, len(network.nodes))
	for rank, node := range network.nodes {
		addresses[rank] = node.address
	}
	for i := range launches {
		l := &launches[i]
		l.Env["DI_NODES"] = strings.Join(addresses, ",")
		l.Env["DI_RANK"] = strconv.Itoa(l.Rank)
		var peers []string
		// As in DI-engine, the user's --attach-to wins over the spec and the topology.
		if s.queue == "nng" && indexOfFlag(ditaskArguments(w.task), "--attach-to") < 0 {
			if peers, err = network.peers(l.Rank, s.topology); err != nil {
				return err
			}
		}
		if !isDitask(l.Argv[0]) && len(network.nodes) > 1 {
			l.CheckProcess = checkDitask
		}
		if l.Argv, err = withDitaskFlags(l.Argv, ditaskFlags(s, network.nodes[l.Rank], peers)); err != nil {
			return err
		}
	}
	return nil
}

func ditaskFlags(s diSettings, node diNode, peers []string) []string {
	var flags []string
	add := func(flag, value string) {
		if value != "" {
			flags = append(flags, flag+"="+value)
		}
	}
	add("--mq-type", s.queue)
	add("--topology", s.topology)
	add("--parallel-workers", strconv.Itoa(s.processes))
	add("--node-ids", joinInts(node.ids))
	if s.queue == "nng" {
		// ditask puts the address into a URL as it is.
		add("--address", strings.TrimSuffix(hostPort(node.address, 0), ":0"))
		add("--ports", joinInts(node.ports))
		add("--attach-to", strings.Join(peers, ","))
	}
	add("--labels", node.task.Labels)
	add("--package", node.task.Package)
	add("--main", node.task.Main)
	return flags
}
