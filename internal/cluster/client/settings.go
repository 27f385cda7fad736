// Package client makes Consul and Nomad clients from the plugin's settings, and says what their errors mean.
package client

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"strings"

	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"
)

// Settings is a consul or nomad block. What it leaves out comes from CONSUL_* or NOMAD_* variables.
type Settings struct {
	Address   string `json:"address,omitempty"`
	Token     string `json:"token,omitempty"`
	TokenFile string `json:"token_file,omitempty"`
	CAFile    string `json:"ca_file,omitempty"`
	CertFile  string `json:"cert_file,omitempty"`
	KeyFile   string `json:"key_file,omitempty"`
}

// Consul returns a client for the settings.
func (s Settings) Consul() (*consul.Client, error) {
	return s.consulOver(consul.DefaultConfig().Transport)
}

// consulOver takes the transport, since Consul's client has no way to close its connections.
func (s Settings) consulOver(transport *http.Transport) (*consul.Client, error) {
	config := consul.DefaultConfig()
	config.Transport = transport
	config.Address = cmp.Or(s.Address, config.Address)
	if s.CAFile != "" || s.CertFile != "" {
		config.Scheme = "https"
	}
	config.TLSConfig.CAFile = cmp.Or(s.CAFile, config.TLSConfig.CAFile)
	config.TLSConfig.CertFile = cmp.Or(s.CertFile, config.TLSConfig.CertFile)
	config.TLSConfig.KeyFile = cmp.Or(s.KeyFile, config.TLSConfig.KeyFile)
	// A member keeps two watches open and writes beside them.
	config.Transport.MaxIdleConnsPerHost = 6
	// Compressing a reply costs Consul more time than the local hop saves.
	config.Transport.DisableCompression = true
	token, err := s.token("consul")
	if err != nil {
		return nil, err
	}
	if token != "" {
		config.Token, config.TokenFile = token, ""
	}
	client, err := consul.NewClient(config)
	if err != nil {
		return nil, fmt.Errorf("consul block: %w", err)
	}
	return client, nil
}

// Nomad returns a client for the settings.
func (s Settings) Nomad() (*nomad.Client, error) {
	config := nomad.DefaultConfig()
	config.Address = cmp.Or(s.Address, config.Address)
	config.TLSConfig.CACert = cmp.Or(s.CAFile, config.TLSConfig.CACert)
	config.TLSConfig.ClientCert = cmp.Or(s.CertFile, config.TLSConfig.ClientCert)
	config.TLSConfig.ClientKey = cmp.Or(s.KeyFile, config.TLSConfig.ClientKey)
	if !strings.Contains(config.Address, "://") {
		scheme := "http://"
		if config.TLSConfig.CACert != "" {
			scheme = "https://"
		}
		config.Address = scheme + config.Address
	}
	token, err := s.token("nomad")
	if err != nil {
		return nil, err
	}
	config.SecretID = cmp.Or(token, config.SecretID)
	client, err := nomad.NewClient(config)
	if err != nil {
		return nil, fmt.Errorf("nomad block: %w", err)
	}
	return client, nil
}

func (s Settings) token(block string) (string, error) {
	if s.Token != "" || s.TokenFile == "" {
		return s.Token, nil
	}
	content, err := os.ReadFile(s.TokenFile)
	if err != nil {
		return "", fmt.Errorf("%s.token_file = %q: %w", block, s.TokenFile, err)
	}
	return strings.TrimSpace(string(content)), nil
}
