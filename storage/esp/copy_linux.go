package esp

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/layout"
)

// Copies calls mend with the device of each copy of a partition. It decides what a copy's failure means.
type Copies func(mend func(device string) error) error

// Mend brings the copies up to date, as each Write does. It writes to none that is.
func (p *Partition) Mend(ctx context.Context) error {
	p.mu.Lock()
	err := p.mendCopies(ctx)
	p.mu.Unlock()
	if err != nil { // the original may need the repair that comes before a write
		return p.Write(ctx, func(string) error { return nil })
	}
	return nil
}

// mendCopies must be called with the lock held.
func (p *Partition) mendCopies(ctx context.Context) error {
	if p.Copies == nil {
		return nil
	}
	original := &Partition{Device: p.Device}
	return original.Read(func(dir string) error {
		return p.Copies(func(device string) error {
			copied := &Partition{Device: device, Reaper: p.Reaper, isCopy: true}
			return copied.copyFrom(ctx, dir)
		})
	})
}

func (p *Partition) mountPoint() string {
	if p.isCopy {
		return layout.ESPCopyMount
	}
	return layout.ESPMount
}

func (p *Partition) copyFrom(ctx context.Context, original string) error {
	var d difference
	err := p.Read(func(dir string) (err error) {
		d, err = compare(original, dir)
		return err
	})
	if err == nil && d.none() {
		return nil
	}
	return p.Write(ctx, func(dir string) error {
		d, err := compare(original, dir) // the repair may have changed it
		if err != nil {
			return err
		}
		return d.apply(original, dir, p.flush)
	})
}

// apply leaves a copy that firmware can start wherever the power is cut, if it could before.
func (d difference) apply(original, copied string, flush func() error) error {
	for _, dir := range d.dirs {
		if err := os.Mkdir(filepath.Join(copied, dir), 0o700); err != nil {
			return err
		}
	}
	for _, name := range d.write {
		data, err := os.ReadFile(filepath.Join(original, name))
		if err != nil {
			return err
		}
		if err := put(copied, name, data, flush); err != nil {
			return err
		}
	}
	for _, name := range d.remove {
		if err := remove(copied, name); err != nil {
			return err
		}
	}
	return nil
}

// put writes one sector in place, and anything else as [Partition.Replace] does.
func put(dir, name string, data []byte, flush func() error) error {
	const sector = 512
	spare, path := filepath.Join(dir, "loader", "COPY.TMP"), filepath.Join(dir, name)
	old, statErr := os.Stat(path)
	if statErr == nil && len(data) <= sector && old.Size() == int64(len(data)) {
		return atomicfile.Overwrite(path, data)
	}
	if err := os.WriteFile(spare, data, 0o600); err != nil {
		return err
	}
	if err := flush(); err != nil {
		return err
	}
	if errors.Is(statErr, fs.ErrNotExist) {
		if err := os.Rename(spare, path); err != nil {
			return err
		}
		return flush()
	}
	return swapIn(spare, path, flush)
}

// remove first overwrites a file at the top, which is where the seed lies with its secrets.
func remove(dir, name string) error {
	path := filepath.Join(dir, name)
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) { // it was a spare, and has been used
		return nil
	}
	if err != nil {
		return err
	}
	if !strings.Contains(name, "/") {
		if err := atomicfile.Overwrite(path, make([]byte, info.Size())); err != nil {
			return err
		}
	}
	return os.Remove(path)
}
