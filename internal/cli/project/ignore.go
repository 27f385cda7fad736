package project

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-git/go-git/v5/plumbing/format/gitignore"
)

// rules are the patterns that hold in one directory, outermost first. They match absolute paths.
type rules []gitignore.Pattern

func parts(path string) []string {
	absolute, _ := filepath.Abs(path) // rulesFor has checked the working directory
	return strings.FieldsFunc(absolute, func(r rune) bool { return r == filepath.Separator })
}

// rulesFor returns those that a directory inherits: from the top of its repository or, outside one, from the
// working directory.
func rulesFor(dir string) (inherited rules, err error) {
	if dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	here, _ := os.Getwd()
	above, top := []string{dir}, 0
	for last := dir; !exists(filepath.Join(last, ".git")) && last != filepath.Dir(last); {
		last = filepath.Dir(last)
		above = append(above, last)
	}
	if root := above[len(above)-1]; exists(filepath.Join(root, ".git")) {
		top = len(above) - 1
		if config, err := os.UserConfigDir(); err == nil {
			inherited = inherited.with(filepath.Join(config, "git", "ignore"), root)
		}
		inherited = inherited.with(filepath.Join(root, ".git", "info", "exclude"), root)
	} else {
		top = max(slices.Index(above, here), 0)
	}
	for ; top > 0; top-- {
		inherited = inherited.entering(above[top])
	}
	return inherited, nil
}

func (r rules) entering(dir string) rules { return r.with(filepath.Join(dir, ".gitignore"), dir) }

func (r rules) with(file, dir string) rules {
	text, _ := os.ReadFile(file) // most directories have none
	r = slices.Clip(r)
	for line := range strings.Lines(strings.TrimPrefix(string(text), "\ufeff")) {
		if line = strings.TrimRight(line, "\r\n"); strings.TrimSpace(line) != "" && !strings.HasPrefix(line, "#") {
			r = append(r, gitignore.ParsePattern(line, parts(dir)))
		}
	}
	return r
}

func (r rules) match(path string, isDir bool) bool {
	return gitignore.NewMatcher(r).Match(parts(path), isDir)
}

// without drops the patterns that would keep out a directory which the user has named.
func (r rules) without(dir string) rules {
	if !r.match(dir, true) {
		return r
	}
	return slices.DeleteFunc(slices.Clone(r), func(p gitignore.Pattern) bool { return p.Match(parts(dir), true) == gitignore.Exclude })
}
