// Package quota limits the size of directories, with ext4's project quotas.
package quota

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/base/atomicfile"
)

// These are from linux/fs.h and linux/quota.h.
const (
	getAttributes       = 0x801c581f      // FS_IOC_FSGETXATTR
	setAttributes       = 0x401c5820      // FS_IOC_FSSETXATTR
	inheritProject      = 0x200           // FS_XFLAG_PROJINHERIT
	getProjectQuota     = 0x800007<<8 | 2 // QCMD(Q_GETQUOTA, PRJQUOTA)
	setProjectQuota     = 0x800008<<8 | 2 // QCMD(Q_SETQUOTA, PRJQUOTA)
	blockAndInodeLimits = 1 | 4           // QIF_LIMITS
	quotaBlock          = 1024            // QIF_DQBLKSIZE
)

// attributes is the kernel's struct fsxattr.
type attributes struct {
	flags, _, _, project uint32
	_                    [12]byte
}

// limits is the kernel's struct if_dqblk. Only the hard limits are used.
type limits struct {
	blocks, _, usedBytes  uint64
	inodes, _, usedInodes uint64
	_, _                  uint64
	valid                 uint32
}

// MaxFiles returns how many inodes a directory may have: as many as a filesystem of its size would.
func MaxFiles(size int64) int64 {
	const bytesPerInode, minInodes = 16 << 10, 1024
	return max(size/bytesPerInode, minInodes)
}

func limitsFor(size int64) limits {
	return limits{
		blocks: uint64(size+quotaBlock-1) / quotaBlock,
		inodes: uint64(MaxFiles(size)),
		valid:  blockAndInodeLimits,
	}
}

// Unfinished ends the name of a directory that is being made, and is not a volume yet.
const Unfinished = ".new"

// LimitDir makes a directory that anybody can write to, unless it exists, and sets its limit. The directory never
// appears under its name without a limit.
func LimitDir(path string, size int64) error {
	return MakeDir(path, func(path string) error { return Limit(path, size) })
}

// MakeDir is [LimitDir] with another way to set the limit, which must return an [fs.ErrNotExist] for a directory that
// is not there.
func MakeDir(path string, limit func(path string) error) error {
	if err := limit(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	fresh := path + Unfinished
	if err := os.Remove(fresh); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.Mkdir(fresh, 0o777); err != nil {
		return err
	}
	if err := os.Chmod(fresh, 0o777); err != nil {
		return err
	}
	if err := limit(fresh); err != nil {
		return err
	}
	return atomicfile.Rename(fresh, path)
}

// Limit sets the limit of a directory that [LimitDir] has made.
func Limit(path string, size int64) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	var stat unix.Stat_t
	if err := unix.Fstat(int(dir.Fd()), &stat); err != nil {
		return fmt.Errorf("read the inode of %s: %w", path, err)
	}
	var a attributes
	if err := ioctl(dir, getAttributes, &a); err != nil {
		return fmt.Errorf("read the project of %s: %w", path, err)
	}
	// The project ID is made from the inode's number, so nothing has to keep a list of IDs. The top bit keeps it clear
	// of the kubelet's, which count up from 2^20.
	a.project = uint32(stat.Ino) | 1<<31
	a.flags |= inheritProject
	if err := ioctl(dir, setAttributes, &a); err != nil {
		return fmt.Errorf("set the project of %s: %w", path, err)
	}
	l := limitsFor(size)
	if err := quotactl(dir, setProjectQuota, a.project, &l); err != nil {
		return fmt.Errorf("limit %s to %d bytes: %w", path, size, err)
	}
	return nil
}

// Usage is a directory's limit in bytes, and what it holds.
type Usage struct{ Limit, Bytes, Inodes int64 }

// Measure returns the usage of a directory. It is zero for one that has never had a limit.
func Measure(path string) (Usage, error) {
	dir, err := os.Open(path)
	if err != nil {
		return Usage{}, err
	}
	defer dir.Close()
	var a attributes
	if err := ioctl(dir, getAttributes, &a); err != nil {
		return Usage{}, fmt.Errorf("read the project of %s: %w", path, err)
	}
	if a.project == 0 {
		return Usage{}, nil
	}
	var l limits
	if err := quotactl(dir, getProjectQuota, a.project, &l); err != nil {
		return Usage{}, fmt.Errorf("read the quota of %s: %w", path, err)
	}
	return Usage{Limit: int64(l.blocks) * quotaBlock, Bytes: int64(l.usedBytes), Inodes: int64(l.usedInodes)}, nil
}

func quotactl(dir *os.File, request uintptr, project uint32, l *limits) error {
	_, _, errno := unix.Syscall6(unix.SYS_QUOTACTL_FD, dir.Fd(), request, uintptr(project),
		uintptr(unsafe.Pointer(l)), 0, 0)
	if errno != 0 {
		return errno
	}
	return nil
}

func ioctl(dir *os.File, request uintptr, a *attributes) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, dir.Fd(), request, uintptr(unsafe.Pointer(a))); errno != 0 {
		return errno
	}
	return nil
}
