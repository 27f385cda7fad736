package framework

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

const specField = "di_engine.platform_spec"

// diTask is one entry of DI-engine's platform spec. Entry N is for rank N.
type diTask struct {
	Address  string     `json:"address"`
	Ports    numberList `json:"ports"`
	NodeIDs  numberList `json:"node_ids"`
	Labels   string     `json:"labels"`
	AttachTo string     `json:"attach_to"`
	Package  string     `json:"package"`
	Main     string     `json:"main"`

	attachments []attachment
}

// attachment is one entry of attach_to: $node.N, or else a URL.
type attachment struct {
	text   string
	isNode bool
	nodeID int
}

// numberList is written as 7, "7" or "7,9".
type numberList []int

func (n *numberList) UnmarshalJSON(data []byte) error {
	text := string(data)
	if text == "null" {
		return nil
	}
	if strings.HasPrefix(text, `"`) {
		if err := json.Unmarshal(data, &text); err != nil {
			return err
		}
	}
	*n = nil
	for word := range strings.SplitSeq(text, ",") {
		value, err := strconv.ParseUint(strings.TrimSpace(word), 10, 30)
		if err != nil {
			return fmt.Errorf(`%.60s: want a whole number, or several as "7,9"`, data)
		}
		*n = append(*n, int(value))
	}
	return nil
}

// spread replaces the defaults, one for each process. A single number is the first of a sequence.
func (n numberList) spread(defaults []int) ([]int, error) {
	switch len(n) {
	case 0:
		return defaults, nil
	case 1:
		return sequence(n[0], len(defaults)), nil
	case len(defaults):
		return n, nil
	}
	return nil, fmt.Errorf("%q has %d numbers for %d parallel workers", joinInts(n), len(n), len(defaults))
}

func taskError(index int, err error) error {
	return fmt.Errorf("%s: tasks[%d]: %w", specField, index, err)
}

// parsePlatformSpec returns nil for an empty spec.
func parsePlatformSpec(text string) ([]diTask, error) {
	if strings.TrimSpace(text) == "" {
		return nil, nil
	}
	var spec struct {
		Tasks []json.RawMessage `json:"tasks"`
	}
	if err := json.Unmarshal([]byte(text), &spec); err != nil {
		return nil, fmt.Errorf(`%s = %.60q: want JSON such as {"tasks": [{"labels": "learn"}]}: %w`, specField, text, err)
	}
	if len(spec.Tasks) == 0 {
		return nil, fmt.Errorf("%s = %.60q: it has no tasks", specField, text)
	}
	tasks := make([]diTask, len(spec.Tasks))
	for i, raw := range spec.Tasks {
		if err := tasks[i].parse(raw); err != nil {
			return nil, taskError(i, err)
		}
	}
	return tasks, nil
}

func (t *diTask) parse(raw []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(t); err != nil {
		return err
	}
	for _, port := range t.Ports {
		if port < 1 || port > maxPort {
			return fmt.Errorf("ports: %d is not a port", port)
		}
	}
	if strings.TrimSpace(t.AttachTo) == "" {
		return nil
	}
	for text := range strings.SplitSeq(t.AttachTo, ",") {
		entry := attachment{text: strings.TrimSpace(text)}
		var id string
		var err error
		if id, entry.isNode = strings.CutPrefix(entry.text, "$node."); entry.isNode {
			entry.nodeID, err = strconv.Atoi(id)
		} else if !strings.Contains(entry.text, "://") {
			err = errors.New("not a URL")
		}
		if err != nil {
			return fmt.Errorf("attach_to has %q: want $node.N or tcp://host:port", entry.text)
		}
		t.attachments = append(t.attachments, entry)
	}
	return nil
}

// checkReferences finds a wrong $node.N before there is a generation, taking every task to have
// as many processes as this member's.
func checkReferences(tasks []diTask, processes int) error {
	ids := make([][]int, len(tasks))
	known := map[int]bool{}
	for i, task := range tasks {
		count := processes
		if len(task.NodeIDs) > 1 {
			count = len(task.NodeIDs)
		}
		var err error
		if ids[i], err = task.NodeIDs.spread(sequence(i*processes, count)); err != nil {
			return taskError(i, err)
		}
		for _, id := range ids[i] {
			known[id] = true
		}
	}
	for i, task := range tasks {
		for _, entry := range task.attachments {
			if !entry.isNode {
				continue
			}
			if err := checkReference(entry, known[entry.nodeID], slices.Contains(ids[i], entry.nodeID)); err != nil {
				return taskError(i, err)
			}
		}
	}
	return nil
}

func checkReference(entry attachment, known, own bool) error {
	switch {
	case !known:
		return fmt.Errorf("attach_to has %q, but no task of the job has that node id", entry.text)
	case own:
		return fmt.Errorf("attach_to has %q, which is the task itself", entry.text)
	}
	return nil
}
