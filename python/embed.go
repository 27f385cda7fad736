// Package python holds the code that runs inside workers, for the agent to write out.
package python

import "embed"

// Files is a directory to put on PYTHONPATH. It must work on every Python from 3.8.
//
//go:embed sitecustomize.py nomad_elastic/*.py nomad_elastic/preload/*.py
var Files embed.FS
