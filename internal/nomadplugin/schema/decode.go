package schema

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"strconv"
	"strings"

	wire "github.com/vmihailenco/msgpack/v5"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/msgpack"
)

// Decode fills a struct with JSON tags from a config that Nomad parsed against o.
// A field that was left out keeps its value, so the struct may hold defaults.
func (o Object) Decode(packed []byte, into any) error {
	if len(packed) == 0 {
		return nil
	}
	value, err := unpack(packed, o.Type())
	if err != nil {
		return fmt.Errorf("the config does not match its schema: %w", err)
	}
	if value.IsNull() {
		return nil
	}
	tree, err := plain(value, "")
	if err != nil {
		return err
	}
	text, err := json.Marshal(tree)
	if err != nil {
		return err
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	// A field that is in the schema and not in the struct would be accepted and then ignored.
	decoder.DisallowUnknownFields()
	err = decoder.Decode(into)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if number, isNumber := strings.CutPrefix(mismatch.Value, "number "); isNumber {
			return fmt.Errorf("%s = %s: want a whole number of a sensible size", mismatch.Field, number)
		}
	}
	return err
}

// unpack guards against cty, which allocates whatever length it reads and panics on a NaN.
func unpack(packed []byte, kind cty.Type) (value cty.Value, err error) {
	defer func() {
		if problem := recover(); problem != nil {
			err = fmt.Errorf("%v", problem)
		}
	}()
	if err := wire.NewDecoder(bytes.NewReader(packed)).Skip(); err != nil {
		return cty.NilVal, err
	}
	return msgpack.Unmarshal(packed, kind)
}

// plain converts a value to what encoding/json writes, without the fields that were left out.
func plain(value cty.Value, path string) (any, error) {
	kind := value.Type()
	switch {
	case !value.IsKnown():
		return nil, fmt.Errorf("%s has no known value", path)
	case value.IsNull():
		return nil, fmt.Errorf("%s is null", path)
	case kind == cty.String:
		return value.AsString(), nil
	case kind == cty.Bool:
		return value.True(), nil
	case kind == cty.Number:
		return number(value.AsBigFloat(), path)
	case kind.IsListType():
		items := make([]any, value.LengthInt())
		for i, item := range value.AsValueSlice() {
			var err error
			if items[i], err = plain(item, fmt.Sprintf("%s[%d]", path, i)); err != nil {
				return nil, err
			}
		}
		return items, nil
	}
	fields := map[string]any{}
	for name, field := range value.AsValueMap() {
		if field.IsNull() && kind.IsObjectType() {
			continue
		}
		var err error
		if fields[name], err = plain(field, strings.TrimPrefix(path+"."+name, ".")); err != nil {
			return nil, err
		}
	}
	return fields, nil
}

func number(n *big.Float, path string) (json.Number, error) {
	if whole, accuracy := n.Int64(); accuracy == big.Exact {
		return json.Number(strconv.FormatInt(whole, 10)), nil
	}
	approximate, _ := n.Float64()
	text := strconv.FormatFloat(approximate, 'g', -1, 64)
	if strings.HasSuffix(text, "Inf") {
		return "", fmt.Errorf("%s = %s: the number is too large", path, text)
	}
	return json.Number(text), nil
}
