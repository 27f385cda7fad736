package toolchain

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// The plugins' file names, which are also their labels in Nomad's config.
const (
	DriverPlugin = "nomad-driver-elastic"
	DevicePlugin = "nomad-device-elastic"
)

// packagedPlugins is where the packages and make install put the plugins.
const packagedPlugins = "/opt/nomad/data/plugins"

// Checkout returns the root of the clone that holds the working directory, or "" outside one.
func Checkout() string {
	dir, err := os.Getwd()
	if err != nil {
		return ""
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if mod, err := os.ReadFile(filepath.Join(dir, "go.mod")); err == nil && strings.HasPrefix(string(mod), "module "+DriverPlugin+"\n") {
			return dir
		}
	}
	return ""
}

// CacheDir returns where programs are installed: .tools in a clone, else the user's cache directory.
func CacheDir() (string, error) {
	if root := Checkout(); root != "" {
		return filepath.Join(root, ".tools"), nil
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("no place to install Nomad and Consul: %w", err)
	}
	return filepath.Join(cache, DriverPlugin), nil
}

// PluginDir finds the driver: beside this program, in the clone's bin, or where the packages install it.
func PluginDir() (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	beside := filepath.Dir(self)
	dirs := []string{filepath.Join(beside, "plugins"), beside}
	if root := Checkout(); root != "" {
		dirs = append(dirs, filepath.Join(root, "bin", "plugins"))
	}
	dirs = append(dirs, packagedPlugins)
	for _, dir := range dirs {
		if exists(filepath.Join(dir, DriverPlugin)) {
			return dir, nil
		}
	}
	return "", fmt.Errorf("%s is in none of %s. Run make build in a clone, or install the package", DriverPlugin, strings.Join(dirs, ", "))
}
