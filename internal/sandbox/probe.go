package sandbox

// Probe says what this node can enforce: as attributes for constraints, and in
// words what it cannot.
func Probe() (attributes map[string]bool, notEnforced []string) {
	return map[string]bool{"user": isRoot()}, []string{"memory and CPU limits", "device isolation"}
}
