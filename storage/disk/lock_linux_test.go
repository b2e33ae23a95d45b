package disk

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestALockWaitsForUdevAndThenKeepsItAway(t *testing.T) {
	udev, err := os.Create(filepath.Join(t.TempDir(), "disk"))
	if err != nil {
		t.Fatal(err)
	}
	defer udev.Close()
	udevMayRead := func() bool { return unix.Flock(int(udev.Fd()), unix.LOCK_SH|unix.LOCK_NB) == nil }
	d := &Disk{Path: udev.Name()}

	udevMayRead()
	impatient, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := d.Lock(impatient); err == nil {
		t.Fatal("it locks a disk that udev is reading")
	}

	time.AfterFunc(50*time.Millisecond, func() { _ = unix.Flock(int(udev.Fd()), unix.LOCK_UN) })
	unlock, err := d.Lock(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if udevMayRead() {
		t.Error("udev may read a disk that is locked")
	}
	unlock()
	if !udevMayRead() {
		t.Error("the disk stays locked")
	}
}
