package driver

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"

	"nomad-driver-elastic/internal/cluster/client"
	"nomad-driver-elastic/internal/cluster/janitor"
	"nomad-driver-elastic/internal/cluster/queue"
	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/host/cache"
	"nomad-driver-elastic/internal/host/devices"
	"nomad-driver-elastic/internal/host/users"
	"nomad-driver-elastic/internal/nomadplugin"
)

// pluginConfig is the plugin's block as typed.
type pluginConfig struct {
	Consul struct {
		client.Settings
		Enabled bool `json:"enabled"`
	} `json:"consul"`
	Nomad struct {
		client.Settings
		// IdentityOnly says that the node has no token, as each task brings its own.
		IdentityOnly bool `json:"identity_only"`
	} `json:"nomad"`
	users.Policy
	Metrics struct {
		Address string `json:"address"`
	} `json:"metrics"`
	Gang  queue.Block `json:"gang"`
	Cache struct {
		Dir     string `json:"dir"`
		MaxSize string `json:"max_size"`
		// maxBytes is MaxSize, checked.
		maxBytes int64
	} `json:"cache"`
	CDIDirs   []string `json:"cdi_dirs"`
	UV        string   `json:"uv"`
	KeepEnded string   `json:"keep_ended"`
	Prefix    string   `json:"prefix"`
	StateDir  string   `json:"state_dir"`
}

// quotaFile and claimsDir belong to the node. The other entries of state_dir are named after members.
func (c pluginConfig) quotaFile() string { return filepath.Join(c.StateDir, ".connections") }
func (c pluginConfig) claimsDir() string { return filepath.Join(c.StateDir, ".users") }

// settings is a checked pluginConfig.
type settings struct {
	pluginConfig
	coreMHz   float64
	keepEnded time.Duration
	gang      queue.Settings
	clients   *client.Source
}

var prefixPattern = regexp.MustCompile(`^[\w-][\w.-]*(/[\w-][\w.-]*)*$`)

func (d *driver) configure(given nomadplugin.Config) error {
	config := pluginConfig{Prefix: store.DefaultPrefix, Policy: users.Policy{DefaultUser: "nobody"}, StateDir: defaultStateDir()}
	config.Consul.Enabled, config.CDIDirs = true, slices.Clone(devices.DefaultCDIDirs)
	config.Cache.Dir, config.Cache.MaxSize = defaultCacheDir(), "100 GiB"
	if err := pluginSchema.Decode(given.Block, &config); err != nil {
		return err
	}
	typed := config.Prefix
	config.Prefix = strings.Trim(typed, "/ ")
	if !prefixPattern.MatchString(config.Prefix) {
		return fmt.Errorf(`prefix = %q: want a Consul path of letters, digits, "_", "-" and "."`, typed)
	}
	if !filepath.IsAbs(config.StateDir) {
		return fmt.Errorf("state_dir = %q: want an absolute path", config.StateDir)
	}
	if err := errors.Join(config.checkCache(), client.CheckAddresses(config.Consul.Settings, config.Nomad.Settings), config.Check()); err != nil {
		return err
	}
	gangSettings, err := config.Gang.Settings()
	if err != nil {
		return err
	}
	keepEnded, err := janitor.ParseKeep(config.KeepEnded)
	if err != nil {
		return err
	}
	if address := config.Metrics.Address; address != "" {
		if _, _, err := net.SplitHostPort(address); err != nil {
			return fmt.Errorf("metrics.address = %q: want HOST:PORT", address)
		}
	}
	d.settings.Store(&settings{
		pluginConfig: config, keepEnded: keepEnded, gang: gangSettings, coreMHz: given.CoreMHz,
		clients: client.NewSource(config.Consul.Settings, config.Nomad.Settings, config.quotaFile()),
	})
	return nil
}

func (d *driver) currentSettings() (*settings, error) {
	if d.settings.Load() == nil {
		// Nomad sends no config to a plugin that has no block.
		if err := d.configure(nomadplugin.Config{}); err != nil {
			return nil, err
		}
	}
	return d.settings.Load(), nil
}

func (c *pluginConfig) checkCache() error {
	if !filepath.IsAbs(c.Cache.Dir) {
		return fmt.Errorf("cache.dir = %q: want an absolute path", c.Cache.Dir)
	}
	size, err := humanize.ParseBytes(strings.TrimSpace(c.Cache.MaxSize))
	if err != nil || size < 1<<20 || size > 1<<60 {
		return fmt.Errorf(`cache.max_size = %q: want a size of at least 1 MiB, such as "100 GiB"`, c.Cache.MaxSize)
	}
	c.Cache.maxBytes = int64(size)
	return nil
}

func (c pluginConfig) cache() cache.Cache {
	return cache.Cache{Dir: c.Cache.Dir, MaxBytes: c.Cache.maxBytes}
}

func defaultCacheDir() string {
	if dir, err := os.UserCacheDir(); err == nil && os.Geteuid() != 0 {
		return filepath.Join(dir, "nomad-driver-elastic", "tasks")
	}
	return "/var/cache/nomad-driver-elastic"
}

func defaultStateDir() string {
	if os.Geteuid() == 0 {
		return "/run/nomad-driver-elastic"
	}
	return filepath.Join(os.TempDir(), fmt.Sprintf("nomad-driver-elastic-%d", os.Geteuid()))
}

// prepareStateDir makes the directory, and refuses one that another user could have planted.
func (s *settings) prepareStateDir() error {
	if err := makePrivateDir(s.StateDir); err != nil {
		return fmt.Errorf("state_dir = %q: %w", s.StateDir, err)
	}
	return nil
}

func makePrivateDir(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	info, err := os.Lstat(dir)
	if err != nil {
		return err
	}
	if !info.IsDir() || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() || info.Mode()&0o022 != 0 {
		return errors.New("want a directory that belongs to Nomad's user, and that nobody else can write to")
	}
	return nil
}
