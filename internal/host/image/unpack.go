package image

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"

	"github.com/containerd/containerd/v2/pkg/archive"
	"github.com/containerd/containerd/v2/pkg/archive/compression"
	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"
)

// entryBytes is what any file or directory costs on disk beside its content.
const entryBytes = 4096

// unpack applies a layer in a chroot, so that no name or link in it can lead outside dir.
func (p *puller) unpack(ctx context.Context, dir string, compressed io.Reader) (err error) {
	layer, err := compression.DecompressStream(compressed)
	if err != nil {
		return err
	}
	defer func() { _ = layer.Close() }()
	var counted int64
	admit := func(header *tar.Header) (bool, error) {
		size := min(max(header.Size, 0), p.Cache.MaxBytes) + entryBytes
		if counted += size; p.unpacked.Add(size) > p.Cache.MaxBytes {
			return false, p.tooLarge()
		}
		header.Mode &^= unix.S_ISUID | unix.S_ISGID
		header.PAXRecords, header.Xattrs = nil, nil //nolint:staticcheck // the old field is read too
		return header.Typeflag != tar.TypeChar && header.Typeflag != tar.TypeBlock, nil
	}
	done := make(chan error)
	go func() {
		// The thread is never unlocked, and so ends with this goroutine.
		runtime.LockOSThread()
		err := errors.Join(unix.Unshare(unix.CLONE_FS), unix.Chroot(dir))
		if err == nil {
			err = os.Chdir("/")
		}
		if err == nil {
			_, err = archive.Apply(ctx, "/", layer, archive.WithFilter(admit), archive.WithConvertWhiteout(archive.OverlayConvertWhiteout))
		}
		done <- err
	}()
	if err = <-done; err == nil {
		_, err = io.Copy(io.Discard, io.LimitReader(layer, p.Cache.MaxBytes))
	}
	if err != nil {
		p.unpacked.Add(-counted)
	}
	return err
}

// UnpackProject writes a project's archive into dir, with the rights of the calling thread.
func UnpackProject(ctx context.Context, dir string, archived io.Reader, maxBytes int64) error {
	var total int64
	admit := func(header *tar.Header) (bool, error) {
		if total += min(max(header.Size, 0), maxBytes) + entryBytes; total > maxBytes {
			return false, fmt.Errorf("it unpacks to more than %s", humanize.IBytes(uint64(maxBytes)))
		}
		// dir itself may be root's.
		return header.Name != "./" && header.Name != ".", nil
	}
	noWhiteouts := func(*tar.Header, string) (bool, error) { return true, nil }
	_, err := archive.Apply(ctx, dir, archived,
		archive.WithFilter(admit), archive.WithNoSameOwner(), archive.WithConvertWhiteout(noWhiteouts))
	return err
}
