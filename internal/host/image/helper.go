// Package image brings OCI images and projects from a registry into the node's cache.
//
// That happens in a helper process, so that the agent stays small, and so that Docker's credential
// helpers can be run.
package image

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"

	"nomad-driver-elastic/internal/host/cache"
)

const (
	// Command is the first argument that makes the plugin's binary run as the helper.
	Command = "pull"
	// HolderFD is the agent's cache.Holder, with which the helper holds what it pulls.
	HolderFD = 3
)

// Action is what the helper is to do with a reference.
type Action string

// The actions.
const (
	Resolve     Action = "resolve"
	PullImage   Action = "image"
	PullProject Action = "project"
)

// Request is the helper's standard input.
type Request struct {
	Action    Action
	Reference string
	// Logins is the task's own Docker config, or empty.
	Logins []byte
	Cache  cache.Cache
}

// Reply is one line of its standard output. The last has no Progress.
type Reply struct {
	Progress string `json:",omitempty"`
	Error    string `json:",omitempty"`
	Image
}

// Image is what a reference has led to.
type Image struct {
	Digest string `json:",omitempty"`
	// Layers names the cache's entries, lowest first.
	Layers []string `json:",omitempty"`
	Env    []string `json:",omitempty"`
}

// Main runs the helper, and returns its exit code.
func Main() int {
	syscall.CloseOnExec(HolderFD)
	syscall.Umask(0o022)
	if err := Serve(context.Background(), os.Stdin, os.Stdout, cache.Holder{File: os.NewFile(HolderFD, "holder")}); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

// Serve answers one request.
func Serve(ctx context.Context, input io.Reader, output io.Writer, holder cache.Holder) error {
	var request Request
	if err := json.NewDecoder(input).Decode(&request); err != nil {
		return fmt.Errorf("this helper is started by an agent, with a request on standard input: %w", err)
	}
	var mu sync.Mutex
	send := func(reply Reply) error {
		mu.Lock()
		defer mu.Unlock()
		return json.NewEncoder(output).Encode(reply)
	}
	p := puller{Request: request, holder: holder, report: func(text string) { _ = send(Reply{Progress: text}) }}
	image, err := p.run(ctx)
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		err = fmt.Errorf("the disk of the cache at %s is full", request.Cache.Dir)
	}
	if err != nil {
		return send(Reply{Error: err.Error()})
	}
	return send(Reply{Image: image})
}
