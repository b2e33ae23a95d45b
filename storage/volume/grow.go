package volume

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/base/graph"
)

const (
	blockSize = 4096
	// leastGain is more than ext4 leaves unused at a device's end, where a last group of blocks would be too small.
	leastGain = 64 << 20 / blockSize
	// resizeRequest is EXT4_IOC_RESIZE_FS.
	resizeRequest = 0x40086610
)

// blocksToGrowTo returns how many blocks fit on a device, or 0 if its filesystem already fills it.
func blocksToGrowTo(device string) (uint64, error) {
	const superblockAt, countAt, countsHighHalfAt = 1024, 0x4, 0x150
	f, err := os.Open(device)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return 0, err
	}
	superblock := make([]byte, 1024)
	if _, err := f.ReadAt(superblock, superblockAt); err != nil {
		return 0, err
	}
	has := uint64(binary.LittleEndian.Uint32(superblock[countsHighHalfAt:]))<<32 |
		uint64(binary.LittleEndian.Uint32(superblock[countAt:]))
	if fit := uint64(size / blockSize); fit >= has+leastGain {
		return fit, nil
	}
	return 0, nil
}

// grow has the mounted filesystem fill its device. The kernel does that through the journal, so it can take a power
// cut, which resize2fs on an unmounted filesystem cannot. A volume that fails to grow still works, and the next boot
// tries again.
func (v Volume) grow(ctx context.Context) {
	blocks, err := blocksToGrowTo(v.device())
	if err == nil && blocks > 0 {
		graph.Log(ctx).Info(fmt.Sprintf("growing %s to %d MiB", v.MountPoint, blocks*blockSize>>20))
		err = v.resize(blocks)
	}
	if err != nil {
		graph.Log(ctx).Warn(fmt.Sprintf("%s cannot grow with its disk: %v", v.MountPoint, err))
	}
}

// resize turns init_itable on meanwhile. Without it the kernel would zero all new inode tables on the spot, which is
// 16 GiB of writes for each TiB. With it, it leaves them to a thread, which the usual options then call off.
func (v Volume) resize(blocks uint64) error {
	top, err := os.Open(v.MountPoint)
	if err != nil {
		return err
	}
	defer top.Close()
	if err := v.remount(v.mountOptions() + ",init_itable"); err != nil {
		return err
	}
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, top.Fd(), resizeRequest, uintptr(unsafe.Pointer(&blocks)))
	err = v.remount(v.mountOptions())
	if errno != 0 {
		return errors.Join(os.NewSyscallError("resize", errno), err)
	}
	return err
}

func (v Volume) remount(options string) error {
	return os.NewSyscallError("remount", unix.Mount("", v.MountPoint, "", unix.MS_REMOUNT|mountFlags, options))
}
