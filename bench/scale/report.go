package main

import (
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
)

// maxGrowth is the target for ten times the members.
const maxGrowth = 15

type row struct {
	name, format string
	value        func(result) float64
	hasTarget    bool
}

func median(costs []cost, field func(cost) float64) float64 {
	var values []float64
	for _, c := range costs {
		values = append(values, field(c))
	}
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

func eventRows(event string, costs func(result) []cost) []row {
	of := func(field func(cost) float64) func(result) float64 {
		return func(r result) float64 { return median(costs(r), field) }
	}
	received := of(func(c cost) float64 { return c.received })
	return []row{
		{event + ": time, ms", "%.0f", of(func(c cost) float64 { return 1000 * c.seconds }), true},
		{event + ": requests", "%.0f", of(func(c cost) float64 { return c.requests }), true},
		{event + ": writes to Consul's log", "%.0f", of(func(c cost) float64 { return c.writes }), false},
		{event + ": KiB read per member", "%.1f", func(r result) float64 {
			return received(r) / 1024 / float64(r.size)
		}, false},
		{event + ": Consul's CPU, s", "%.2f", of(func(c cost) float64 { return c.consulCPU }), false},
		{event + ": all members' CPU, s", "%.2f", of(func(c cost) float64 { return c.membersCPU }), false},
	}
}

// report writes a Markdown table. Its last column compares the two largest sizes.
func report(out io.Writer, results []result) error {
	rows := slices.Concat(
		eventRows("worker fails", func(r result) []cost { return r.failure }),
		eventRows("member replaced", func(r result) []cost { return r.replacement }),
		[]row{
			{"bytes in Consul per member", "%.0f", func(r result) float64 {
				return float64(r.storedBytes) / float64(r.size+1)
			}, false},
			{"steady: requests per member and second", "%.2f", func(r result) float64 {
				return (r.steady.requests + r.steady.idle) / r.steady.seconds / float64(r.size+1)
			}, false},
			{fmt.Sprintf("steady: writes to Consul's log in %s", *steady), "%.0f", func(r result) float64 {
				return r.steady.writes
			}, false},
		})
	var text strings.Builder
	fmt.Fprintf(&text, "Medians of %d rounds, lease %s, %d cores.\n\n| members |", *rounds, *lease, runtime.NumCPU())
	for _, r := range results {
		fmt.Fprintf(&text, " %d |", r.size)
	}
	fmt.Fprintf(&text, " growth |\n|---|%s\n", strings.Repeat("--:|", len(results)+1))
	for _, row := range rows {
		fmt.Fprintf(&text, "| %s |", row.name)
		for _, r := range results {
			fmt.Fprintf(&text, " "+row.format+" |", row.value(r))
		}
		fmt.Fprintf(&text, " %s |\n", growth(row, results))
	}
	_, err := io.WriteString(out, text.String())
	return err
}

func growth(row row, results []result) string {
	if len(results) < 2 {
		return ""
	}
	small, large := results[len(results)-2], results[len(results)-1]
	if row.value(small) == 0 {
		return ""
	}
	ratio := row.value(large) / row.value(small)
	switch {
	case !row.hasTarget || large.size != 10*small.size:
		return fmt.Sprintf("%.1fx", ratio)
	case ratio > maxGrowth:
		return fmt.Sprintf("%.1fx, misses %dx", ratio, maxGrowth)
	}
	return fmt.Sprintf("%.1fx, within %dx", ratio, maxGrowth)
}
