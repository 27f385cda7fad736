package rendezvous_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"nomad-driver-elastic/internal/testkit/sim"
)

var update = flag.Bool("update", false, "rewrite the expected output of the scenario files")

// TestScenarios plays each file in testdata. A file is paragraphs of comments and commands, each
// followed by "----" and what happens. sim.Script lists the commands.
func TestScenarios(t *testing.T) {
	files, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(files) == 0 {
		t.Fatalf("no scenario files: %v", err)
	}
	for _, file := range files {
		t.Run(strings.TrimSuffix(filepath.Base(file), ".txt"), func(t *testing.T) {
			want, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			var script sim.Script
			var paragraphs []string
			for paragraph := range strings.SplitSeq(strings.TrimSpace(string(want)), "\n\n") {
				commands, _, _ := strings.Cut(paragraph, "\n----")
				story, err := script.Play(commands)
				if err != nil {
					t.Fatalf("%s\n----\n%s%v", commands, story, err)
				}
				paragraphs = append(paragraphs, fmt.Sprintf("%s\n----\n%s", commands, story))
			}
			got := strings.Join(paragraphs, "\n")
			if *update {
				if err := os.WriteFile(file, []byte(got), 0o644); err != nil {
					t.Fatal(err)
				}
			} else if diff := cmp.Diff(strings.Split(string(want), "\n"), strings.Split(got, "\n")); diff != "" {
				t.Errorf("the story changed; -update accepts it (-want +got):\n%s", diff)
			}
		})
	}
}
