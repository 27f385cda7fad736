package cause

import (
	"encoding/json"
	"strings"
	"time"
)

// ParseErrorFile reads what PyTorch's @record decorator writes. It returns false for anything else.
func ParseErrorFile(content []byte) (Evidence, bool) {
	var file struct {
		Message json.RawMessage `json:"message"`
	}
	if json.Unmarshal(content, &file) != nil {
		return Evidence{}, false
	}
	var record struct {
		Message   string `json:"message"`
		ExtraInfo struct {
			Stack string `json:"py_callstack"`
		} `json:"extraInfo"`
	}
	if json.Unmarshal(file.Message, &record) != nil && json.Unmarshal(file.Message, &record.Message) != nil {
		return Evidence{}, false
	}
	if strings.TrimSpace(record.Message) == "" {
		return Evidence{}, false
	}
	// The stack has the whole chain of exceptions, and the message only the last.
	var stack Transcript
	stack.Observe(0, []byte(strings.TrimSpace(record.ExtraInfo.Stack)+"\n"), time.Time{})
	if stack.last != nil && stack.last.final.head != "" {
		return stack.last.evidence(), true
	}
	head, more, _ := strings.Cut(strings.TrimSpace(record.Message), "\n")
	return Evidence{
		Summary: Summary(head),
		Detail:  Detail(strings.TrimSpace(record.ExtraInfo.Stack + "\n" + record.Message)),
		Symptom: exception{head, more}.symptom(),
	}, true
}
