package mirrored

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/storage/disk"
	"github.com/keelson-os/keelson/storage/mirror"
)

// kernelTimeout bounds the wait for the kernel to let go of a half, or to begin a rebuild.
const kernelTimeout = 30 * time.Second

// Rebuild overwrites a disk, and returns once the kernel has begun to fill it.
func (m *Mirror) Rebuild(ctx context.Context, target *disk.Disk) error {
	if m.Refusal != nil {
		return m.Refusal
	}
	if err := m.add(ctx, target); err != nil {
		return err
	}
	// The disk needs its boot files even if the kernel begins late, and is given up if it cannot take them.
	if err := m.esp.Mend(ctx); err != nil {
		return err
	}
	return await(ctx, func() error {
		if v := m.look(); !v.rebuilding && len(v.whole) < 2 {
			return errors.New(`the kernel has not begun the rebuild; see "keelson logs kernel"`)
		}
		return nil
	})
}

func (m *Mirror) add(ctx context.Context, target *disk.Disk) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	v := m.look()
	if err := v.checkRebuild(); err != nil {
		return err
	}
	for _, stopped := range v.partial {
		if err := m.array.Fail(stopped); err != nil {
			return err
		}
	}
	if err := await(ctx, m.releaseFailed); err != nil {
		return fmt.Errorf("the kernel still holds the half that has failed: %w", err)
	}
	source, err := mirror.Open(v.whole[0].Path)
	if err != nil {
		return err
	}
	if err := target.Open(os.O_RDWR|os.O_EXCL, func(f *os.File, sector int64) error {
		return source.MakePartner(f, sector)
	}); err != nil {
		return err
	}
	if err := target.Rescan(); err != nil {
		return err
	}
	return m.array.Add(target.Path)
}

func (v view) checkRebuild() error {
	switch {
	case len(v.whole) > 1:
		return fmt.Errorf("nothing was changed, since %s; take out the one that is to be replaced", v.summary())
	case v.rebuilding:
		return errors.New("nothing was changed, since the mirror is already " + v.summary())
	case len(v.whole) == 0:
		return errors.New("the mirror has no half to rebuild from")
	}
	return nil
}

// await returns the last error if try does not succeed in time.
func await(ctx context.Context, try func() error) error {
	for range retry.PollFor(ctx, 100*time.Millisecond, kernelTimeout) {
		if try() == nil {
			return nil
		}
	}
	return try()
}

// UseHalf has the next boot start the mirror from one half alone, which a user names by its device or serial number.
// It is for a node that has refused to, and leaves every other half as it is.
func (m *Mirror) UseHalf(name string) error {
	if m.Refusal == nil {
		return errors.New("the mirror is running; to go on with another half, start the machine with only that one")
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	named := slices.DeleteFunc(mirror.Find(m.id), func(h mirror.Half) bool {
		drive := m.describe(h.Path, "").Drive
		return name == "" || name != drive.Name && name != h.Path && !strings.EqualFold(name, drive.Serial)
	})
	if len(named) != 1 {
		return fmt.Errorf(`%.80q is not one half of the mirror; "keelson disks mirror" lists them`, name)
	}
	return named[0].Choose()
}
