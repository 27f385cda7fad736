package copies

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/gofrs/flock"

	"nomad-driver-elastic/internal/core/run"
)

const (
	copiesKept    = 2
	damagedPrefix = "damaged-"
	lockRetry     = 20 * time.Millisecond
)

var folderName = regexp.MustCompile(`^step-(\d{1,18})-[0-9a-f]+-of-([1-9]\d{0,5})$`)

// Disk is a job's durable copies, each in a folder. A manifest is put in place after its files, so a
// copy is whole exactly when it has all its manifests. Many members use one Disk at a time.
type Disk struct {
	Path string
	// AsUser runs a function with the task's rights and view.
	AsUser func(func() error) error
}

// Folder is a copy on a Disk.
type Folder struct {
	Name string `json:"name"`
	Step int64  `json:"step"`
	Of   int    `json:"of"`
}

// FolderOf returns the place of a piece of a run.
func FolderOf(runID string, piece run.Piece) Folder {
	tag := sha256.Sum256(fmt.Appendf(nil, "%s %d", runID, piece.Generation))
	return Folder{fmt.Sprintf("step-%012d-%.4x-of-%d", piece.Step, tag, piece.Of), piece.Step, piece.Of}
}

// ManifestName is the name of a manifest in its folder. Every other file has its digest for a name.
func ManifestName(index int) string { return fmt.Sprintf("piece-%d.json", index) }

// Check makes the directory, and sees that it is the task's own: to supply a state is to run code.
// In an image it must also be on a volume.
func (d Disk) Check(inImage bool) error {
	return d.AsUser(func() error {
		if inImage && onRootFileSystem(d.Path) {
			return errors.New("it is in the image, whose files end with the task: mount a volume there")
		}
		if err := os.MkdirAll(filepath.Dir(d.Path), 0o777); err != nil {
			return err
		}
		if err := os.Mkdir(d.Path, 0o750); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		// Some file systems show an owner of their own choosing, so a new file tells who the task is there.
		probe, err := os.CreateTemp(d.Path, ".probe-")
		if err != nil {
			return err
		}
		own, ownErr := probe.Stat()
		dir, dirErr := os.Stat(d.Path)
		if err := errors.Join(ownErr, dirErr, probe.Close(), os.Remove(probe.Name())); err != nil {
			return err
		}
		if owner, user := dir.Sys().(*syscall.Stat_t).Uid, own.Sys().(*syscall.Stat_t).Uid; owner != user {
			return fmt.Errorf("%s belongs to user %d, who could make the job run any code; the task is user %d", d.Path, owner, user)
		}
		return nil
	})
}

func onRootFileSystem(path string) bool {
	var stat, root syscall.Stat_t
	for syscall.Stat(path, &stat) != nil && path != "/" {
		path = filepath.Dir(path)
	}
	return syscall.Stat("/", &root) == nil && stat.Dev == root.Dev
}

// Whole returns the whole copies, the highest step first.
func (d Disk) Whole() (whole []Folder, err error) {
	err = d.AsUser(func() (err error) {
		whole, _, err = d.list()
		return err
	})
	return whole, err
}

func (d Disk) list() (whole, partial []Folder, err error) {
	entries, err := os.ReadDir(d.Path)
	for _, entry := range entries {
		match := folderName.FindStringSubmatch(entry.Name())
		if match == nil {
			continue
		}
		folder := Folder{Name: entry.Name()}
		folder.Step, _ = strconv.ParseInt(match[1], 10, 64)
		folder.Of, _ = strconv.Atoi(match[2])
		found := 0
		for found < folder.Of && d.has(folder, ManifestName(found)) {
			found++
		}
		if found == folder.Of {
			whole = append(whole, folder)
		} else {
			partial = append(partial, folder)
		}
	}
	slices.SortStableFunc(whole, func(a, b Folder) int { return cmp.Compare(b.Step, a.Step) })
	return whole, partial, err
}

func (d Disk) has(folder Folder, name string) bool {
	_, err := os.Lstat(filepath.Join(d.Path, folder.Name, name))
	return err == nil
}

// Open opens a file of a copy without checking it.
func (d Disk) Open(folder Folder, name string) (reader *Reader, err error) {
	err = d.AsUser(func() error {
		file, err := os.OpenFile(filepath.Join(d.Path, folder.Name, name), os.O_RDONLY|syscall.O_NONBLOCK, 0)
		if err != nil {
			return err
		}
		info, err := file.Stat()
		if err != nil || !info.Mode().IsRegular() {
			return errors.Join(cmp.Or(err, fmt.Errorf("%.12s is not a file: %w", name, ErrDamaged)), file.Close())
		}
		reader = &Reader{File: file, Size: info.Size()}
		return nil
	})
	return reader, err
}

