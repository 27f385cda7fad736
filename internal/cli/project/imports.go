package project

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// maxSource is above any module that a person wrote.
const maxSource = 4 << 20

var (
	fromImport  = regexp.MustCompile(`(?m)(?:^|[;:])[ \t\x{feff}]*from[ \t]+([\pL_][\pL\pN_]*)[\pL\pN_.]*[ \t]+import\b`)
	plainImport = regexp.MustCompile(`(?m)(?:^|[;:])[ \t\x{feff}]*import[ \t]+((?:[^\n#;\\]|\\\r?\n)+)`)
	namedImport = regexp.MustCompile(`(?:import_module|__import__)\(\s*f?["']([\pL_][\pL\pN_]*)`)
	firstName   = regexp.MustCompile(`[\pL_][\pL\pN_]*`)
)

// importedNames returns the top-level names that a source imports. One too many does no harm.
func importedNames(source string) (names []string) {
	for _, match := range slices.Concat(fromImport.FindAllStringSubmatch(source, -1), namedImport.FindAllStringSubmatch(source, -1)) {
		names = append(names, match[1])
	}
	for _, match := range plainImport.FindAllStringSubmatch(source, -1) {
		for clause := range strings.SplitSeq(match[1], ",") {
			names = append(names, firstName.FindString(clause))
		}
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}

// AddImports adds the modules and packages in dir that the files so far import, and those that they do
// in turn. path is where dir goes.
func (p *Project) AddImports(dir, path string) error {
	tried := map[string]bool{}
	for i := 0; i < len(p.Files); i++ {
		// The first file is the script, whatever its name.
		file := p.Files[i]
		if i > 0 && filepath.Ext(file.Path) != ".py" || file.Link != "" || file.Size > maxSource {
			continue
		}
		source, err := os.ReadFile(file.Source)
		if err != nil {
			return err
		}
		for _, name := range importedNames(string(source)) {
			if !tried[name] {
				if tried[name], err = true, p.AddModule(dir, path, name, false); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// AddModule adds what Python would find under a name in dir, if anything. A package comes with its data
// files. One that the user has named comes even if git ignores it.
func (p *Project) AddModule(dir, path, name string, named bool) error {
	ignore, err := rulesFor(dir)
	if err != nil {
		return err
	}
	ignore = ignore.without(dir).entering(dir)
	source, inside := filepath.Join(dir, name), filepath.Join(path, name)
	isPackage := exists(filepath.Join(source, "__init__.py"))
	isDir := isPackage || !exists(source+".py")
	if !isDir {
		source, inside = source+".py", inside+".py"
	}
	if info, err := os.Stat(source); err != nil || info.IsDir() != isDir || isDir && isEnvironment(source) {
		return nil
	}
	switch {
	case !named && ignore.match(source, isDir):
		// A directory without __init__.py is more likely data that has a library's name.
		if isPackage || !isDir {
			p.noteIgnored(source, isDir)
		}
		return nil
	case !isDir:
		return p.Add(source, inside)
	}
	return p.addTree(source, inside, ignore.without(source), func(file string) bool { return isPackage || filepath.Ext(file) == ".py" })
}
