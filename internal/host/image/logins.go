package image

import (
	"bytes"
	"errors"

	"github.com/docker/cli/cli/config"
	"github.com/docker/cli/cli/config/configfile"
	"github.com/google/go-containerregistry/pkg/authn"

	"nomad-driver-elastic/internal/base/registry"
)

// keychain has the task's own logins first, and then those of the client's Docker config.
func keychain(taskConfig []byte) (authn.Keychain, error) {
	if len(taskConfig) == 0 {
		return authn.DefaultKeychain, nil
	}
	file, err := config.LoadFromReader(bytes.NewReader(bytes.TrimPrefix(taskConfig, []byte("\ufeff"))))
	// The parser's error could quote a password.
	if err != nil || len(file.AuthConfigs) == 0 {
		return nil, errors.New(`registry_auth: want a Docker config.json with logins under "auths"`)
	}
	// A job must not choose a program for root to run.
	file.CredentialsStore, file.CredentialHelpers = "", nil
	return authn.NewMultiKeychain(taskLogins{file}, authn.DefaultKeychain), nil
}

type taskLogins struct{ file *configfile.ConfigFile }

func (l taskLogins) Resolve(target authn.Resource) (authn.Authenticator, error) {
	found, err := l.file.GetAuthConfig(registry.LoginKey(target.RegistryStr()))
	login := authn.AuthConfig{
		Username: found.Username, Password: found.Password, IdentityToken: found.IdentityToken, RegistryToken: found.RegistryToken,
	}
	if err != nil || login == (authn.AuthConfig{}) {
		return authn.Anonymous, err
	}
	return authn.FromConfig(login), nil
}
