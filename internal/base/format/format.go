// Package format reads and writes the versioned JSON that outlives a release.
//
// A format number rises only when earlier releases must not act on the value. Anything else is a
// new field, which an earlier release keeps when it rewrites the value: see [Unknown].
package format

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
)

// ErrNewer marks a value that this release must neither act on nor replace.
var ErrNewer = errors.New("a later release of the driver wrote it")

// Check reports whether a release that knows the formats up to latest can read the one found.
func Check(found, latest int) error {
	switch {
	case found > latest:
		return fmt.Errorf("its format is %d, and this release reads up to %d: %w", found, latest, ErrNewer)
	case found < 1:
		return errors.New("it has no format version")
	}
	return nil
}

// Decode reads a JSON object into the struct that value points to, and checks its "format" field,
// which the struct must have as Format.
func Decode(data []byte, value any, latest int) error {
	target := reflect.ValueOf(value)
	strict := json.NewDecoder(bytes.NewReader(data))
	strict.DisallowUnknownFields()
	if strict.Decode(value) == nil && len(bytes.TrimSpace(data[strict.InputOffset():])) == 0 {
		// The usual case, in one pass.
		return Check(int(target.Elem().FieldByName("Format").Int()), latest)
	}
	// A newer format may be why the rest does not fit.
	var header struct{ Format int }
	if err := json.Unmarshal(data, &header); err != nil {
		return err
	}
	if err := Check(header.Format, latest); err != nil {
		return err
	}
	if err := json.Unmarshal(data, value); err != nil {
		return err
	}
	return keepUnknown(target, data)
}

// Encode writes a struct as JSON, with the fields that Decode did not know.
func Encode(value any) ([]byte, error) {
	data, err := json.Marshal(value)
	if err != nil || !holdsUnknown(reflect.ValueOf(value)) {
		return data, err
	}
	return restoreUnknown(reflect.ValueOf(value), data)
}
