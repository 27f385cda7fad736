package launch

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/base/registry"
	"nomad-driver-elastic/internal/cli/remote"
	"nomad-driver-elastic/internal/core/jobspec"
)

const (
	// secretsKey marks a job whose variable this command made, and so may delete.
	secretsKey = "elastic_run_secrets"
	// loginsItem cannot be the name of an environment variable.
	loginsItem = "registry-logins"
	loginsPath = "secrets/registry.json"
	// maxSecretBytes is Nomad's limit on one variable.
	maxSecretBytes = 64 << 10
)

var variablePath = regexp.MustCompile(`^[\w~/-]{1,128}$`)

// secretsPath names a variable that Nomad lets the job's task read, and no other.
func secretsPath(job string) string { return "nomad/jobs/" + job + "/" + groupName + "/" + taskName }

func (o *Options) readSecrets(job *Job) error {
	job.secrets = map[string]string{}
	for _, typed := range o.secrets {
		name, file, fromFile := strings.Cut(typed, "=@")
		if !variablePattern.MatchString(name) {
			// What was typed may be the secret itself.
			name, _, _ = strings.Cut(name, "=")
			return fmt.Errorf("--secret %.12s...: want NAME, for a variable that is set here, or NAME=@FILE", name)
		}
		value, set := os.LookupEnv(name)
		if fromFile {
			text, err := os.ReadFile(file)
			if err != nil {
				return fmt.Errorf("--secret %s: %w", name, err)
			}
			value = strings.TrimRight(strings.TrimPrefix(string(text), string(byteOrderMark)), "\r\n")
		} else if !set {
			return fmt.Errorf("--secret %s: that variable is not set here; export it, or give %[1]s=@FILE", name)
		}
		if !utf8.ValidString(value) || strings.ContainsRune(value, 0) {
			return fmt.Errorf("--secret %s: want UTF-8 text", name)
		}
		job.secrets[name] = value
	}
	if o.sendLogin {
		if err := job.addLogins(); err != nil {
			return fmt.Errorf("--send-login: %w", err)
		}
	}
	size := 0
	for name, value := range job.secrets {
		size += len(name) + len(value)
	}
	switch {
	case size > maxSecretBytes:
		return fmt.Errorf("--secret: together they are over the %d KiB that Nomad keeps", maxSecretBytes>>10)
	case len(job.secrets) > 0 && !variablePath.MatchString(secretsPath(job.Name)):
		return fmt.Errorf(`--name %q: Nomad keeps secrets only for a name of up to 100 characters without "."`, job.Name)
	}
	return nil
}

// addLogins takes this machine's logins for the registries that the job pulls from.
func (j *Job) addLogins() error {
	var registries []name.Registry
	if config, err := jobspec.Parse(j.Config); err != nil {
		return err
	} else if image, err := name.ParseReference(config.Image); err == nil {
		registries = append(registries, image.Context().Registry)
	}
	if j.repository != nil {
		registries = append(registries, j.repository.Registry)
	}
	logins := map[string]*authn.AuthConfig{}
	for _, host := range registries {
		login, err := authn.DefaultKeychain.Resolve(host)
		if err == nil && login != authn.Anonymous {
			logins[registry.LoginKey(host.RegistryStr())], err = login.Authorization()
		}
		if err != nil {
			return err
		}
	}
	if len(registries) == 0 {
		return nil
	} else if len(logins) == 0 {
		return fmt.Errorf("this machine has none; run `docker login %s`", registries[0].RegistryStr())
	}
	text, err := json.Marshal(map[string]any{"auths": logins})
	j.secrets[loginsItem], j.Config.RegistryAuth = string(text), loginsPath
	return err
}

func (j *Job) writeSecrets(task body) {
	reading := func(text string) string {
		return fmt.Sprintf("{{ with nomadVar %q }}%s{{ end }}", secretsPath(j.Name), text)
	}
	variables := ""
	for _, name := range slices.Sorted(maps.Keys(j.secrets)) {
		if name == loginsItem {
			writeTemplate(task, loginsPath, "644", quote(reading(fmt.Sprintf("{{ (index . %q).Value }}", name))))
		} else {
			variables += fmt.Sprintf("%s={{ (index . %[1]q).Value | toJSON }}\n", name)
		}
	}
	if variables != "" {
		writeTemplate(task, "secrets/elastic-run.env", "600", quote(reading(variables))).expression("env", "true")
	}
}

// SecretsNote tells whoever runs a printed jobspec what it lacks, or is empty.
func (j *Job) SecretsNote() string {
	if len(j.secrets) == 0 {
		return ""
	}
	return fmt.Sprintf("The jobspec reads %s from a variable. Write that with `nomad var put %s`.",
		strings.Join(slices.Sorted(maps.Keys(j.secrets)), ", "), secretsPath(j.Name))
}

func (j *Job) putSecrets(ctx context.Context, cluster *remote.Cluster) error {
	variable := &nomad.Variable{Namespace: j.Namespace, Path: secretsPath(j.Name), Items: j.secrets}
	_, _, err := cluster.Nomad.Variables().Create(variable, remote.Write(ctx, j.Namespace))
	return secretsError(err, j.Namespace)
}

// DeleteSecrets removes those that this command stored for a job, if any.
func DeleteSecrets(ctx context.Context, cluster *remote.Cluster, job *nomad.Job) error {
	if job == nil || job.Meta[secretsKey] == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, remote.RequestTime)
	defer cancel()
	if _, err := cluster.Nomad.Variables().Delete(secretsPath(*job.ID), remote.Write(ctx, *job.Namespace)); err != nil {
		return fmt.Errorf("the variable %s still has the job's secrets: %w", secretsPath(*job.ID), secretsError(err, *job.Namespace))
	}
	return nil
}

func secretsError(err error, namespace string) error {
	return remote.NomadRuleError(err, fmt.Sprintf(
		`namespace %q { variables { path "nomad/jobs/*" { capabilities = ["write", "destroy"] } } }`, namespace))
}
