package client

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"
)

// Source gives a long-lived process clients with current tokens and certificates. It makes a client
// at first use, and another only when one of its files has changed. So ask it for each piece of
// work, and keep no client. It is safe for concurrent use.
type Source struct {
	consulSettings, nomadSettings Settings

	consul cached[consul.Client]
	nomad  cached[nomad.Client]
}

// NewSource reads no file, as a token or certificate may be written later.
func NewSource(consulSettings, nomadSettings Settings) *Source {
	return &Source{consulSettings: consulSettings, nomadSettings: nomadSettings}
}

// Consul returns the current client.
func (s *Source) Consul() (*consul.Client, error) {
	files := s.consulSettings.files(consul.HTTPCAPath,
		consul.HTTPTokenFileEnvName, consul.HTTPCAFile, consul.HTTPClientCert, consul.HTTPClientKey)
	return s.consul.get(files, func() (*consul.Client, func(), error) {
		transport := consul.DefaultConfig().Transport
		client, err := s.consulSettings.consulOver(transport)
		return client, transport.CloseIdleConnections, err
	})
}

// Nomad returns the current client.
func (s *Source) Nomad() (*nomad.Client, error) {
	files := s.nomadSettings.files("NOMAD_CAPATH", "NOMAD_CACERT", "NOMAD_CLIENT_CERT", "NOMAD_CLIENT_KEY")
	return s.nomad.get(files, func() (*nomad.Client, func(), error) {
		client, err := s.nomadSettings.Nomad()
		return client, client.Close, err
	})
}

// files returns the paths that a client may read: those of the settings, and those that variables name.
func (s Settings) files(dirVariable string, fileVariables ...string) []string {
	paths := []string{s.TokenFile, s.CAFile, s.CertFile, s.KeyFile}
	for _, name := range fileVariables {
		paths = append(paths, os.Getenv(name))
	}
	dir := os.Getenv(dirVariable)
	entries, _ := os.ReadDir(dir) // making the client reports a missing directory
	for _, entry := range entries {
		paths = append(paths, filepath.Join(dir, entry.Name()))
	}
	return paths
}

// cached is a client, and the digest of the files that it was made from.
type cached[T any] struct {
	mu        sync.Mutex
	client    *T
	closeIdle func()
	digest    string
}

func (c *cached[T]) get(files []string, connect func() (client *T, closeIdle func(), err error)) (*T, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	digest := digestOf(files)
	if c.client != nil && digest == c.digest {
		return c.client, nil
	}
	client, closeIdle, err := connect()
	switch {
	case err != nil && c.client == nil:
		return nil, err
	case err != nil:
		// A renewal may be half done, with a new certificate beside the old key.
		return c.client, nil
	case c.client != nil:
		// Idle connections count towards the server's limit for this address.
		c.closeIdle()
	}
	c.client, c.closeIdle, c.digest = client, closeIdle, digest
	return client, nil
}

func digestOf(files []string) string {
	hash := sha256.New()
	for _, path := range files {
		content, _ := os.ReadFile(path) // making the client reports a file that it needs and cannot read
		_, _ = fmt.Fprintf(hash, "%d:%s", len(content), content)
	}
	return string(hash.Sum(nil))
}