// Manifest reads a piece's manifest.
func (d Disk) Manifest(folder Folder, index int) ([]byte, error) {
	reader, err := d.Open(folder, ManifestName(index))
	if err != nil {
		return nil, err
	}
	defer func() { _ = reader.Close() }()
	return io.ReadAll(io.LimitReader(reader, MaxManifest))
}

// Verify reads a file of a copy to see that it is as it was written.
func (d Disk) Verify(ctx context.Context, folder Folder, want File) error {
	reader, err := d.Open(folder, want.Digest)
	if err != nil {
		return err
	}
	defer func() { _ = reader.Close() }()
	got, err := digest(ctx, reader, reader.Size, nil)
	if err == nil && got != want {
		return fmt.Errorf("file %.12s: %w", want.Digest, ErrDamaged)
	}
	return err
}

// SetAside keeps a damaged copy from being used or pruned.
func (d Disk) SetAside(folder Folder) error {
	return d.AsUser(func() error {
		return os.Rename(filepath.Join(d.Path, folder.Name), filepath.Join(d.Path, damagedPrefix+folder.Name))
	})
}

// Write stores a piece from the files that Memory.OpenPiece gave, and prunes old copies. It does nothing if
// the piece is there, or a whole copy of as many steps.
func (d Disk) Write(ctx context.Context, folder Folder, piece run.Piece, files map[string]*Reader) error {
	return d.AsUser(func() error {
		needless := func() bool {
			whole, _, _ := d.list()
			return len(whole) > 0 && whole[0].Step >= folder.Step || d.has(folder, ManifestName(piece.Index))
		}
		if needless() {
			return nil
		}
		dir := filepath.Join(d.Path, folder.Name)
		if err := os.MkdirAll(dir, 0o750); err != nil {
			return err
		}
		// This only saves work when all replicas stop at once, so a file system without locks will do.
		lock := flock.New(filepath.Join(dir, fmt.Sprintf(".lock-%d", piece.Index)), flock.SetFlag(os.O_CREATE|os.O_RDWR))
		_, _ = lock.TryLockContext(ctx, lockRetry)
		defer func() { _ = lock.Close() }()
		if needless() {
			return nil
		}
		for digest, file := range files {
			if digest != piece.Digest {
				if err := writeFile(ctx, filepath.Join(dir, digest), file); err != nil {
					return err
				}
			}
		}
		if err := syncDir(dir); err != nil {
			return err
		}
		if err := writeFile(ctx, filepath.Join(dir, ManifestName(piece.Index)), files[piece.Digest]); err != nil {
			return err
		}
		if err := errors.Join(syncDir(dir), syncDir(d.Path)); err != nil {
			return err
		}
		d.prune()
		return nil
	})
}

// prune leaves errors alone, as other members prune too.
func (d Disk) prune() {
	whole, partial, _ := d.list()
	if len(whole) == 0 {
		return
	}
	partial = slices.DeleteFunc(partial, func(folder Folder) bool { return folder.Step >= whole[0].Step })
	for _, folder := range slices.Concat(whole[min(copiesKept, len(whole)):], partial) {
		_ = os.Remove(filepath.Join(d.Path, folder.Name, ManifestName(0)))
		_ = os.RemoveAll(filepath.Join(d.Path, folder.Name))
	}
}

func writeFile(ctx context.Context, path string, from *Reader) error {
	partial := filepath.Join(filepath.Dir(path), ".partial-"+rand.Text())
	file, err := os.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o640)
	if err != nil {
		return err
	}
	for offset := int64(0); offset < from.Size && err == nil; offset += digestBlock {
		if err = ctx.Err(); err == nil {
			length := min(digestBlock, from.Size-offset)
			err = Copy(file, io.NewSectionReader(from, offset, length), length)
		}
	}
	if err == nil {
		err = file.Sync()
	}
	if err = cmp.Or(err, file.Close()); err == nil {
		err = os.Rename(partial, path)
	}
	if err != nil {
		_ = os.Remove(partial)
	}
	return err
}

func syncDir(path string) error {
	dir, err := os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	// Some network file systems have nothing to do here, and say so.
	if err = dir.Sync(); errors.Is(err, syscall.EINVAL) || errors.Is(err, errors.ErrUnsupported) {
		err = nil
	}
	return errors.Join(err, dir.Close())
}
