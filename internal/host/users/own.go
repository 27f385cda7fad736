package users

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"nomad-driver-elastic/internal/host/sandbox"
)

// The users for jobspec.OwnUser lie above the ids that SSSD and systemd hand out, and below 2^31.
const firstOwnID, ownIDs = 2_050_000_000, 1 << 26

func isOwnID(uid uint32) bool { return uid >= firstOwnID && uid < firstOwnID+ownIDs }

// claimOwn returns a job's own user. Its number comes from the job's name, so that members on
// different nodes can share files. A link in dir keeps any other job from getting it on this node.
func claimOwn(dir, namespace, job string) (sandbox.User, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return sandbox.User{}, err
	}
	hash := sha256.Sum256(fmt.Appendf(nil, "%q %q", namespace, job))
	owner := fmt.Sprintf("v1-%x", hash)
	for offset := binary.BigEndian.Uint32(hash[:]); ; offset++ {
		uid := firstOwnID + offset%ownIDs
		name := strconv.FormatUint(uint64(uid), 10)
		link := filepath.Join(dir, name)
		if err := os.Symlink(owner, link); err != nil && !errors.Is(err, fs.ErrExist) {
			return sandbox.User{}, err
		}
		if holder, err := os.Readlink(link); err != nil || holder == owner {
			return sandbox.User{Name: name, UID: uid, GID: uid}, err
		}
	}
}
