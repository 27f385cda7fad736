//go:build !race

package e2e

func pluginsUnderTest() (string, error) { return shipped.Plugins, nil }

func collectRaces() error { return nil }
