// Package schema declares a config block once, for Nomad to parse and for the plugin to decode.
package schema

import (
	"github.com/zclconf/go-cty/cty"

	"nomad-driver-elastic/internal/nomadplugin/pb"
)

// Type is the type of an attribute. Nomad converts what it can: 2 becomes "2" in a String.
type Type struct {
	expression string
	cty        cty.Type
}

// The primitive types.
var (
	String = Type{"string", cty.String}
	Number = Type{"number", cty.Number}
	Bool   = Type{"bool", cty.Bool}
)

// List returns the type of a list.
func List(of Type) Type { return Type{"list(" + of.expression + ")", cty.List(of.cty)} }

// Map returns the type of a map with string keys.
func Map(of Type) Type { return Type{"map(" + of.expression + ")", cty.Map(of.cty)} }

// Object is the body of a block: its fields, by name.
type Object map[string]Field

// Field is an attribute or a nested block. It is optional unless made Required.
type Field struct {
	cty      cty.Type
	required bool
	spec     func(name string, required bool) *pb.Spec
}

// Attr declares an attribute.
func Attr(t Type) Field {
	return Field{cty: t.cty, spec: func(name string, required bool) *pb.Spec {
		return &pb.Spec{Kind: &pb.Spec_Attr{Attr: &pb.AttrSpec{Name: name, Type: t.expression, Required: required}}}
	}}
}

// Block declares a block that appears at most once.
func Block(body Object) Field {
	return Field{cty: body.Type(), spec: func(name string, required bool) *pb.Spec {
		return &pb.Spec{Kind: &pb.Spec_BlockValue{BlockValue: &pb.BlockSpec{Name: name, Required: required, Nested: body.Spec()}}}
	}}
}

// BlockList declares a block that may be repeated.
func BlockList(body Object) Field {
	return Field{cty: cty.List(body.Type()), spec: func(name string, required bool) *pb.Spec {
		list := &pb.BlockSeqSpec{Name: name, Nested: body.Spec()}
		if required {
			list.MinItems = 1
		}
		return &pb.Spec{Kind: &pb.Spec_BlockList{BlockList: list}}
	}}
}

// Required makes Nomad refuse a config that lacks the field.
func (f Field) Required() Field {
	f.required = true
	return f
}

// Spec returns the schema to give to Nomad.
func (o Object) Spec() *pb.Spec {
	fields := make(map[string]*pb.Spec, len(o))
	for name, field := range o {
		fields[name] = field.spec(name, field.required)
	}
	return &pb.Spec{Kind: &pb.Spec_Object{Object: &pb.ObjectSpec{Attributes: fields}}}
}

// Type returns the type of the value that Nomad sends for the schema.
func (o Object) Type() cty.Type {
	fields := make(map[string]cty.Type, len(o))
	for name, field := range o {
		fields[name] = field.cty
	}
	return cty.Object(fields)
}
