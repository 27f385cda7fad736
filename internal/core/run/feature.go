package run

import "slices"

// Feature is something that the members of earlier releases cannot do. It is on only while every
// member of the generation has it, since any of them may become the coordinator.
type Feature string

// RestartBackoff is the pause before a restart that follows several quick failures.
const RestartBackoff Feature = "restart_backoff"

// SupportedFeatures returns what a member of this release can do.
func SupportedFeatures() []Feature { return []Feature{RestartBackoff} }

// Has reports whether the member can take part in a feature.
func (p *Profile) Has(feature Feature) bool { return slices.Contains(p.Features, feature) }

// FeatureOff names the members that keep a feature off.
type FeatureOff struct {
	Feature Feature
	Members []*Member
}

// FeaturesOff returns the features that this release or some member of a generation has, and other
// members of it lack. Members without a record do not count.
func FeaturesOff(generation Generation, entries []Entry) []FeatureOff {
	byID := make(map[string]*Member, len(entries))
	for _, entry := range entries {
		byID[entry.ID] = entry.Member
	}
	features := SupportedFeatures()
	var members []*Member
	for _, seat := range generation.Seats {
		if member := byID[seat.Member]; member != nil {
			members, features = append(members, member), append(features, member.Features...)
		}
	}
	slices.Sort(features)
	var off []FeatureOff
	for _, feature := range slices.Compact(features) {
		lacking := slices.DeleteFunc(slices.Clone(members), func(m *Member) bool { return m.Has(feature) })
		if len(lacking) > 0 {
			off = append(off, FeatureOff{feature, lacking})
		}
	}
	return off
}
