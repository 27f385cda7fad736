package metrics

import (
	"slices"
	"strconv"
	"strings"
)

// contentType is Prometheus's text format. It is written here because every agent is this binary,
// and would carry Prometheus's client library for nothing.
const contentType = "text/plain; version=0.0.4; charset=utf-8"

// family is a metric. Its name ends in _total if it is a counter.
type family struct{ name, help string }

// page gathers samples, and writes each family's together.
type page struct {
	families []family
	samples  map[family][]string
}

var labelEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// add takes labels as names and values in turn.
func (p *page) add(f family, value float64, labels ...string) {
	var pairs []string
	for pair := range slices.Chunk(labels, 2) {
		pairs = append(pairs, pair[0]+`="`+labelEscaper.Replace(strings.ToValidUTF8(pair[1], "\ufffd"))+`"`)
	}
	if p.samples == nil {
		p.samples = map[family][]string{}
	}
	if p.samples[f] == nil {
		p.families = append(p.families, f)
	}
	p.samples[f] = append(p.samples[f], f.name+"{"+strings.Join(pairs, ",")+"} "+strconv.FormatFloat(value, 'f', -1, 64)+"\n")
}

func (p *page) String() string {
	var text strings.Builder
	for _, f := range p.families {
		kind := "gauge"
		if strings.HasSuffix(f.name, "_total") {
			kind = "counter"
		}
		text.WriteString("# HELP " + f.name + " " + f.help + "\n# TYPE " + f.name + " " + kind + "\n")
		text.WriteString(strings.Join(slices.Sorted(slices.Values(p.samples[f])), ""))
	}
	return text.String()
}
