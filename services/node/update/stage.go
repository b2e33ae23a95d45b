package update

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/release"
	"github.com/keelson-os/keelson/image/signing"
	"github.com/keelson-os/keelson/image/update"
	"github.com/keelson-os/keelson/kernel/efi"
	"github.com/keelson-os/keelson/storage/slot"
)

// Stage puts an update that was signed by key into the idle slot. One that is refused changes nothing.
func (s *Slots) Stage(ctx context.Context, in io.Reader, key []byte) error {
	return s.change(func(state State) error {
		u, err := update.Open(in)
		if err != nil {
			return err
		}
		if err := checkUpdate(u, key, state.Running.Release); err != nil {
			return err
		}
		return s.install(ctx, u)
	})
}

// checkUpdate returns an error unless the update is the owner's, and this machine can boot it and go on from it.
func checkUpdate(u *update.Reader, key []byte, running release.Release) error {
	if err := u.Verify(key); err != nil {
		return err
	}
	if u.Architecture != runtime.GOARCH {
		return fmt.Errorf("the update is for the architecture %.20q, and this machine's is %s",
			u.Architecture, runtime.GOARCH)
	}
	if err := running.CheckNext(u.Release); err != nil {
		return err
	}
	if !efi.SecureBoot() {
		return nil
	}
	trusted, err := signing.Database.Get()
	if err != nil {
		return err
	}
	return signing.CheckTrusted(u.Kernel, trusted)
}

// install replaces the idle slot's content. The slot has no kernel image for as long as its root is not whole, so the
// loader cannot start it.
func (s *Slots) install(ctx context.Context, u *update.Reader) error {
	idle := s.Running.Other()
	partition, err := os.OpenFile(s.Disk.Partition(idle.Partition()), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer partition.Close()

	s.Say("update: receiving " + u.Version)
	root, err := receiveRoot(partition, u)
	if err != nil {
		return err
	}
	s.Say("update: emptying the idle slot")
	if err := slot.EndTrial(); err != nil {
		return err
	}
	if err := s.ESP.Write(ctx, func(dir string) error { return emptyIdleSlot(dir, s.Running) }); err != nil {
		return err
	}
	s.Say("update: writing the root")
	if _, err := io.CopyBuffer(io.NewOffsetWriter(partition, 0), root, make([]byte, 1<<20)); err != nil {
		return err
	}
	if err := partition.Sync(); err != nil {
		return err
	}
	s.Say("update: writing the kernel image")
	return s.ESP.Write(ctx, func(dir string) error {
		return atomicfile.WriteFile(filepath.Join(dir, idle.Kernel()), u.Kernel, 0o600)
	})
}

// receiveRoot stores the update's root in the upper half of the slot, which no root reaches, and checks it there.
func receiveRoot(partition *os.File, u *update.Reader) (io.Reader, error) {
	if err := u.CopyRoot(io.NewOffsetWriter(partition, slot.MaxRoot)); err != nil {
		return nil, err
	}
	root := io.NewSectionReader(partition, slot.MaxRoot, u.Root.Size())
	if !u.Root.HeldBy(root) {
		return nil, errors.New("the update's root is not the one that its kernel image names")
	}
	return root, nil
}

// emptyIdleSlot makes the running slot the default on the EFI system partition at dir, and then removes the other's
// kernel image.
func emptyIdleSlot(dir string, running slot.Slot) error {
	if err := writeChoice(dir, slot.Choice{Good: running}); err != nil {
		return err
	}
	kernel := filepath.Join(dir, running.Other().Kernel())
	// Hidden files are what a power cut leaves of atomicfile.WriteFile.
	leftovers, err := filepath.Glob(filepath.Join(filepath.Dir(kernel), ".*"))
	errs := []error{err}
	for _, file := range append(leftovers, kernel) {
		if err := os.Remove(file); !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}
