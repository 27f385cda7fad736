package toolchain

import (
	"context"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/hashicorp/go-version"
	"github.com/hashicorp/hc-install/product"
	"github.com/hashicorp/hc-install/releases"
)

// A source puts a program into prefix/bin.
type source struct {
	name    string
	install func(ctx context.Context, p Program, prefix string, progress io.Writer) error
}

// releasesURL is empty for HashiCorp's own site. Tests point it at a server of theirs.
var releasesURL string

// sources lists where to try, in order.
func sources() []source {
	var found []source
	for _, name := range []string{"micromamba", "conda"} {
		if path, err := exec.LookPath(name); err == nil {
			found = append(found, condaForge(path))
		}
	}
	return append(found, source{"HashiCorp's releases", installRelease})
}

func condaForge(conda string) source {
	return source{"conda-forge with " + filepath.Base(conda), func(ctx context.Context, p Program, prefix string, progress io.Writer) error {
		cmd := exec.CommandContext(ctx, conda, "create", "--yes", "--prefix", prefix,
			"--override-channels", "--channel", "conda-forge", p.Name+"="+p.Version)
		cmd.Stdout, cmd.Stderr = progress, progress
		return cmd.Run()
	}}
}

// installRelease relies on hc-install to check the archive against HashiCorp's signed checksums.
func installRelease(ctx context.Context, p Program, prefix string, progress io.Writer) error {
	pinned, err := version.NewVersion(p.Version)
	if err != nil {
		return err
	}
	dir := filepath.Join(prefix, "bin")
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	release := releases.ExactVersion{
		Product:    product.Product{Name: p.Name, BinaryName: func() string { return p.Name }},
		Version:    pinned,
		InstallDir: dir,
		Timeout:    20 * time.Minute,
		ApiBaseURL: releasesURL,
	}
	release.SetLogger(log.New(progress, "  ", 0))
	_, err = release.Install(ctx)
	return err
}
