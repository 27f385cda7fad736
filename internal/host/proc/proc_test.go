package proc

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startShell returns once the script has printed a line.
func startShell(t *testing.T, script string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command("sh", "-c", script)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = cmd.Wait()
	})
	_, err = bufio.NewReader(stdout).ReadString('\n')
	must(t, err)
	return cmd
}

func TestLivingProcess(t *testing.T) {
	cmd := startShell(t, "trap : USR1; sleep 1000 & echo ready; wait")
	pid := cmd.Process.Pid
	if got := Arguments(pid); !slices.Equal(got, cmd.Args) || !IsShell(pid) {
		t.Errorf("the arguments are %q, and the program is %q", got, program(pid))
	}
	all, err := All()
	if tree := Tree(pid); err != nil || len(tree) != 2 || tree[0] != pid || !slices.Contains(all, tree[1]) {
		t.Errorf("the tree is %v, among %v, %v", tree, all, err)
	}
	if !Catches(pid, syscall.SIGUSR1) || Catches(pid, syscall.SIGUSR2) {
		t.Error("it catches SIGUSR1, and not SIGUSR2")
	}
	if Suspended(pid) || Pending(pid, syscall.SIGUSR1) {
		t.Error("it has had no signal yet")
	}

	must(t, cmd.Process.Signal(syscall.SIGSTOP))
	must(t, unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), unix.WSTOPPED, nil))
	must(t, cmd.Process.Signal(syscall.SIGUSR1))
	if !Suspended(pid) || !Pending(pid, syscall.SIGUSR1) {
		t.Error("it is stopped, and cannot have taken SIGUSR1")
	}
}

func TestProcessThatHasGoneReadsAsEmpty(t *testing.T) {
	const gone = 1 << 30 // above the kernel's highest pid
	if len(Arguments(gone)) > 0 || len(Tree(gone)) != 1 || IsShell(gone) || Suspended(gone) || IsWaitingInterpreter(gone) {
		t.Error(Arguments(gone), Tree(gone), program(gone))
	}
}

func TestCachedReadsCountAsFileIO(t *testing.T) {
	const size = 1 << 20
	name := filepath.Join(t.TempDir(), "checkpoint")
	must(t, os.WriteFile(name, make([]byte, size), 0o644))
	file, err := os.Open(name)
	must(t, err)
	defer file.Close()

	self := []int{os.Getpid()}
	before := ReadFileIO(self)
	_, err = io.Copy(io.Discard, file)
	must(t, err)
	if got := ReadFileIO(self).BytesSince(before); got < size {
		t.Errorf("%d bytes moved, want %d", got, size)
	}
}
