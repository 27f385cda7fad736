package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/base/version"
	"nomad-driver-elastic/internal/cli/display"
	"nomad-driver-elastic/internal/cluster/nomadjob"
)

const (
	attributePrefix = "driver." + nomadjob.DriverName + "."
	shownNames      = 5
)

// examineNodes says each thing once, with the nodes that it holds for.
func examineNodes(nodes []*nomad.Node, prefix string) (findings []Finding) {
	slices.SortFunc(nodes, func(a, b *nomad.Node) int { return cmp.Compare(a.Name, b.Name) })
	affected := map[Finding][]string{}
	devices := map[string]int{}
	usable := 0
	for _, node := range nodes {
		own, takesWork := examineNode(node, prefix)
		for _, finding := range own {
			if affected[finding] == nil {
				findings = append(findings, finding)
			}
			affected[finding] = append(affected[finding], node.Name)
		}
		if takesWork {
			usable++
			countDevices(node, devices)
		}
	}
	for i, finding := range findings {
		findings[i].What = nameSome(affected[finding]) + ": " + finding.What
	}
	if usable == 0 {
		return append(findings, Finding{Failure, "No node can run elastic tasks", "start a Nomad client with nomad-driver-elastic in its plugin_dir"})
	}
	findings = append(findings, ok("%d of %s can run elastic tasks", usable, display.Count(len(nodes), "node")))
	for _, name := range slices.Sorted(maps.Keys(devices)) {
		findings = append(findings, ok("They have %d healthy %s", devices[name], name))
	}
	if len(devices) == 0 {
		findings = append(findings, Finding{Warning, "They have no healthy devices, so jobs can use CPUs only",
			"if they have accelerators, put nomad-device-elastic in plugin_dir with a plugin block, and restart Nomad there"})
	}
	return findings
}

func nameSome(names []string) string {
	if len(names) > shownNames {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shownNames], ", "), len(names)-shownNames)
	}
	return strings.Join(names, ", ")
}

func examineNode(node *nomad.Node, prefix string) (findings []Finding, takesWork bool) {
	driver := node.Drivers[nomadjob.DriverName]
	switch {
	case node.Status != nomad.NodeStatusReady:
		return []Finding{{Warning, "the node is " + node.Status, "start Nomad there, or `nomad system gc` forgets it"}}, false
	case driver == nil || !driver.Detected:
		return []Finding{{Warning, "the driver is not loaded",
			`put nomad-driver-elastic in the client's plugin_dir, add plugin "nomad-driver-elastic" { config {} }, and restart Nomad there`}}, false
	case !driver.Healthy:
		return []Finding{{Failure, "the driver is unhealthy: " + driver.HealthDescription,
			`start the node's Consul agent, or correct the client's plugin "nomad-driver-elastic" block`}}, false
	}
	takesWork = node.SchedulingEligibility == nomad.NodeSchedulingEligible
	if !takesWork {
		findings = append(findings, Finding{Warning, "the node is draining or ineligible", "`nomad node eligibility -enable NODE` once it should take work"})
	}
	return slices.Concat(findings, examineDriver(node, prefix), examineDevices(node)), takesWork
}

func examineDriver(node *nomad.Node, prefix string) (findings []Finding) {
	if theirs := node.Attributes[attributePrefix+"version"]; theirs != version.Version {
		findings = append(findings, Finding{Warning, fmt.Sprintf("the driver is release %s, and this command is %s", theirs, version.Version),
			"install one release everywhere; running jobs outlast the restart of a client"})
	}
	if node.Attributes[attributePrefix+"consul"] == "false" {
		findings = append(findings, Finding{Warning, "the driver does not use Consul, so it runs only static Paddle jobs", "remove enabled = false from its consul block"})
	} else if theirs := node.Attributes[attributePrefix+"prefix"]; theirs != prefix {
		findings = append(findings, Finding{Failure, fmt.Sprintf("the driver's prefix is %q, and this command's is %q", theirs, prefix),
			"give every driver one prefix, and set ELASTIC_PREFIX to it"})
	}
	if limit := node.Attributes[attributePrefix+"locked_memory"]; limit != "" && limit != "unlimited" {
		findings = append(findings, Finding{Warning, "workers may lock only " + limit + " of memory, which is too little for InfiniBand and RoCE",
			"set LimitMEMLOCK=infinity in Nomad's service unit, and restart Nomad there"})
	}
	if missing := notEnforced(node); len(missing) > 0 {
		findings = append(findings, Finding{Warning, "not enforced: " + strings.Join(missing, ", "),
			"run the Nomad client as root, with cgroups mounted"})
	}
	return findings
}

// features describes the driver's enforces.* attributes.
var features = map[string]string{
	"user": "the task's user", "memory": "memory limits", "cpu": "CPU shares", "cores": "reserved cores",
	"devices": "device isolation", "mounts": "volumes and hidden directories",
}

// notEnforced gives a feature of a later release by its attribute's name.
func notEnforced(node *nomad.Node) (missing []string) {
	for _, attribute := range slices.Sorted(maps.Keys(node.Attributes)) {
		feature, found := strings.CutPrefix(attribute, attributePrefix+"enforces.")
		if found && node.Attributes[attribute] == "false" {
			missing = append(missing, cmp.Or(features[feature], feature))
		}
	}
	return missing
}

func examineDevices(node *nomad.Node) (findings []Finding) {
	for _, group := range devicesOf(node) {
		for _, device := range group.Instances {
			if !device.Healthy {
				findings = append(findings, Finding{Warning, fmt.Sprintf("%s %s is unhealthy: %s", group.ID(), device.ID, device.HealthDescription),
					"reset or replace it; Nomad places nothing on it meanwhile"})
			}
		}
	}
	return findings
}

func countDevices(node *nomad.Node, healthy map[string]int) {
	for _, group := range devicesOf(node) {
		for _, device := range group.Instances {
			if device.Healthy {
				healthy[group.ID()]++
			}
		}
	}
}

func devicesOf(node *nomad.Node) []*nomad.NodeDeviceResource {
	if node.NodeResources == nil {
		return nil
	}
	return node.NodeResources.Devices
}
