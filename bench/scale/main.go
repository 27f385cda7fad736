// Command scale measures how a re-formation grows with the number of members. It runs real members
// against real Consul in one process, with workers that do nothing.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime/pprof"
	"strconv"
	"strings"
	"syscall"
	"time"

	"nomad-driver-elastic/internal/dev/devcluster"
)

var (
	sizes   = flag.String("members", "10,100,1000", "the sizes of job to measure")
	rounds  = flag.Int("rounds", 5, "how often to measure each event")
	lease   = flag.Duration("lease", time.Minute, "the members' lease")
	steady  = flag.Duration("steady", 30*time.Second, "how long to watch an undisturbed job")
	profile = flag.String("cpuprofile", "", "write the members' CPU profile to this file")
)

func main() {
	devcluster.Init()
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := measureAll(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "scale:", err)
		os.Exit(1)
	}
}

func measureAll(ctx context.Context) error {
	if *rounds < 1 {
		return fmt.Errorf("-rounds %d: want at least 1", *rounds)
	}
	if err := raiseFileLimit(); err != nil {
		return err
	}
	if *profile != "" {
		file, err := os.Create(*profile)
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	var results []result
	for text := range strings.SplitSeq(*sizes, ",") {
		size, err := strconv.Atoi(text)
		if err != nil || size < 2 {
			return fmt.Errorf("-members %q: want numbers from 2 up", *sizes)
		}
		fmt.Fprintf(os.Stderr, "Measuring %d members\n", size)
		cluster, err := devcluster.StartConsulAlone(ctx, os.Stderr)
		if err != nil {
			return err
		}
		measured, err := measure(ctx, cluster, size)
		if err := errors.Join(err, cluster.Close()); err != nil {
			return fmt.Errorf("%d members: %w", size, err)
		}
		results = append(results, measured)
	}
	return report(os.Stdout, results)
}

// raiseFileLimit is for Consul, which inherits it and gets several connections from each member.
func raiseFileLimit() error {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return err
	}
	limit.Cur = limit.Max
	return syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)
}
