// Package testimage builds images from this machine's files, and serves them from a real registry on loopback.
package testimage

import (
	"bufio"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"syscall"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/bcrypt"
)

// Program is the registry's, as Debian names it.
const Program = "docker-registry"

// User is the one account of a registry that has a password.
const User = "trainer"

var listening = regexp.MustCompile(`listening on (127\.0\.0\.1:\d+)`)

// Registry is a running one.
type Registry struct {
	Address  string
	password string
	process  *exec.Cmd
	closed   chan struct{}
}

// StartRegistry keeps its files in dir. With an empty password it is open to all.
func StartRegistry(dir, password string) (*Registry, error) {
	config := fmt.Sprintf("version: 0.1\nlog: {level: info, accesslog: {disabled: true}}\n"+
		"storage: {filesystem: {rootdirectory: %q}}\nhttp: {addr: '127.0.0.1:0'}\n", filepath.Join(dir, "storage"))
	if password != "" {
		hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
		accounts := filepath.Join(dir, "htpasswd")
		if err := errors.Join(err, os.WriteFile(accounts, fmt.Appendf(nil, "%s:%s\n", User, hash), 0o600)); err != nil {
			return nil, err
		}
		config += fmt.Sprintf("auth: {htpasswd: {realm: test, path: %q}}\n", accounts)
	}
	path := filepath.Join(dir, "registry.yml")
	if err := os.WriteFile(path, []byte(config), 0o600); err != nil {
		return nil, err
	}
	r := &Registry{password: password, process: exec.Command(Program, "serve", path), closed: make(chan struct{})}
	r.process.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	log, err := r.process.StderrPipe()
	if err != nil {
		return nil, err
	}
	started := make(chan error)
	go func() {
		// The death signal comes when this thread ends.
		runtime.LockOSThread()
		started <- r.process.Start()
		<-r.closed
	}()
	if err := <-started; err != nil {
		close(r.closed)
		return nil, err
	}
	said := ""
	for lines := bufio.NewScanner(log); lines.Scan(); said += lines.Text() + "\n" {
		if match := listening.FindStringSubmatch(lines.Text()); match != nil {
			r.Address = match[1]
			go func() { _, _ = io.Copy(io.Discard, log) }()
			return r, nil
		}
	}
	r.Close()
	return nil, fmt.Errorf("%s did not start: %s", Program, said)
}

// Close ends the registry.
func (r *Registry) Close() {
	_ = r.process.Process.Kill()
	_ = r.process.Wait()
	close(r.closed)
}

// DockerConfig is what `docker login` writes.
func (r *Registry) DockerConfig(password string) string {
	return fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, r.Address, base64.StdEncoding.EncodeToString([]byte(User+":"+password)))
}

// Image is one to push. Its architecture is this machine's if unset.
type Image struct {
	Layers       []v1.Layer
	Env          []string
	Architecture string
}

// Build returns it as the library has it.
func (i Image) Build() (v1.Image, error) {
	config := &v1.ConfigFile{OS: "linux", Architecture: i.Architecture, Config: v1.Config{Env: i.Env}, RootFS: v1.RootFS{Type: "layers"}}
	if config.Architecture == "" {
		config.Architecture = runtime.GOARCH
	}
	base, err := mutate.ConfigFile(mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON), config)
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, i.Layers...)
}

// Push takes a name such as "team/train:v1", and returns it with the registry's address.
func (r *Registry) Push(ctx context.Context, tag string, image Image) (string, error) {
	built, err := image.Build()
	if err != nil {
		return "", err
	}
	return r.Put(ctx, tag, built)
}

// Put is Push for an image or an index that is built.
func (r *Registry) Put(ctx context.Context, tag string, built remote.Taggable) (string, error) {
	reference, err := name.NewTag(r.Address + "/" + tag)
	if err != nil {
		return "", err
	}
	login := authn.Anonymous
	if r.password != "" {
		login = &authn.Basic{Username: User, Password: r.password}
	}
	return reference.Name(), remote.Push(reference, built, remote.WithContext(ctx), remote.WithAuth(login))
}
