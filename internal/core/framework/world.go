package framework

import (
	"fmt"
	"maps"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"nomad-driver-elastic/internal/core/run"
)

// world is a generation as one of its members sees it.
type world struct {
	task       Task
	generation run.Generation
	nodeRank   int
	sharedDir  string

	all   *group
	roles map[string]*group
	// The ranks of this member's first worker, and the member's position within its role.
	firstRank, firstRoleRank, roleNodeRank int
}

// group is the members of one role, or of all, in node-rank order.
type group struct {
	seats []run.Seat
	// size counts workers.
	size int
	// masterPort is free on the first member.
	masterPort int
}

func newWorld(t Task, g run.Generation, nodeRank int, sharedDir string) (*world, error) {
	if nodeRank < 0 || nodeRank >= len(g.Seats) {
		return nil, fmt.Errorf("generation %d has no node rank %d", g.Number, nodeRank)
	}
	if own := g.Seats[nodeRank]; own.Workers != t.Workers || own.Role != t.Config.Role {
		return nil, fmt.Errorf("generation %d gives this member %d workers of role %q, but it has %d of role %q",
			g.Number, own.Workers, own.Role, t.Workers, t.Config.Role)
	}
	for _, seat := range g.Seats {
		if seat.Workers < 1 {
			return nil, fmt.Errorf("generation %d gives the member on %s %d workers", g.Number, seat.Node, seat.Workers)
		}
	}
	_, masterPort := g.Master()
	w := &world{
		task: t, generation: g, nodeRank: nodeRank, sharedDir: sharedDir,
		all: &group{masterPort: masterPort}, roles: map[string]*group{},
	}
	for i, seat := range g.Seats {
		role := w.roles[seat.Role]
		if role == nil {
			role = &group{masterPort: g.LeadPorts[seat.Role]}
			w.roles[seat.Role] = role
		}
		if i == nodeRank {
			w.firstRank, w.firstRoleRank, w.roleNodeRank = w.all.size, role.size, len(role.seats)
		}
		w.all.add(seat)
		role.add(seat)
	}
	return w, nil
}

func (w *world) seat() run.Seat             { return w.all.seats[w.nodeRank] }
func (w *world) ownRole() *group            { return w.roles[w.seat().Role] }
func (w *world) rank(localRank int) int     { return w.firstRank + localRank }
func (w *world) roleRank(localRank int) int { return w.firstRoleRank + localRank }
func (w *world) path(name string) string    { return filepath.Join(w.sharedDir, name) }
func (w *world) roleNames() []string        { return slices.Sorted(maps.Keys(w.roles)) }

// storeFor is Launch.Store for a framework whose rank 0 listens on the master port.
func (w *world) storeFor(rank int) string {
	if rank == 0 {
		return ""
	}
	return w.all.master()
}

func (g *group) add(seat run.Seat) {
	g.seats = append(g.seats, seat)
	g.size += seat.Workers
}

func (g *group) masterAddress() string { return g.seats[0].Address }
func (g *group) master() string        { return hostPort(g.masterAddress(), g.masterPort) }

// hosts returns one address for each member.
func (g *group) hosts() []string {
	hosts := make([]string, len(g.seats))
	for i, seat := range g.seats {
		hosts[i] = seat.Address
	}
	return hosts
}

// endpoints returns one host:port for each worker.
func (g *group) endpoints() ([]string, error) {
	endpoints := make([]string, 0, g.size)
	for _, seat := range g.seats {
		for i := range seat.Workers {
			port, err := workerPort(seat, i)
			if err != nil {
				return nil, err
			}
			endpoints = append(endpoints, hostPort(seat.Address, port))
		}
	}
	return endpoints, nil
}

// workerPort returns the first of the ports that a seat has for one worker.
func workerPort(seat run.Seat, localRank int) (int, error) {
	ports, err := workerPorts(seat, localRank)
	if err != nil {
		return 0, err
	}
	return ports[0], nil
}

// workerPorts returns one worker's equal part of a seat's ports.
func workerPorts(seat run.Seat, localRank int) ([]int, error) {
	each := len(seat.Ports) / seat.Workers
	if each == 0 {
		return nil, fmt.Errorf("the member of role %q on %s has no port for each worker; give all groups the same framework",
			seat.Role, seat.Node)
	}
	return seat.Ports[localRank*each : (localRank+1)*each], nil
}

func hostPort(host string, port int) string { return net.JoinHostPort(host, strconv.Itoa(port)) }

func isIPv6(address string) bool { return strings.Contains(address, ":") }
