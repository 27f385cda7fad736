package taskexec

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
)

// Session is a running command, as the driver sees it.
type Session struct {
	inputs  *json.Encoder
	outputs *json.Decoder
}

// Start starts a command through a connection to the agent. When ctx ends, the
// connection is closed and the command is killed, so the caller must end it.
func Start(ctx context.Context, agent net.Conn, request Request) (*Session, error) {
	context.AfterFunc(ctx, func() { _ = agent.Close() })
	body, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	post, err := http.NewRequest(http.MethodPost, "http://agent"+Path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	post.Header.Set("Connection", "Upgrade")
	post.Header.Set("Upgrade", upgradeName)
	if err := post.Write(agent); err != nil {
		return nil, fmt.Errorf("ask the task's agent: %w", err)
	}
	replies := bufio.NewReader(agent)
	reply, err := http.ReadResponse(replies, post)
	if err != nil {
		return nil, fmt.Errorf("hear the task's agent: %w", err)
	}
	defer func() { _ = reply.Body.Close() }()
	if reply.StatusCode != http.StatusSwitchingProtocols {
		reason, err := io.ReadAll(reply.Body)
		return nil, errors.Join(errors.New(strings.TrimSpace(string(reason))), err)
	}
	return &Session{inputs: json.NewEncoder(agent), outputs: json.NewDecoder(replies)}, nil
}

// Send may run beside Receive.
func (s *Session) Send(input Input) error { return s.inputs.Encode(input) }

// Receive hands all output to handle, and returns how the command ended.
func (s *Session) Receive(handle func(stdout, stderr []byte) error) (Exit, error) {
	for {
		var output Output
		if err := s.outputs.Decode(&output); err != nil {
			return Exit{}, fmt.Errorf("lost the task's agent before the command ended: %w", err)
		}
		if output.Exit != nil {
			return *output.Exit, nil
		}
		if len(output.Stdout)+len(output.Stderr) > 0 {
			if err := handle(output.Stdout, output.Stderr); err != nil {
				return Exit{}, err
			}
		}
	}
}
