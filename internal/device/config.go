package device

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"nomad-driver-elastic/internal/host/devices"
	"nomad-driver-elastic/internal/nomadplugin/schema"
)

// Schema is the plugin's config block.
var Schema = schema.Object{
	"nvidia":             schema.Attr(schema.Bool),
	"ignore_xids":        schema.Attr(schema.List(schema.Number)),
	"xid_cooldown":       schema.Attr(schema.String),
	"cdi":                schema.Attr(schema.Bool),
	"cdi_dirs":           schema.Attr(schema.List(schema.String)),
	"fingerprint_period": schema.Attr(schema.String),
	"device": schema.BlockList(schema.Object{
		"vendor":         schema.Attr(schema.String).Required(),
		"type":           schema.Attr(schema.String).Required(),
		"model":          schema.Attr(schema.String),
		"paths":          schema.Attr(schema.List(schema.String)).Required(),
		"shared":         schema.Attr(schema.List(schema.String)),
		"mounts":         schema.Attr(schema.List(schema.String)),
		"visible_env":    schema.Attr(schema.String),
		"renumber":       schema.Attr(schema.Bool),
		"memory":         schema.Attr(schema.String),
		"driver_version": schema.Attr(schema.String),
	}),
}

// Config is the plugin's checked configuration.
type Config struct {
	NVIDIA     bool     `json:"nvidia"`
	IgnoreXids []uint64 `json:"ignore_xids"`
	CDI        bool     `json:"cdi"`
	CDIDirs    []string `json:"cdi_dirs"`
	Blocks     []Block  `json:"device"`

	XidCooldown time.Duration `json:"-"`
	Period      time.Duration `json:"-"`
}

// Block describes an accelerator by its device nodes.
type Block struct {
	Vendor        string   `json:"vendor"`
	Type          string   `json:"type"`
	Model         string   `json:"model"`
	Paths         []string `json:"paths"`
	Shared        []string `json:"shared"`
	Mounts        []string `json:"mounts"`
	VisibleEnv    string   `json:"visible_env"`
	Renumber      bool     `json:"renumber"`
	Memory        string   `json:"memory"`
	DriverVersion string   `json:"driver_version"`

	name      string
	memoryMiB int64
}

// ParseConfig checks the config block that Nomad sent, and fills in its defaults.
func ParseConfig(packed []byte) (Config, error) {
	typed := struct {
		Config
		Cooldown string `json:"xid_cooldown"`
		Every    string `json:"fingerprint_period"`
	}{Config{NVIDIA: true, CDI: true, CDIDirs: slices.Clone(devices.DefaultCDIDirs)}, "10m", "5s"}
	if err := Schema.Decode(packed, &typed); err != nil {
		return Config{}, err
	}
	config := typed.Config
	var errCooldown, errPeriod error
	config.XidCooldown, errCooldown = parseDuration("xid_cooldown", typed.Cooldown)
	config.Period, errPeriod = parseDuration("fingerprint_period", typed.Every)
	errs := []error{errCooldown, errPeriod, checkAbsolute("cdi_dirs", config.CDIDirs)}
	for i := range config.Blocks {
		block := &config.Blocks[i]
		if block.Model == "" {
			block.Model = "generic"
		}
		block.name = fmt.Sprintf("device block %d (%s)", i+1, block.group())
		if err := block.check(); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", block.name, err))
		}
	}
	return config, errors.Join(errs...)
}

func (b Block) group() Group { return Group{b.Vendor, b.Type, b.Model} }

var (
	vendorName = regexp.MustCompile(`^[\w.-]+$`)
	// A type becomes part of variables' names, such as FLAGS_selected_npus.
	variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)
	memorySize   = regexp.MustCompile(`^(\d{1,9}) ?(MiB|GiB)$`)
)

func (b *Block) check() error {
	switch {
	case !vendorName.MatchString(b.Vendor):
		return fmt.Errorf("vendor = %q: want letters, digits, dots, dashes and underscores", b.Vendor)
	case !variableName.MatchString(b.Type):
		return fmt.Errorf("type = %q: want a letter, then letters, digits and underscores", b.Type)
	case strings.Contains(b.Model, "/"):
		return fmt.Errorf("model = %q: must not hold a slash", b.Model)
	case b.VisibleEnv != "" && !variableName.MatchString(b.VisibleEnv):
		return fmt.Errorf("visible_env = %q: not the name of a variable", b.VisibleEnv)
	case len(b.Paths) == 0:
		return errors.New("paths = []: want at least one pattern")
	}
	if b.Memory != "" {
		size := memorySize.FindStringSubmatch(strings.TrimSpace(b.Memory))
		if size == nil {
			return fmt.Errorf(`memory = %q: want a size such as "64 GiB" or "512 MiB"`, b.Memory)
		}
		b.memoryMiB, _ = strconv.ParseInt(size[1], 10, 64) // Nine digits always fit.
		if size[2] == "GiB" {
			b.memoryMiB <<= 10
		}
	}
	return errors.Join(checkPatterns("paths", b.Paths), checkPatterns("shared", b.Shared), checkAbsolute("mounts", b.Mounts))
}

func checkPatterns(field string, patterns []string) error {
	for _, pattern := range patterns {
		// Glob matches one folder at a time, so each part must be a pattern by itself.
		if slices.ContainsFunc(strings.Split(pattern, "/"), func(part string) bool {
			_, err := path.Match(part, "")
			return err != nil
		}) {
			return fmt.Errorf("%s holds %q: not a valid pattern", field, pattern)
		}
	}
	return checkAbsolute(field, patterns)
}

func checkAbsolute(field string, paths []string) error {
	for _, p := range paths {
		if !path.IsAbs(p) {
			return fmt.Errorf("%s holds %q: want an absolute path", field, p)
		}
	}
	return nil
}

func parseDuration(field, text string) (time.Duration, error) {
	duration, err := time.ParseDuration(strings.TrimSpace(text))
	if err != nil || duration < 100*time.Millisecond {
		return 0, fmt.Errorf(`%s = %q: want a duration of at least 100ms, such as "5s"`, field, text)
	}
	return duration, nil
}
