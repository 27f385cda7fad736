package client

import (
	"net/http"
	"sync"

	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"
)

// Source gives a long-lived process its clients. Each request goes out with the token and the
// certificates that are in their files at that moment, and within the node's quota of connections.
// It is safe for concurrent use.
type Source struct {
	consulKeys, nomadKeys *keyring

	consul lazy[consul.Client]
	nomad  lazy[nomad.Client]
}

// NewSource reads no file, as a token or certificate may be written later. The processes that name
// one quotaFile share one quota. With "" there is none.
func NewSource(consulSettings, nomadSettings Settings, quotaFile string) *Source {
	s := &Source{
		consulKeys: &keyring{block: "consul", caDirVariable: consul.HTTPCAPath, loadTLS: Settings.consulTLS},
		nomadKeys:  &keyring{block: "nomad", caDirVariable: "NOMAD_CAPATH", loadTLS: Settings.nomadTLS},
	}
	s.Renew(Credentials{consulSettings.forConsul(), nomadSettings.forNomad()})
	s.consul.create = func() (*consul.Client, error) {
		address, err := consulSettings.consulAddress()
		if err != nil {
			return nil, err
		}
		keys, err := s.consulKeys.current()
		if err != nil {
			return nil, err
		}
		config := consul.DefaultConfig()
		config.Address, config.Scheme, config.Token, config.TokenFile = libraryAddress(address), "http", keys.token, ""
		config.HttpClient = &http.Client{
			Transport: consulTransport{newConnections(s.consulKeys, address, slotFile(quotaFile), consulQuota)},
		}
		return consul.NewClient(config)
	}
	s.nomad.create = func() (*nomad.Client, error) {
		address, err := nomadSettings.nomadAddress()
		if err != nil {
			return nil, err
		}
		if _, err := s.nomadKeys.current(); err != nil {
			return nil, err
		}
		config := nomad.DefaultConfig()
		config.Address = libraryAddress(address)
		config.HttpClient = &http.Client{
			Transport: nomadTransport{newConnections(s.nomadKeys, address, slotFile(quotaFile), nomadQuota)},
		}
		return nomad.NewClient(config)
	}
	return s
}

// Consul returns the client, which may be kept.
func (s *Source) Consul() (*consul.Client, error) { return s.consul.get() }

// Nomad returns the client, which may be kept.
func (s *Source) Nomad() (*nomad.Client, error) { return s.nomad.get() }

// Credentials are the tokens and certificates of both blocks, or the files that hold them.
type Credentials struct {
	Consul Settings `json:"consul"`
	Nomad  Settings `json:"nomad"`
}

// Credentials returns those in use, with what the variables add.
func (s *Source) Credentials() Credentials { return Credentials{s.consulKeys.get(), s.nomadKeys.get()} }

// Renew replaces the credentials. The addresses stay.
func (s *Source) Renew(with Credentials) {
	s.consulKeys.set(with.Consul)
	s.nomadKeys.set(with.Nomad)
}

// ConsulToken returns the token that the next request will have, or "".
func (s *Source) ConsulToken() string {
	if keys, err := s.consulKeys.current(); err == nil {
		return keys.token
	}
	return ""
}

// lazy makes a client at first use, and tries again after a failure.
type lazy[T any] struct {
	create func() (*T, error)

	mu     sync.Mutex
	client *T
}

func (l *lazy[T]) get() (_ *T, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.client == nil {
		l.client, err = l.create()
	}
	return l.client, err
}
