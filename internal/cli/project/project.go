// Package project picks the files that `elastic run` sends to the clients, and packs them.
package project

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"nomad-driver-elastic/internal/core/jobspec"
)

// maxFiles keeps the walk of a data set short.
const maxFiles = 100_000

// File is a regular file, or a symbolic link to something else.
type File struct {
	// Path is relative to the workers' directory. Source is where the file is here.
	Path, Source string
	Size         int64
	Executable   bool
	// Link is the target of a link.
	Link string
}

// Project is the files so far, in the order in which they were added.
type Project struct {
	Files []File
	Size  int64
	// Ignored holds what a .gitignore has kept out.
	Ignored []string

	byPath map[string]int
}

// Destination keeps a path below the working directory as it is, so that imports work alike.
func Destination(path string) string {
	if filepath.IsLocal(path) {
		return filepath.Clean(path)
	}
	return filepath.Base(path)
}

// Has reports whether there is a file at a path.
func (p *Project) Has(path string) (File, bool) {
	if at, found := p.byPath[path]; found {
		return p.Files[at], true
	}
	return File{}, false
}

// Add takes a file that the user has named, or that a link leads to, whatever a .gitignore says.
func (p *Project) Add(source, path string) error {
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return fmt.Errorf("%q is not a regular file", source)
	}
	return p.add(File{Path: path, Source: source, Size: info.Size(), Executable: info.Mode()&0o100 != 0})
}

func (p *Project) add(file File) error {
	if !filepath.IsLocal(file.Path) {
		return fmt.Errorf("%q would lie outside the workers' directory", file.Source)
	}
	if other, found := p.Has(file.Path); found {
		if !sameContent(other, file) {
			return fmt.Errorf("two different files would be shipped as %q", file.Path)
		}
		return nil
	}
	if p.byPath == nil {
		p.byPath = map[string]int{}
	}
	p.byPath[file.Path] = len(p.Files)
	p.Files, p.Size = append(p.Files, file), p.Size+file.Size
	if p.Size > jobspec.MaxProjectBytes || len(p.Files) > maxFiles {
		return fmt.Errorf("a project may have %s in %s files, and this has more. %s Put data on shared storage, and name it in .gitignore",
			humanize.IBytes(jobspec.MaxProjectBytes), humanize.Comma(maxFiles), p.Largest())
	}
	return nil
}

func sameContent(a, b File) bool {
	if a.Source == b.Source || a.Link != "" || a.Size != b.Size {
		return a.Size == b.Size && a.Link == b.Link
	}
	first, firstErr := os.ReadFile(a.Source)
	second, secondErr := os.ReadFile(b.Source)
	return firstErr == nil && secondErr == nil && slices.Equal(first, second)
}

// AddNamed takes a file or a directory that the user has named.
func (p *Project) AddNamed(source string) error {
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	if !info.IsDir() {
		return p.Add(source, Destination(source))
	}
	ignore, err := rulesFor(source)
	if err != nil {
		return err
	}
	path := Destination(source)
	if absolute, err := filepath.Abs(source); err == nil && !filepath.IsLocal(source) {
		// The present directory is "." under any name.
		if here, _ := os.Getwd(); absolute == here {
			path = "."
		} else {
			path = filepath.Base(absolute)
		}
	}
	return p.addTree(source, path, ignore.without(source), func(string) bool { return true })
}

// addTree leaves out hidden files, caches, virtual environments and what git ignores.
func (p *Project) addTree(dir, path string, ignore rules, wanted func(name string) bool) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	ignore = ignore.entering(dir)
	for _, entry := range entries {
		name := entry.Name()
		source, inside := filepath.Join(dir, name), filepath.Join(path, name)
		switch {
		case strings.HasPrefix(name, "."), name == "__pycache__", entry.IsDir() && isEnvironment(source):
		case !entry.IsDir() && !wanted(name):
		case ignore.match(source, entry.IsDir()):
			p.noteIgnored(source, entry.IsDir())
		case entry.IsDir():
			err = p.addTree(source, inside, ignore, wanted)
		default:
			err = p.addEntry(entry, source, inside)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// addEntry keeps a link to a directory as a link, since that is how data on shared storage gets into a project.
func (p *Project) addEntry(entry fs.DirEntry, source, path string) error {
	if info, err := os.Stat(source); err == nil && info.Mode().IsRegular() {
		return p.Add(source, path)
	}
	if entry.Type() != fs.ModeSymlink {
		return nil // a socket or a pipe
	}
	target, err := os.Readlink(source)
	if err != nil {
		return err
	}
	return p.add(File{Path: path, Source: source, Link: target})
}

func (p *Project) noteIgnored(source string, isDir bool) {
	if isDir {
		source += "/"
	}
	if len(p.Ignored) < maxFiles && !slices.Contains(p.Ignored[max(len(p.Ignored)-100, 0):], source) {
		p.Ignored = append(p.Ignored, source)
	}
}

func isEnvironment(dir string) bool {
	return exists(filepath.Join(dir, "pyvenv.cfg")) || exists(filepath.Join(dir, "conda-meta"))
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// Largest is a sentence that names the files that take the most room.
func (p *Project) Largest() string {
	const shown = 5
	files := slices.SortedStableFunc(slices.Values(p.Files), func(a, b File) int { return cmp.Compare(b.Size, a.Size) })
	var names []string
	for _, file := range files[:min(len(files), shown)] {
		names = append(names, fmt.Sprintf("%s (%s)", file.Source, humanize.IBytes(uint64(file.Size))))
	}
	return "The largest are " + strings.Join(names, ", ") + "."
}

// Outline names paths by their first part, with the number of files in each directory.
func Outline(paths []string) string {
	const shown = 12
	var tops []string
	counts := map[string]int{}
	for _, path := range paths {
		top, rest, isDir := strings.Cut(path, "/")
		if isDir {
			top += "/"
		}
		if _, seen := counts[top]; !seen {
			tops, counts[top] = append(tops, top), 0
		}
		if rest != "" {
			counts[top]++
		}
	}
	names := slices.Clone(tops[:min(len(tops), shown)])
	for i, top := range names {
		if counts[top] > 1 {
			names[i] = fmt.Sprintf("%s (%d files)", top, counts[top])
		} else if at := slices.IndexFunc(paths, func(path string) bool { return strings.HasPrefix(path, top) }); counts[top] == 1 {
			names[i] = paths[at]
		}
	}
	if len(tops) > shown {
		names = append(names, fmt.Sprintf("and %d more", len(tops)-shown))
	}
	return strings.Join(names, ", ")
}
