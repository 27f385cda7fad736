// Command chaos trains a model that has no checkpoint of its own on hosts in their own network namespaces
// under random faults, and checks the guarantees against what the workers logged.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"nomad-driver-elastic/internal/dev/devcluster"
	"nomad-driver-elastic/internal/dev/toolchain"
)

// insideName is argv[0] of this program once it has a network and mounts of its own.
const insideName = "elastic-chaos"

func main() {
	devcluster.Init()
	faults := flag.Int("faults", 300, "how many faults to inject")
	seed := flag.Uint64("seed", 0, "decides the faults; 0 picks one")
	keep := flag.Bool("keep", false, "keep the logs of a run that passes, too")
	flag.Parse()
	if *seed == 0 {
		*seed = rand.Uint64N(1_000_000) + 1
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()

	tools, err := prerequisites(ctx, *faults)
	switch {
	case err != nil:
	case os.Args[0] == insideName:
		err = play(ctx, tools, *faults, *seed, *keep)
	default:
		err = runInside(ctx)
	}
	if exit := (*exec.ExitError)(nil); os.Args[0] != insideName && errors.As(err, &exit) {
		os.Exit(1)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "chaos:", err)
		os.Exit(1)
	}
}

func prerequisites(ctx context.Context, faults int) (toolchain.Tools, error) {
	if faults < 1 {
		return toolchain.Tools{}, fmt.Errorf("FAULTS is %d: it must be at least 1", faults)
	}
	if os.Geteuid() != 0 {
		return toolchain.Tools{}, errors.New("making network namespaces needs root")
	}
	for program, pkg := range map[string]string{"ip": "iproute2", "nft": "nftables"} {
		if _, err := exec.LookPath(program); err != nil {
			return toolchain.Tools{}, fmt.Errorf("install %s: %w", pkg, err)
		}
	}
	return toolchain.Find(ctx, os.Stderr)
}

// runInside runs this program again in new namespaces, so that no link, rule or mount can outlive it or touch the host's.
func runInside(ctx context.Context) error {
	cmd := exec.CommandContext(ctx, "/proc/self/exe", os.Args[1:]...)
	cmd.Args[0], cmd.Stdout, cmd.Stderr = insideName, os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGTERM}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	return cmd.Run()
}

func play(ctx context.Context, tools toolchain.Tools, faults int, seed uint64, keep bool) error {
	fmt.Printf("%d faults from seed %d, on %d hosts and %d Consul servers\n", faults, seed, hostCount, consulServerCount)
	r := &rig{tools: tools, random: rand.New(rand.NewPCG(seed, 0))}
	err := r.start(ctx)
	if err == nil {
		err = r.disturb(ctx, plan(r.random, faults))
		if err == nil {
			err = r.finish(ctx)
		}
		// The journals may explain a run that got stuck, too.
		err = errors.Join(err, r.checkJournals(err == nil))
	}
	err = errors.Join(err, r.close())
	if err == nil {
		err = r.compareModel(ctx)
	}
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("%w\nThe logs are kept in %s. For the same faults: make chaos FAULTS=%d SEED=%d", err, r.dir, faults, seed)
	}
	if keep {
		fmt.Println("The logs are kept in", r.dir)
	} else {
		err = errors.Join(err, devcluster.RemoveAll(r.dir))
	}
	if err == nil {
		fmt.Printf("PASS: %d faults, no guarantee broken, nothing left behind\n", faults)
	}
	return err
}
