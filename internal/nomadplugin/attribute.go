package nomadplugin

import "nomad-driver-elastic/internal/nomadplugin/pb"

// Attribute is a fact of a node or a device that a jobspec can constrain. Attributes can be compared with ==.
type Attribute struct {
	value any
	unit  string
}

// String returns a text attribute.
func String(value string) Attribute { return Attribute{value: value} }

// Bool returns a true-or-false attribute.
func Bool(value bool) Attribute { return Attribute{value: value} }

// Int returns a number attribute. The unit is empty, or one that Nomad can convert, such as "MiB".
func Int(value int64, unit string) Attribute { return Attribute{value, unit} }

func encodeAttributes(attributes map[string]Attribute) map[string]*pb.Attribute {
	all := make(map[string]*pb.Attribute, len(attributes))
	for name, attribute := range attributes {
		encoded := &pb.Attribute{Unit: attribute.unit}
		switch value := attribute.value.(type) {
		case string:
			encoded.Value = &pb.Attribute_StringVal{StringVal: value}
		case bool:
			encoded.Value = &pb.Attribute_BoolVal{BoolVal: value}
		case int64:
			encoded.Value = &pb.Attribute_IntVal{IntVal: value}
		}
		all[name] = encoded
	}
	return all
}
