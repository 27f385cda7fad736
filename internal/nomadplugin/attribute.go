package nomadplugin

import "nomad-driver-elastic/internal/nomadplugin/pb"

// String returns a fingerprint attribute.
func String(value string) *pb.Attribute {
	return &pb.Attribute{Value: &pb.Attribute_StringVal{StringVal: value}}
}

// Bool returns a fingerprint attribute.
func Bool(value bool) *pb.Attribute {
	return &pb.Attribute{Value: &pb.Attribute_BoolVal{BoolVal: value}}
}

// Int returns a fingerprint attribute. The unit is empty, or one that Nomad can convert, such as "MiB".
func Int(value int64, unit string) *pb.Attribute {
	return &pb.Attribute{Value: &pb.Attribute_IntVal{IntVal: value}, Unit: unit}
}
