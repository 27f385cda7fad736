package run

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// Limits on the size of a run.
const (
	MaxMembers          = 8192
	MaxWorkersPerMember = 256
)

// NP is the range of member counts that a role may run with. The zero value means "not set".
type NP struct{ Min, Max int }

// ParseNP reads "N" or "MIN:MAX". The error leaves naming the field and the value to the caller.
func ParseNP(text string) (NP, error) {
	low, high, isRange := strings.Cut(text, ":")
	if !isRange {
		high = low
	}
	least, errLow := strconv.Atoi(strings.TrimSpace(low))
	most, errHigh := strconv.Atoi(strings.TrimSpace(high))
	switch {
	case errLow != nil || errHigh != nil:
		return NP{}, errors.New(`want a whole number "N" or a range "MIN:MAX"`)
	case least < 1:
		return NP{}, errors.New("a run needs at least 1 member")
	case least > most:
		return NP{}, errors.New("MIN is greater than MAX")
	case most > MaxMembers:
		return NP{}, fmt.Errorf("the limit is %d members", MaxMembers)
	}
	return NP{least, most}, nil
}

// IsSet reports whether n holds a range.
func (n NP) IsSet() bool { return n.Max > 0 }

// Fit returns the largest multiple of step within n that the given members can fill, or 0.
func (n NP) Fit(members, step int) int {
	step = max(step, 1)
	size := min(members, n.Max) / step * step
	if size < n.Min {
		return 0
	}
	return size
}

// Least returns the smallest multiple of step that is at least Min.
func (n NP) Least(step int) int {
	step = max(step, 1)
	return (n.Min + step - 1) / step * step
}

// CheckStep reports a range that holds no multiple of step.
func (n NP) CheckStep(step int) error {
	if n.Fit(n.Max, step) == 0 {
		return fmt.Errorf("no size in it is a multiple of np_step = %d", step)
	}
	return nil
}

func (n NP) String() string {
	switch {
	case !n.IsSet():
		return ""
	case n.Min == n.Max:
		return strconv.Itoa(n.Min)
	}
	return fmt.Sprintf("%d:%d", n.Min, n.Max)
}

// MarshalText writes n as users type it.
func (n NP) MarshalText() ([]byte, error) { return []byte(n.String()), nil }

// UnmarshalText is the inverse of MarshalText.
func (n *NP) UnmarshalText(text []byte) (err error) {
	if len(text) == 0 {
		*n = NP{}
		return nil
	}
	*n, err = ParseNP(string(text))
	return err
}

// MainNPKey is the np key of a run's main role. The others are MainNPKey + "-" + role.
const MainNPKey = "np"
