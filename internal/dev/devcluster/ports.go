package devcluster

import (
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
)

// Blocks lie below the ports that the kernel hands out by itself.
const (
	firstBlock = 12000
	blockSize  = 100
	blockCount = 200
)

// portBlock is a range of loopback ports. Listening on the first keeps other clusters out of the rest,
// even while the program that uses one is being restarted.
type portBlock struct {
	claim      net.Listener
	mu         sync.Mutex
	next, last int
}

func claimPorts() (*portBlock, error) {
	for _, block := range rand.Perm(blockCount) {
		first := firstBlock + block*blockSize
		claim, err := net.Listen("tcp", loopback(first))
		if err != nil {
			continue
		}
		if allFree(first+1, first+blockSize-1) {
			return &portBlock{claim: claim, next: first + 1, last: first + blockSize - 1}, nil
		}
		_ = claim.Close()
	}
	return nil, errors.New("no range of loopback ports is free")
}

func allFree(first, last int) bool {
	for port := first; port <= last; port++ {
		tcp, err := net.Listen("tcp", loopback(port))
		if err != nil {
			return false
		}
		_ = tcp.Close()
		udp, err := net.ListenPacket("udp", loopback(port))
		if err != nil {
			return false
		}
		_ = udp.Close()
	}
	return true
}

func (b *portBlock) take() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next > b.last {
		panic("devcluster: a block of ports is used up")
	}
	b.next++
	return b.next - 1
}

func loopback(port int) string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(port)) }

// Listening returns nil if something accepts connections at an address.
func Listening(address string) error {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	return conn.Close()
}
