// Package store keeps a job's records in Consul.
//
// Under <prefix>/<namespace>/<job>/ there are:
//
//	run           the run record, held by the coordinator's session
//	members/<id>  one record per member, held by that member's session
//	np, np-<role> plain text that an operator may edit
//	service       the name of the job's service, if another job could have wanted it too
//	seats/<hash>  pages of a large generation, named by their content
package store

import (
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"
)

// DefaultPrefix is where the keys live unless the plugin's config says otherwise.
const DefaultPrefix = "elastic"

const (
	runKey     = "run"
	serviceKey = "service"
	membersDir = "members/"
	seatsDir   = "seats/"
	// escapeMark is not '%', which some Consul releases decode twice.
	escapeMark  = '~'
	dnsLabelMax = 63
)

// JobID names a job as Nomad does.
type JobID struct {
	Namespace string `json:"namespace"`
	Job       string `json:"job"`
}

// Dir returns the folder that holds the job's keys, with a final slash.
func (id JobID) Dir(prefix string) string {
	return prefix + "/" + escape(id.Namespace) + "/" + escape(id.Job) + "/"
}

// Service returns the name that the job's Consul service has unless another job had it first. Where
// making it fit for DNS loses something, it ends in a hash.
func (id JobID) Service() string {
	name := id.dnsName()
	if name == "elastic-"+id.Job && len(name) <= dnsLabelMax && id.Namespace == "default" {
		return name
	}
	return withSuffix(name, fmt.Sprintf("-%.3x", sha256.Sum256([]byte(id.Dir("")))))
}

// ownService is a name that no other job can have. Service never gives two dashes in a row, and this
// hash is too long to be matched on purpose.
func (id JobID) ownService() string {
	return withSuffix(id.dnsName(), fmt.Sprintf("--%.12x", sha256.Sum256([]byte(id.Dir("")))))
}

func (id JobID) dnsName() string {
	isBreak := func(r rune) bool { return r > 'z' || !alphanumeric(byte(r)) }
	return strings.Join(strings.FieldsFunc(strings.ToLower("elastic-"+id.Job), isBreak), "-")
}

func withSuffix(name, suffix string) string {
	return strings.TrimRight(name[:min(len(name), dnsLabelMax-len(suffix))], "-") + suffix
}

func alphanumeric(c byte) bool {
	return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9')
}

// escape makes any name one segment of a key.
func escape(name string) string {
	var segment strings.Builder
	for i, c := range []byte(name) {
		if alphanumeric(c) || c == '-' || c == '_' || (c == '.' && i > 0) {
			segment.WriteByte(c)
		} else {
			fmt.Fprintf(&segment, "%c%02X", escapeMark, c)
		}
	}
	return segment.String()
}

// unescape reports false for a segment that escape cannot have written.
func unescape(segment string) (string, bool) {
	var name []byte
	for i := 0; i < len(segment); i++ {
		c := segment[i]
		if c == escapeMark && i+2 < len(segment) {
			value, _ := strconv.ParseUint(segment[i+1:i+3], 16, 8) // the round trip below catches a bad one
			c, i = byte(value), i+2
		}
		name = append(name, c)
	}
	return string(name), segment != "" && escape(string(name)) == segment
}
