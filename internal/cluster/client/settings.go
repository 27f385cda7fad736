// Package client makes Consul and Nomad clients from the plugin's settings, and says what their errors mean.
package client

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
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

// Consul returns a client for a short-lived process.
func (s Settings) Consul() (*consul.Client, error) { return NewSource(s, Settings{}, "").Consul() }

// Nomad returns a client for a short-lived process. Unlike a Source's, it can reach other nodes for logs.
func (s Settings) Nomad() (*nomad.Client, error) {
	config := s.nomadConfig()
	address, addressErr := s.nomadAddress()
	token, tokenErr := s.forNomad().token("nomad")
	if err := errors.Join(addressErr, tokenErr); err != nil {
		return nil, err
	}
	config.Address, config.SecretID = address.String(), token
	client, err := nomad.NewClient(config)
	if err != nil {
		return nil, fmt.Errorf("the certificates for Nomad: %w", err)
	}
	return client, nil
}

// CheckAddresses refuses an address that cannot work, whatever is written to a file later.
func CheckAddresses(consulSettings, nomadSettings Settings) (err error) {
	if consulSettings.Address != "" {
		_, err = consulSettings.consulAddress()
	}
	if err == nil && nomadSettings.Address != "" {
		_, err = nomadSettings.nomadAddress()
	}
	return err
}

func (s Settings) addressField(block, variable string) string {
	if s.Address == "" {
		return variable
	}
	return block + ".address"
}

func (s Settings) consulAddress() (*url.URL, error) {
	config := consul.DefaultConfig()
	secure := config.Scheme == "https" || s.CAFile != "" || s.CertFile != ""
	address, err := parseAddress(s.addressField("consul", consul.HTTPAddrEnvName), cmp.Or(s.Address, config.Address), secure)
	// To Consul's own command, too, a request for TLS wins over http://.
	if err == nil && secure && address.Scheme == "http" {
		address.Scheme = "https"
	}
	return address, err
}

func (s Settings) nomadAddress() (*url.URL, error) {
	typed := cmp.Or(s.Address, os.Getenv("NOMAD_ADDR"))
	secure := s.nomadConfig().TLSConfig.CACert != ""
	if typed == "" {
		typed, secure = "127.0.0.1:4646", s.CAFile != "" || s.CertFile != ""
	}
	return parseAddress(s.addressField("nomad", "NOMAD_ADDR"), typed, secure)
}

func (s Settings) nomadConfig() *nomad.Config {
	config := nomad.DefaultConfig()
	config.TLSConfig.CACert = cmp.Or(s.CAFile, config.TLSConfig.CACert)
	config.TLSConfig.ClientCert = cmp.Or(s.CertFile, config.TLSConfig.ClientCert)
	config.TLSConfig.ClientKey = cmp.Or(s.KeyFile, config.TLSConfig.ClientKey)
	return config
}

// forConsul fills in the credentials that the variables give.
func (s Settings) forConsul() Settings {
	if s.Token == "" && s.TokenFile == "" {
		if s.TokenFile = os.Getenv(consul.HTTPTokenFileEnvName); s.TokenFile == "" {
			s.Token = os.Getenv(consul.HTTPTokenEnvName)
		}
	}
	return s.withFiles(consul.HTTPCAFile, consul.HTTPClientCert, consul.HTTPClientKey)
}

// forNomad fills in the credentials that the variables give.
func (s Settings) forNomad() Settings {
	if s.Token == "" && s.TokenFile == "" {
		s.Token = os.Getenv("NOMAD_TOKEN")
	}
	return s.withFiles("NOMAD_CACERT", "NOMAD_CLIENT_CERT", "NOMAD_CLIENT_KEY")
}

func (s Settings) withFiles(caVariable, certVariable, keyVariable string) Settings {
	s.CAFile = cmp.Or(s.CAFile, os.Getenv(caVariable))
	s.CertFile = cmp.Or(s.CertFile, os.Getenv(certVariable))
	s.KeyFile = cmp.Or(s.KeyFile, os.Getenv(keyVariable))
	return s
}

func (s Settings) consulTLS() (*tls.Config, error) {
	config := consul.DefaultConfig().TLSConfig
	config.CAFile, config.CertFile, config.KeyFile = s.CAFile, s.CertFile, s.KeyFile
	return consul.SetupTLSConfig(&config)
}

func (s Settings) nomadTLS() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	carrier := &http.Client{Transport: &http.Transport{TLSClientConfig: config}}
	return config, nomad.ConfigureTLS(carrier, s.nomadConfig().TLSConfig)
}

// files returns the paths that the credentials are read from. caDirVariable may name a directory of authorities.
func (s Settings) files(caDirVariable string) []string {
	paths := []string{s.TokenFile, s.CAFile, s.CertFile, s.KeyFile}
	if dir := os.Getenv(caDirVariable); dir != "" {
		entries, _ := os.ReadDir(dir) // reading the certificates reports a missing directory
		for _, entry := range entries {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths
}

func (s Settings) token(block string) (string, error) {
	if s.Token != "" || s.TokenFile == "" {
		return strings.TrimSpace(s.Token), nil
	}
	content, err := os.ReadFile(s.TokenFile)
	if err != nil {
		return "", fmt.Errorf("%s.token_file = %q: %w", block, s.TokenFile, err)
	}
	return strings.TrimSpace(strings.TrimPrefix(string(content), "\ufeff")), nil
}
