// Command bench measures the driver beside torchrun, torchft and Paddle's launcher, and prints Markdown tables.
// docs/performance.md describes the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"nomad-driver-elastic/internal/dev/devcluster"
	"nomad-driver-elastic/internal/dev/toolchain"
)

// bench is what all the trials share.
type bench struct {
	repo, dir string
	etcd      string
	cluster   *devcluster.Cluster
	results   results
	trials    int
}

func main() {
	devcluster.Init()
	rounds := flag.Int("rounds", 3, "how often to run each case; "+strings.Join(rareCases, ", ")+" run in every third round")
	cases := flag.String("cases", "", "a regular expression that picks cases by name")
	etcd := flag.String("etcd", "etcd", "the etcd server, for Paddle's launcher")
	keep := flag.Bool("keep", false, "keep the logs of the launchers")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *rounds, *cases, *etcd, *keep)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, rounds int, pattern, etcd string, keep bool) (err error) {
	cases, err := pickCases(pattern)
	if err != nil {
		return err
	}
	if rounds < 1 {
		return fmt.Errorf("-rounds %d: want at least 1", rounds)
	}
	tools, err := toolchain.Find(ctx, os.Stderr)
	if err != nil {
		return err
	}
	b := &bench{repo: toolchain.Checkout(), etcd: etcd, results: results{}}
	if b.dir, err = devcluster.TempDir(); err != nil {
		return err
	}
	defer func() {
		if keep {
			progress("the logs are in %s", b.dir)
		} else {
			err = errors.Join(err, devcluster.RemoveAll(b.dir))
		}
	}()
	if b.cluster, err = devcluster.Start(ctx, devcluster.Options{Tools: tools}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.cluster.Close()) }()

	began := time.Now()
	var failures error
	for round := range rounds {
		for _, c := range cases {
			if slices.Contains(rareCases, c.name) && round%3 != 0 {
				continue
			}
			progress("round %d of %d: %s", round+1, rounds, c.name)
			if err := c.run(ctx, b); ctx.Err() != nil {
				return ctx.Err()
			} else if err != nil {
				progress("  %v", err)
				if !c.peer {
					failures = errors.Join(failures, fmt.Errorf("%s: %w", c.name, err))
				}
			}
		}
	}
	b.results.print(os.Stdout, cases, time.Since(began))
	return failures
}

func pickCases(pattern string) ([]benchCase, error) {
	wanted, err := regexp.Compile(pattern)
	if err != nil {
		return nil, fmt.Errorf("-cases %q: %w", pattern, err)
	}
	var picked []benchCase
	var names []string
	for _, c := range allCases() {
		if names = append(names, c.name); wanted.MatchString(c.name) {
			picked = append(picked, c)
		}
	}
	if len(picked) == 0 {
		return nil, fmt.Errorf("-cases %q matches none of %q", pattern, names)
	}
	return picked, nil
}

func (b *bench) python(framework string) string {
	return filepath.Join(b.repo, ".tools", "python", framework, "bin", "python")
}

func (b *bench) script(name string) string {
	return filepath.Join(b.repo, "bench", "scripts", name+".py")
}

func progress(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

// until polls, at a rate that takes no time worth speaking of from what is being measured.
func until(ctx context.Context, timeout time.Duration, what string, done func() bool) error {
	for deadline := time.Now().Add(timeout); !done(); {
		if time.Now().After(deadline) {
			return fmt.Errorf("no %s within %s", what, timeout)
		}
		if err := pause(ctx, 250*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}

func pause(ctx context.Context, period time.Duration) error {
	select {
	case <-time.After(period):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
