package volumedir

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/storage/filetree"
	"github.com/keelson-os/keelson/storage/quota"
)

// A Request says what a restored volume is to be.
type Request struct {
	Name string
	// Size is its limit. If it replaces a volume whose limit is higher, it gets that.
	Size int64
	// Expected is what the stream is thought to hold. It serves only to refuse early.
	Expected Space
	// Record is put beside the volume. If it is empty, one that is there stays.
	Record []byte
	// ReplacedName allows a volume of that name to be replaced, and is the name that this then gets.
	ReplacedName string
	// ReplacedRecord is put beside that. If it is empty, a copy of the record that it had is.
	ReplacedRecord []byte
}

func (r Request) check() error {
	if err := checkName(r.Name); err != nil {
		return err
	}
	switch {
	case r.Size <= 0 || r.Expected.Bytes < 0 || r.Expected.Files < 0:
		return fmt.Errorf("%w: it has no size, or an amount is negative", ErrInvalid)
	case len(r.Record) > MaxRecord || len(r.ReplacedRecord) > MaxRecord:
		return fmt.Errorf("%w: a record is larger than %d KiB", ErrInvalid, MaxRecord>>10)
	case r.ReplacedName == r.Name:
		return fmt.Errorf("%w: what it replaces needs another name", ErrInvalid)
	case r.ReplacedName == "":
		return nil
	}
	return checkName(r.ReplacedName)
}

// need is no more than the volume's limit, since the expected amounts may count holes, and each hard link.
func (r Request) need() Space {
	return Space{min(r.Expected.Bytes, r.Size), min(r.Expected.Files, quota.MaxFiles(r.Size))}
}

// Restore builds a volume from the stream of a [filetree.Writer], and reports whether it has replaced another. Nothing
// changes until the stream has ended. If ctx ends before that, what was built is left to [Sweep], so that a shutdown
// need not wait for its removal.
func (d Dir) Restore(ctx context.Context, request Request, tree io.Reader) (replaced bool, err error) {
	if err := request.check(); err != nil {
		return false, err
	}
	_ = Sweep(d.Path) // Another volume's leftovers must not stop this one.
	if _, err := d.checkNames(request); err != nil {
		return false, err
	}
	if err := d.checkRoom(request.need()); err != nil {
		return false, err
	}
	w, err := newWork(d.Path)
	if err != nil {
		return false, asNoRoom(err)
	}
	defer w.unlock()
	if err := d.build(ctx, w, request.Size, tree); err != nil {
		if ctx.Err() != nil {
			return false, ctx.Err()
		}
		_ = w.remove() // If that fails too, a sweep tries again.
		return false, asNoRoom(err)
	}
	replaced, err = d.commit(w, request)
	if err != nil {
		_ = w.settle() // If that fails too, a sweep tries again.
		return false, asNoRoom(err)
	}
	if err := w.settle(); err != nil {
		return false, fmt.Errorf("the volume is in place, and the node will try again to tidy up: %w", err)
	}
	return replaced, nil
}

func asNoRoom(err error) error {
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		return fmt.Errorf("%w: %w", ErrNoRoom, err)
	}
	return err
}

// checkNames reports whether the request would replace a volume.
func (d Dir) checkNames(request Request) (replaces bool, err error) {
	if request.ReplacedName != "" {
		switch _, err := os.Lstat(d.path(request.ReplacedName)); {
		case err == nil:
			return false, fmt.Errorf("%w: there is a directory %s already", ErrExists, request.ReplacedName)
		case !errors.Is(err, fs.ErrNotExist):
			return false, err
		}
	}
	switch info, err := os.Lstat(d.path(request.Name)); {
	case errors.Is(err, fs.ErrNotExist):
		return false, nil
	case err != nil:
		return false, err
	case !info.IsDir():
		return false, fmt.Errorf("%w: %s is there, and is not a directory", ErrExists, request.Name)
	case request.ReplacedName == "":
		return false, fmt.Errorf("%w: there is a directory %s already", ErrExists, request.Name)
	}
	return true, nil
}

// build returns when the tree is on the disk.
func (d Dir) build(ctx context.Context, w work, size int64, tree io.Reader) error {
	if err := os.Mkdir(w.path(treeName), 0o700); err != nil {
		return err
	}
	if d.Quotas { // Files take their project from the directory, when they are made.
		if err := quota.Limit(w.path(treeName), size); err != nil {
			return err
		}
	}
	extractor, err := filetree.NewExtractor(w.path(treeName))
	if err != nil {
		return err
	}
	defer extractor.Close()
	if err := filetree.Read(tree, newGuard(ctx, d, extractor)); err != nil {
		return err
	}
	if err := extractor.Finish(); err != nil {
		return err
	}
	// This reports any write that has failed since the lock was opened.
	if err := unix.Syncfs(int(w.lock.Fd())); err != nil {
		return fmt.Errorf("write the volume to the disk: %w", err)
	}
	return ctx.Err()
}

// commit gives the tree its name. The rest is for [work.settle].
func (d Dir) commit(w work, request Request) (replaced bool, err error) {
	lock, err := lockDir(d.Path, unix.LOCK_EX)
	if err != nil {
		return false, err
	}
	defer lock.Close()
	replaces, err := d.checkNames(request)
	if err != nil {
		return false, err
	}
	if err := d.prepare(w, request, replaces); err != nil {
		return false, err
	}
	how := uint(unix.RENAME_NOREPLACE)
	if replaces {
		how = unix.RENAME_EXCHANGE
	}
	return replaces, rename(w.path(treeName), d.path(request.Name), how)
}

// prepare writes all that takes room, so that only renames are left.
func (d Dir) prepare(w work, request Request, replaces bool) (err error) {
	records := map[string][]byte{recordName: request.Record}
	if replaces {
		if err := d.keepLimit(w, request); err != nil {
			return err
		}
		records[replacedRecordName] = request.ReplacedRecord
	}
	if replaces && len(request.ReplacedRecord) == 0 {
		if records[replacedRecordName], err = d.record(request.Name); err != nil {
			return err
		}
	}
	for name, record := range records {
		if len(record) == 0 {
			continue
		}
		if err := atomicfile.WriteFile(w.path(name), record, 0o600); err != nil {
			return err
		}
	}
	inode, err := inodeOf(w.path(treeName))
	if err != nil {
		return err
	}
	return planFormat.Save(w.path(planName), plan{request.Name, request.ReplacedName, inode})
}

// keepLimit is for a claim that has grown since its backup. The service "volumes" takes the higher limit as set.
func (d Dir) keepLimit(w work, request Request) error {
	if !d.Quotas {
		return nil
	}
	old, err := quota.Measure(d.path(request.Name))
	if err != nil || old.Limit <= request.Size {
		return err
	}
	return quota.Limit(w.path(treeName), old.Limit)
}
