package format

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"reflect"
	"strings"
)

// Unknown holds the fields that a later release added to an object, as JSON. A struct keeps them by
// having the field
//
//	Unknown format.Unknown `json:"-"`
//
// They go wherever a copy of the struct goes, and a struct made afresh has none. It is a string so
// that the struct stays comparable.
type Unknown string

var unknownType = reflect.TypeFor[Unknown]()

type object = map[string]any

func keepUnknown(value reflect.Value, data []byte) error {
	var tree any
	if err := parse(data, &tree); err != nil {
		return err
	}
	return walk(value, tree, func(kept reflect.Value, fields object, known map[string]reflect.Value) error {
		maps.DeleteFunc(fields, func(name string, _ any) bool { return known[strings.ToLower(name)].IsValid() })
		if len(fields) == 0 {
			return nil
		}
		text, err := json.Marshal(fields)
		kept.SetString(string(text))
		return err
	})
}

func restoreUnknown(value reflect.Value, data []byte) ([]byte, error) {
	var tree any
	if err := parse(data, &tree); err != nil {
		return nil, err
	}
	err := walk(value, tree, func(kept reflect.Value, fields object, _ map[string]reflect.Value) error {
		return parse([]byte(cmp.Or(kept.String(), "{}")), &fields)
	})
	if err != nil {
		return nil, err
	}
	return json.Marshal(tree)
}

// parse keeps numbers as text, since a float cannot hold every index or duration.
func parse(data []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	return decoder.Decode(into)
}

// walk goes through a value and its JSON side by side. It visits each struct that has an Unknown,
// innermost first, with the struct's known fields by their JSON names in lower case.
func walk(value reflect.Value, node any, visit func(kept reflect.Value, fields object, known map[string]reflect.Value) error) (err error) {
	value = reflect.Indirect(value)
	if items, ok := node.([]any); ok && value.Kind() == reflect.Slice {
		for i := range min(len(items), value.Len()) {
			err = errors.Join(err, walk(value.Index(i), items[i], visit))
		}
	}
	fields, ok := node.(object)
	if !ok || value.Kind() != reflect.Struct {
		return err
	}
	var kept reflect.Value
	known := map[string]reflect.Value{}
	for _, field := range reflect.VisibleFields(value.Type()) {
		inner, absent := value.FieldByIndexErr(field.Index)
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		switch {
		case absent != nil, !field.IsExported(), field.Anonymous && name == "":
		case field.Type == unknownType:
			kept = inner
		case name != "-":
			name = cmp.Or(name, field.Name)
			known[strings.ToLower(name)] = inner
			err = errors.Join(err, walk(inner, fields[name], visit))
		}
	}
	if err != nil || !kept.IsValid() {
		return err
	}
	return visit(kept, fields, known)
}

func holdsUnknown(value reflect.Value) bool {
	switch value = reflect.Indirect(value); value.Kind() {
	case reflect.String:
		return value.Type() == unknownType && value.Len() > 0
	case reflect.Slice:
		for i := range value.Len() {
			if holdsUnknown(value.Index(i)) {
				return true
			}
		}
	case reflect.Struct:
		for i := range value.NumField() {
			if value.Field(i).CanInterface() && holdsUnknown(value.Field(i)) {
				return true
			}
		}
	}
	return false
}
