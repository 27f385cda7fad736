package framework

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

var (
	shellName     = regexp.MustCompile(`^(ba|da|a|z|k)?sh$`)
	commandOption = regexp.MustCompile(`^-[a-zA-Z]*c[a-zA-Z]*$`)
	allArguments  = regexp.MustCompile(`\$\{?[@*]`)
	// These commands only talk about a program.
	mentions = []string{"echo", "printf", "which", "type", "command", "test", "["}
	// A ditask with one of these flags has been told its place by the user.
	placeFlags = []string{"--node-ids", "--platform"}
)

// A shellLine is the text of `sh -c TEXT`. Arguments after it would go to the shell, not to ditask.
type shellLine struct {
	// index is its place in the command line.
	index int
	// ends are the offsets at which its ditask commands end, and words are their arguments.
	ends  []int
	words []string
}

// shellLineOf returns nil if the command is no such thing.
func shellLineOf(argv []string) *shellLine {
	shell := slices.IndexFunc(argv, func(arg string) bool { return shellName.MatchString(path.Base(arg)) })
	option := slices.IndexFunc(argv, commandOption.MatchString)
	if shell < 0 || option < shell || option == len(argv)-1 {
		return nil
	}
	line := &shellLine{index: option + 1}
	text := argv[line.index]
	file, err := syntax.NewParser().Parse(strings.NewReader(text), "")
	if err != nil || allArguments.MatchString(text) {
		return line
	}
	syntax.Walk(file, func(node syntax.Node) bool {
		call, ok := node.(*syntax.CallExpr)
		if !ok {
			return true
		}
		var words []string
		for _, word := range call.Args {
			words = append(words, strings.Trim(text[word.Pos().Offset():word.End().Offset()], `"'`))
		}
		if at := slices.IndexFunc(words, isDitask); at >= 0 && !slices.Contains(mentions, words[0]) && !hasPlace(words) {
			line.ends, line.words = append(line.ends, int(call.End().Offset())), append(line.words, words[at+1:]...)
		}
		return true
	})
	return line
}

func isDitask(word string) bool { return path.Base(word) == "ditask" }

func hasPlace(words []string) bool {
	return slices.ContainsFunc(placeFlags, func(flag string) bool { return indexOfFlag(words, flag) >= 0 })
}

// ditaskArguments returns what the user gives ditask, as far as the jobspec shows it.
func ditaskArguments(t Task) []string {
	if line := shellLineOf(append([]string{t.Config.Command}, t.Config.Args...)); line != nil {
		return slices.Concat(t.Config.Args, line.words)
	}
	return t.Config.Args
}

// withDitaskFlags puts the flags where ditask will get them.
func withDitaskFlags(argv, flags []string) ([]string, error) {
	line := shellLineOf(argv)
	if line == nil || len(line.ends) == 0 {
		if line != nil && line.index == len(argv)-1 {
			argv = append(argv, argv[0]) // $0, which "$@" leaves out
		}
		return append(argv, flags...), nil
	}
	var added string
	for _, flag := range flags {
		quoted, err := syntax.Quote(flag, syntax.LangPOSIX)
		if err != nil {
			return nil, fmt.Errorf("%q cannot be put into a shell's command: %w", flag, err)
		}
		added += " " + quoted
	}
	for _, end := range slices.Backward(slices.Sorted(slices.Values(line.ends))) {
		argv[line.index] = argv[line.index][:end] + added + argv[line.index][end:]
	}
	return argv, nil
}

// checkDitask looks at a process of a wrapped worker, and is done when that is ditask.
func checkDitask(argv []string) (done bool, err error) {
	if len(argv) < 2 || !strings.HasPrefix(path.Base(argv[0]), "python") || !isDitask(argv[1]) || slices.Contains(argv, "--version") {
		return false, nil
	}
	if !hasPlace(argv) {
		err = errors.New(`command: ditask did not get the driver's flags, so every node would run alone as node 0; end its line in your script with "$@"`)
	}
	return true, err
}
