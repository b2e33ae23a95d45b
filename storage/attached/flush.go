package attached

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// Flush sends what has been written to the volumes to their disks and servers. It gives up when ctx ends.
func Flush(ctx context.Context, volumes []Volume) error {
	return each(ctx, "flush", volumes, Volume.flush)
}

// Detach unmounts the volumes, busy or not. It gives up when ctx ends.
func Detach(ctx context.Context, volumes []Volume) error {
	return each(ctx, "unmount", volumes, Volume.detach)
}

// each does all volumes at once, so that one whose server is gone holds up no other.
func each(ctx context.Context, verb string, volumes []Volume, do func(Volume) error) error {
	results := make([]chan error, len(volumes))
	for i, v := range volumes {
		results[i] = make(chan error, 1)
		go func() { results[i] <- do(v) }()
	}
	var errs []error
	for i, v := range volumes {
		if err := await(ctx, results[i]); err != nil {
			errs = append(errs, fmt.Errorf("%s %s: %w", verb, v.Source, err))
		}
	}
	return errors.Join(errs...)
}

var errNoAnswer = errors.New("it does not answer")

func await(ctx context.Context, result chan error) error {
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		if len(result) > 0 {
			return <-result
		}
		return errNoAnswer
	}
}

func (v Volume) flush() error {
	f, err := os.Open(v.Paths[0])
	if errors.Is(err, fs.ErrNotExist) { // the kubelet has just unmounted it
		return nil
	}
	if err != nil {
		return err
	}
	defer f.Close()
	if v.Raw { // The kubelet keeps the device open, so a pod's closing it writes nothing out.
		return f.Sync()
	}
	return unix.Syncfs(int(f.Fd()))
}

// detach returns when the filesystem is closed, unless somebody still has a file open in it.
func (v Volume) detach() error {
	var errs []error
	for _, path := range slices.Backward(v.Paths) {
		err := unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
		// A mount goes together with the one that it lies in, and with its peers.
		if !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOENT) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}
