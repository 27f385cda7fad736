package client

import (
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"os"
	"sync"
)

// credentials are what a request proves itself with. They never change, and are replaced whole.
type credentials struct {
	token string
	tls   *tls.Config
	// digest is that of the settings and files that they were made from.
	digest string
}

// keyring reads the credentials for Consul or Nomad again when their files change.
type keyring struct {
	block, caDirVariable string
	loadTLS              func(Settings) (*tls.Config, error)

	mu       sync.Mutex
	settings Settings
	latest   *credentials
}

func (k *keyring) get() Settings {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.settings
}

// set keeps the token or the certificates if the settings have none, as running jobs may still need them.
func (k *keyring) set(settings Settings) {
	k.mu.Lock()
	defer k.mu.Unlock()
	old := k.settings
	if settings.Token == "" && settings.TokenFile == "" {
		settings.Token, settings.TokenFile = old.Token, old.TokenFile
	}
	if settings.CAFile == "" && settings.CertFile == "" {
		settings.CAFile, settings.CertFile, settings.KeyFile = old.CAFile, old.CertFile, old.KeyFile
	}
	k.settings = settings
}

func (k *keyring) current() (*credentials, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	digest := k.digest()
	if k.latest != nil && digest == k.latest.digest {
		return k.latest, nil
	}
	loaded, err := k.load(digest)
	// A renewal may be half done: a token's file is empty, or a new certificate lies beside the old key.
	if k.latest != nil && (err != nil || loaded.token == "" && k.latest.token != "" && k.settings.TokenFile != "") {
		return k.latest, nil
	}
	k.latest = loaded
	return loaded, err
}

func (k *keyring) load(digest string) (*credentials, error) {
	token, err := k.settings.token(k.block)
	if err != nil {
		return nil, err
	}
	config, err := k.loadTLS(k.settings)
	if err != nil {
		return nil, fmt.Errorf("the certificates for %s: %w", k.block, err)
	}
	// On a crowded node most requests open a connection.
	config.ClientSessionCache = tls.NewLRUClientSessionCache(1)
	return &credentials{token: token, tls: config, digest: digest}, nil
}

func (k *keyring) digest() string {
	hash := sha256.New()
	_, _ = fmt.Fprintf(hash, "%q", k.settings.Token)
	for _, path := range k.settings.files(k.caDirVariable) {
		if path != "" {
			content, _ := os.ReadFile(path) // load reports a file that it needs and cannot read
			_, _ = fmt.Fprintf(hash, "%d:%s", len(content), content)
		}
	}
	return string(hash.Sum(nil))
}
