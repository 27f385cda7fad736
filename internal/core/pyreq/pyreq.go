// Package pyreq reads the little of a requirements file that is not left to uv.
package pyreq

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// lockName is the file that must lie beside a pyproject.toml.
const lockName = "uv.lock"

// maxFiles bounds a chain of includes.
const maxFiles = 64

var include = regexp.MustCompile(`(?m)^[ \t]*(?:-[rc][ \t]*|--(?:requirement|constraint)[ \t=]+)([^\s#]+)`)

// IsProject reports whether a file is a pyproject.toml, and not a requirements.txt.
func IsProject(file string) bool { return path.Base(file) == "pyproject.toml" }

// File is one that an environment is made from.
type File struct {
	Path string
	Text string
}

// Files returns a requirements file and all that it includes, or a pyproject.toml and its lock.
func Files(first string, read func(path string) ([]byte, error)) (files []File, err error) {
	paths := []string{path.Clean(first)}
	if IsProject(first) {
		paths = append(paths, path.Join(path.Dir(first), lockName))
	}
	for i := 0; i < min(len(paths), maxFiles); i++ {
		text, err := read(paths[i])
		if IsProject(first) && i == 1 && errors.Is(err, fs.ErrNotExist) {
			return files, fmt.Errorf("it needs its %s beside it; `uv lock` writes one", lockName)
		} else if err != nil {
			return files, err
		}
		// PowerShell writes the output of `pip freeze` as UTF-16, which uv reads too.
		if text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text); err != nil {
			return files, err
		}
		files = append(files, File{paths[i], string(text)})
		for _, match := range include.FindAllStringSubmatch(string(text), -1) {
			next := match[1]
			if !path.IsAbs(next) {
				next = path.Join(path.Dir(paths[i]), next)
			}
			if !IsProject(first) && !strings.Contains(match[1], "://") && !slices.Contains(paths, next) {
				paths = append(paths, next)
			}
		}
	}
	return files, nil
}

var (
	// A line may be shared through Consul unless its URL has a login.
	shareable = regexp.MustCompile(`^[\w.-]+(==\S+| @ (git\+)?https?://[^/@\s]+/\S+)$`)
	local     = regexp.MustCompile(`^(-e |\.|/|file:)| @ file:`)
)

// Lock returns the versions in the output of `uv pip compile`, and whether it also names a local path.
func Lock(compiled string) (versions string, hasLocal bool) {
	for line := range strings.Lines(compiled) {
		if line = strings.TrimSpace(line); shareable.MatchString(line) {
			versions += line + "\n"
		}
		hasLocal = hasLocal || local.MatchString(line) || !strings.ContainsAny(line, "=@") && line != ""
	}
	return versions, hasLocal
}

// NamesVersion reports whether one of the files asks for some versions of a package, and not for any.
func NamesVersion(files []File, name string) bool {
	pattern := regexp.MustCompile(`(?im)^[ \t]*` + strings.ReplaceAll(regexp.QuoteMeta(name), "-", `[-_.]`) + `[ \t]*(\[[^]]*])?[ \t]*[=<>~!@]`)
	return slices.ContainsFunc(files, func(file File) bool { return pattern.MatchString(file.Text) })
}
