package project

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// rule is a line of a .gitignore. It speaks of a path alone, as a walk does not enter an ignored directory.
type rule struct {
	// dir is absolute, and ends with a slash.
	dir, glob        string
	dirsOnly, exempt bool
}

// rules are those that hold in one directory, outermost first.
type rules []rule

var plainBraces = strings.NewReplacer("{", `\{`, "}", `\}`)

func parseRule(line, dir string) rule {
	r := rule{dir: strings.TrimSuffix(absolute(dir), "/") + "/"}
	if !strings.HasSuffix(line, `\ `) {
		line = strings.TrimRight(line, " ")
	}
	line, r.exempt = strings.CutPrefix(line, "!")
	line, r.dirsOnly = strings.CutSuffix(line, "/")
	if !strings.Contains(line, "/") {
		line = "**/" + line
	} else if strings.HasSuffix(line, "/**") {
		line += "/*" // not the directory itself
	}
	r.glob = plainBraces.Replace(strings.TrimPrefix(line, "/"))
	return r
}

func absolute(path string) string {
	path, _ = filepath.Abs(path) // rulesFor has checked the working directory
	return path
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
			r = append(r, parseRule(line, dir))
		}
	}
	return r
}

func (r rules) match(path string, isDir bool) bool {
	path = absolute(path)
	for _, rule := range slices.Backward(r) {
		inside, below := strings.CutPrefix(path, rule.dir)
		// git too passes over a broken pattern.
		if matches, _ := doublestar.Match(rule.glob, inside); matches && below && (isDir || !rule.dirsOnly) {
			return !rule.exempt
		}
	}
	return false
}

// without drops the rules that would keep out all of a directory which the user has named.
func (r rules) without(dir string) rules {
	if !r.match(dir, true) {
		return r
	}
	return slices.DeleteFunc(slices.Clone(r), func(one rule) bool { return rules{one}.match(dir, true) })
}
