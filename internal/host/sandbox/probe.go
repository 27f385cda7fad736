package sandbox

// Probe says what this node can enforce: as attributes for constraints, and in
// words what it cannot.
func Probe() (attributes map[string]bool, notEnforced []string) {
	h := thisHost()
	attributes = map[string]bool{}
	for _, feature := range []struct {
		attribute, words string
		enforced         bool
	}{
		{"user", "the task's user", isRoot()},
		{"memory", "memory limits", h.has(memoryController)},
		{"cpu", "CPU shares", h.has(cpuController)},
		{"cores", "reserved cores", h.has(cpusetController)},
		{"devices", "device isolation", h.has(devicesController)},
		{"mounts", "volumes and hidden directories", canMount()},
	} {
		attributes[feature.attribute] = feature.enforced
		if !feature.enforced {
			notEnforced = append(notEnforced, feature.words)
		}
	}
	return attributes, notEnforced
}
