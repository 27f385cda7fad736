package nvidia

import (
	"context"
	"fmt"
	"os/exec"
	"time"
)

const unifiedMemoryNode = "dev/nvidia-uvm"

// ensureUnifiedMemory makes the node that CUDA cannot start without, or says why it is missing. CUDA would
// make it through a setuid program, which a worker may not use.
func (s *Source) ensureUnifiedMemory() (problem string) {
	if len(s.existing(unifiedMemoryNode)) > 0 {
		return ""
	}
	err := s.modprobe("-u", "-c", "0")
	switch {
	case len(s.existing(unifiedMemoryNode)) > 0:
		return ""
	case err != nil:
		return fmt.Sprintf("/%s is missing, and nvidia-modprobe -u -c 0 failed: %v", unifiedMemoryNode, err)
	}
	return fmt.Sprintf("/%s is missing, even after nvidia-modprobe -u -c 0", unifiedMemoryNode)
}

func runModprobe(args ...string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	return exec.CommandContext(ctx, "nvidia-modprobe", args...).Run()
}
