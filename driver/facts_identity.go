package driver

import (
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	"nomad-driver-elastic/internal/nomadplugin"
)

const maxIdentityBytes = 16 << 10

var webToken = regexp.MustCompile(`^[\w-]+\.[\w-]+\.[\w-]+$`)

// workloadIdentity returns the token of a task with identity { env = true } or { file = true }, or "".
func workloadIdentity(task *nomadplugin.Task) string {
	for _, token := range []string{task.Env["NOMAD_TOKEN"], readIdentityFile(task)} {
		if token = strings.TrimSpace(token); webToken.MatchString(token) {
			return token
		}
	}
	return ""
}

// readIdentityFile expects anything at that path, since an earlier start of the task could write there.
func readIdentityFile(task *nomadplugin.Task) string {
	alloc, err := os.OpenRoot(task.AllocDir)
	if err != nil {
		return ""
	}
	defer func() { _ = alloc.Close() }()
	file, err := alloc.OpenFile(filepath.Join(task.Name, "secrets", "nomad_token"), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer func() { _ = file.Close() }()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	token, _ := io.ReadAll(io.LimitReader(file, maxIdentityBytes))
	return string(token)
}
