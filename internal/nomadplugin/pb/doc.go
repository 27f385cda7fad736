// Package pb is Nomad's plugin protocol. "make proto" generates it from plugin/protocol.
package pb
