package preload

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
)

var pythonName = regexp.MustCompile(`^(python|pypy)[\d.]*t?$`)

// interpreterOf returns the words that start the command's Python, with its options and without a
// script. It reads files, so it must run as the task's user.
func interpreterOf(argv []string, dir, searchPath string) ([]string, error) {
	if pythonName.MatchString(filepath.Base(argv[0])) {
		return append([]string{argv[0]}, pythonOptions(argv[1:])...), nil
	}
	words := shebang(argv[0], dir, searchPath)
	if slices.ContainsFunc(words, func(word string) bool { return pythonName.MatchString(filepath.Base(word)) }) {
		return words, nil
	}
	return nil, fmt.Errorf("command %q is neither Python nor a script that begins with a #! line for Python", argv[0])
}

// pythonOptions returns the options that come before the script, -m or -c.
func pythonOptions(args []string) []string {
	var options []string
	for i := 0; i < len(args) && strings.HasPrefix(args[i], "-") && args[i] != "-" && args[i] != "--"; i++ {
		option := args[i]
		valueFollows := option == "--check-hash-based-pycs"
		if at := strings.IndexAny(option, "cmWX"); at > 0 && !strings.HasPrefix(option, "--") {
			if option[at] == 'c' || option[at] == 'm' {
				if at > 1 {
					options = append(options, option[:at])
				}
				break
			}
			valueFollows = at == len(option)-1
		}
		options = append(options, option)
		if valueFollows && i+1 < len(args) {
			i++
			options = append(options, args[i])
		}
	}
	return options
}

// shebang returns the words of a program's #! line.
func shebang(program, dir, searchPath string) []string {
	entries := filepath.SplitList(searchPath)
	if strings.Contains(program, "/") {
		entries = []string{""}
	}
	for _, entry := range entries {
		path := filepath.Join(entry, program)
		if !filepath.IsAbs(path) {
			path = filepath.Join(dir, path)
		}
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Mode()&0o111 == 0 {
			continue
		}
		file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
		if err != nil {
			return nil
		}
		head, _ := io.ReadAll(io.LimitReader(file, 256))
		_ = file.Close()
		line, _, _ := strings.Cut(string(head), "\n")
		if line, ok := strings.CutPrefix(line, "#!"); ok {
			return strings.Fields(line)
		}
		return nil
	}
	return nil
}
