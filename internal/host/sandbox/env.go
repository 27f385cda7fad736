package sandbox

import (
	"maps"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// credentialPrefixes start the variables through which Nomad and this plugin
// are given their own credentials.
var credentialPrefixes = []string{
	"CONSUL_", "VAULT_", "NOMAD_TOKEN", "NOMAD_HTTP_AUTH", "NOMAD_CLIENT_CERT", "NOMAD_CLIENT_KEY", "NOMAD_LICENSE",
}

// sessionVariables describe the account that Nomad runs as.
var sessionVariables = []string{
	"HOME", "USER", "LOGNAME", "MAIL", "SSH_AUTH_SOCK", "NOTIFY_SOCKET", "CREDENTIALS_DIRECTORY",
	"XDG_RUNTIME_DIR", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME",
}

// Account is a user, with what this node says of it that bears on a task's environment.
type Account struct {
	User User
	// Switched is true if the task does not run as Nomad's own user.
	Switched bool
	OwnsHome bool
}

// Account looks the user's home up.
func (u User) Account() Account {
	var home unix.Stat_t
	return Account{User: u, Switched: u.differs(), OwnsHome: unix.Stat(u.Home, &home) == nil && home.Uid == u.UID}
}

// TaskEnv returns the environment for a task's processes. Nomad mixes its own
// environment into the task's, so a variable that has the same value in
// nomadEnv was not set by the job. Of those, Nomad's credentials are dropped,
// and what describes Nomad's user is replaced to describe the task's. It does no I/O.
func (a Account) TaskEnv(taskDir string, taskEnv map[string]string, nomadEnv []string) map[string]string {
	env := make(map[string]string, len(taskEnv))
	maps.Copy(env, taskEnv)
	for _, entry := range nomadEnv {
		name, value, _ := strings.Cut(entry, "=")
		isCredential := slices.ContainsFunc(credentialPrefixes, func(prefix string) bool {
			return strings.HasPrefix(name, prefix)
		})
		isStale := a.Switched && slices.Contains(sessionVariables, name)
		if env[name] == value && (isCredential || isStale) {
			delete(env, name)
		}
	}
	// Frameworks write caches under HOME, and system users have none of their own.
	home := a.User.Home
	if !a.OwnsHome {
		home = taskDir
	}
	for name, value := range map[string]string{"HOME": home, "USER": a.User.Name, "LOGNAME": a.User.Name} {
		if _, set := env[name]; !set {
			env[name] = value
		}
	}
	return env
}
