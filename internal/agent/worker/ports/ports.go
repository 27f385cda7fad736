// Package ports keeps TCP ports free for a member's next generation.
package ports

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"nomad-driver-elastic/internal/core/run"
)

// rememberedLeads is how many earlier lead ports are avoided while there are others.
const rememberedLeads = 64

// Reserver chooses ports and holds them. It works in the network namespace of the calling thread,
// and is not safe for concurrent use.
type Reserver struct {
	mapped    []int
	own       []*port
	lead      *port
	pastLeads []int
}

// NewReserver keeps count ports beside the lead port. It takes them from mapped, if that is not empty.
func NewReserver(count int, mapped []int) *Reserver {
	return &Reserver{mapped: mapped, own: make([]*port, count)}
}

// Reserve returns a fresh lead port, and the same own ports as before where they are still free.
// No worker may be running.
func (r *Reserver) Reserve() (run.Ports, error) {
	if r.lead != nil {
		r.pastLeads = append(r.pastLeads, r.lead.number)
		r.pastLeads = r.pastLeads[max(0, len(r.pastLeads)-rememberedLeads):]
		r.lead.close()
		r.lead = nil
	}
	var reserved run.Ports
	for i, own := range r.own {
		if own != nil && own.hold(true) != nil {
			own.close()
			r.own[i] = nil
		}
	}
	var err error
	for i := range r.own {
		if r.own[i] == nil {
			if r.own[i], err = r.take(); err != nil {
				return run.Ports{}, err
			}
		}
		reserved.Own = append(reserved.Own, r.own[i].number)
	}
	if r.lead, err = r.take(); err != nil {
		return run.Ports{}, err
	}
	reserved.Lead = r.lead.number
	return reserved, nil
}

// HandOver lets the workers bind the ports. Other members still keep clear of them.
func (r *Reserver) HandOver() { r.each((*port).release) }

// Close gives all ports up.
func (r *Reserver) Close() { r.each((*port).close) }

func (r *Reserver) each(do func(*port)) {
	for _, p := range append([]*port{r.lead}, r.own...) {
		if p != nil {
			do(p)
		}
	}
}

func (r *Reserver) take() (*port, error) {
	candidates, source := r.mapped, fmt.Sprintf("the group's mapped ports %v", r.mapped)
	if len(candidates) == 0 {
		candidates, source = hostCandidates(outgoingRange()), "the host's ports"
	}
	var last error
	offset := rand.IntN(len(candidates))
	for i := range candidates {
		number := candidates[(offset+i)%len(candidates)]
		if slices.Contains(r.pastLeads, number) {
			continue
		}
		p, err := claim(number, false)
		if err == nil {
			return p, nil
		}
		last = err
	}
	// With only a few mapped ports, take the one that was used longest ago.
	for _, number := range slices.Concat(r.pastLeads, r.mapped) {
		p, err := claim(number, true)
		if err == nil {
			r.pastLeads = slices.DeleteFunc(r.pastLeads, func(past int) bool { return past == number })
			return p, nil
		}
		last = err
	}
	return nil, fmt.Errorf("the task needs %d free ports among %s: %w", len(r.own)+1, source, last)
}

// outgoingRange returns the ports that the kernel gives to outgoing connections.
func outgoingRange() (low, high int) {
	text, err := os.ReadFile("/proc/sys/net/ipv4/ip_local_port_range")
	if err == nil {
		if _, err = fmt.Sscan(string(text), &low, &high); err == nil {
			return low, high
		}
	}
	return 32768, 60999
}

// hostCandidates lists ports that neither the kernel nor Nomad (20000-32000) hands out, so that
// nothing takes them between the start of a worker and its call to bind.
func hostCandidates(outgoingLow, outgoingHigh int) []int {
	const enough = 1000
	for _, span := range [][2]int{{61000, 65535}, {10000, 19999}} {
		var numbers []int
		for number := span[0]; number <= span[1]; number++ {
			if number < outgoingLow || number > outgoingHigh {
				numbers = append(numbers, number)
			}
		}
		if len(numbers) >= enough {
			return numbers
		}
	}
	// The kernel uses nearly every port, so one range is as good as another.
	return hostCandidates(0, 0)
}

const closed = -1

// A port is kept by two sockets. The claim is an abstract Unix socket named after the port: it
// tells other members to keep clear, even while a worker has yet to bind. The holder is bound to
// the port itself and does not listen, so a peer that starts early is refused and tries again.
type port struct {
	number        int
	claim, holder int
}

func claim(number int, lingering bool) (*port, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	p := &port{number: number, claim: fd, holder: closed}
	if err = unix.Bind(fd, &unix.SockaddrUnix{Name: fmt.Sprintf("@nomad-driver-elastic/port/%d", number)}); err == nil {
		err = p.hold(lingering)
	}
	if err != nil {
		p.close()
		return nil, fmt.Errorf("port %d: %w", number, err)
	}
	return p, nil
}

// hold binds the port. With lingering, the closed connections of an earlier worker do not count.
func (p *port) hold(lingering bool) error {
	p.release()
	// A dual-stack socket conflicts with users of either family.
	var address unix.Sockaddr = &unix.SockaddrInet6{Port: p.number}
	fd, err := unix.Socket(unix.AF_INET6, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if errors.Is(err, unix.EAFNOSUPPORT) {
		address = &unix.SockaddrInet4{Port: p.number}
		fd, err = unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	} else if err == nil {
		_ = unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, 0) // already so on most hosts
	}
	if err != nil {
		return err
	}
	p.holder = fd
	err = unix.Bind(fd, address)
	if err != nil && lingering {
		if err = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1); err == nil {
			err = unix.Bind(fd, address)
		}
	}
	return err
}

func (p *port) release() { closeSocket(&p.holder) }

func (p *port) close() {
	p.release()
	closeSocket(&p.claim)
}

func closeSocket(fd *int) {
	if *fd != closed {
		_ = unix.Close(*fd)
		*fd = closed
	}
}
