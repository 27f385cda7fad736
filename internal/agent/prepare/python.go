package prepare

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"regexp"
)

// describePython prints a basePython.
const describePython = `
import importlib.metadata, json, platform, re, site, sys
frameworks = re.compile(r"torch(vision|audio)?|triton|paddlepaddle(-gpu)?|jax(lib)?|tensorflow(-cpu)?")
names = {(d.metadata["Name"] or "").lower().replace("_", "-") for d in importlib.metadata.distributions()}
print(json.dumps({
    "Path": sys.executable, "Version": "%d.%d" % sys.version_info[:2], "Machine": platform.machine(),
    "SitePackages": site.getsitepackages(), "Frameworks": sorted(filter(frameworks.fullmatch, names)),
    "VenvSitePackages": "lib/python%d.%d/site-packages" % sys.version_info[:2],
}))`

var pythonName = regexp.MustCompile(`^python[\d.]*$`)

// basePython is the interpreter that an environment is built on.
type basePython struct {
	Path, Version, Machine string
	// SitePackages and Frameworks are what it has itself.
	SitePackages, Frameworks []string
	// VenvSitePackages is where an environment on it keeps packages.
	VenvSitePackages string
}

func isPython(command string) bool { return pythonName.MatchString(filepath.Base(command)) }

// findPython takes the task's command if that is one. Many machines have "python" only inside an environment.
func (p *Preparation) findPython(ctx context.Context) (python basePython, err error) {
	command := p.task.Config.Command
	if !isPython(command) || command == "python" && !p.canRun(command) {
		command = "python3"
	}
	described, err := p.runAsUser(ctx, p.spec.WorkDir, p.task.Env, func(string) {}, command, "-I", "-c", describePython)
	if err == nil {
		err = json.Unmarshal([]byte(described), &python)
	}
	if err != nil {
		return python, fmt.Errorf("it needs Python 3.8 or later: %w", err)
	}
	return python, nil
}

// sitePackagesHook is a .pth file that adds the interpreter's own packages. Unlike
// --system-site-packages, it also works where the interpreter is itself in an environment.
func (b basePython) sitePackagesHook() string {
	dirs, _ := json.Marshal(b.SitePackages) // strings always encode
	return fmt.Sprintf("import site; list(map(site.addsitedir, %s))\n", dirs)
}
