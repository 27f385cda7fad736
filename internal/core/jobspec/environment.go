package jobspec

import (
	_ "crypto/sha256" // for checking a digest
	"path"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
)

const (
	// MaxProjectBytes bounds the files of a project, before compression.
	MaxProjectBytes = 4 << 30
	// RegistryScheme begins a project that is in a registry.
	RegistryScheme = "oci://"
)

// NeedsPreparing reports whether anything has to be fetched before the workers can start.
func (c Config) NeedsPreparing() bool {
	return c.Image != "" || c.Project != "" || c.Requirements != ""
}

// ProjectReference reports false for a project that is a file of the task's.
func ProjectReference(project string) (reference string, inRegistry bool) {
	return strings.CutPrefix(project, RegistryScheme)
}

// normalImage drops what Slurm and Apptainer put before a name.
func normalImage(typed string) string {
	return strings.TrimPrefix(strings.TrimSpace(typed), "docker://")
}

func (c *checker) environment(config Config) {
	if _, err := name.ParseReference(config.Image); config.Image != "" && (err != nil || strings.Contains(config.Image, "://")) {
		c.fail("image", config.Image, "want [REGISTRY/]NAME[:TAG] or NAME@sha256:DIGEST, with the name in lower case")
	}
	if reference, inRegistry := ProjectReference(config.Project); inRegistry {
		if _, err := name.NewDigest(reference); err != nil {
			c.fail("project", config.Project, "want "+RegistryScheme+"REGISTRY/NAME@sha256:DIGEST")
		}
	}
	if base := path.Base(config.Requirements); base == "uv.lock" || base == "poetry.lock" ||
		strings.HasSuffix(base, ".yml") || strings.HasSuffix(base, ".yaml") {
		c.fail("requirements", config.Requirements, "want a requirements.txt, or a pyproject.toml that has its uv.lock beside it")
	}
}
