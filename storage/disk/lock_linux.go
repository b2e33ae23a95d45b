package disk

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/base/retry"
)

// lockWithin bounds the wait for udev, which holds a disk only while it reads what is on it.
const lockWithin = 30 * time.Second

// Lock keeps udev away from a disk and its partitions until unlock is called. Otherwise udev would open a partition
// just as the table is to be read again, or have the kernel replace a partition while it is being formatted.
func (d *Disk) Lock(ctx context.Context) (unlock func(), err error) {
	f, err := os.Open(d.Path)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, lockWithin)
	defer cancel()
	for {
		err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil {
			return func() { f.Close() }, nil
		}
		if !errors.Is(err, unix.EWOULDBLOCK) || !retry.Sleep(ctx, 20*time.Millisecond) {
			f.Close()
			return nil, fmt.Errorf("%s is locked by another program: %w", d.Path, err)
		}
	}
}
