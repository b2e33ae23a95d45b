package filetree

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// The extended attributes that hold ACLs.
const (
	accessACL  = "system.posix_acl_access"
	defaultACL = "system.posix_acl_default"
)

// setMetadata gives a file all of an entry's metadata, after its data. The descriptor may be one that only names the
// file. A path through /proc then stands for it, which ends at that very inode, even if that is a symbolic link.
//
// The order matters. A new owner clears capabilities and the setuid and setgid bits. An ACL changes the mode, and may
// take away the permission to set other attributes.
func setMetadata(fd int, e Entry) error {
	if err := unix.Fchownat(fd, "", int(e.UID), int(e.GID), unix.AT_EMPTY_PATH); err != nil {
		return fmt.Errorf("give it to the user %d and the group %d: %w", e.UID, e.GID, err)
	}
	path := procPath(fd)
	for _, acl := range []bool{false, true} {
		for _, x := range e.Xattrs {
			if (x.Name == accessACL) != acl {
				continue
			}
			if err := unix.Setxattr(path, x.Name, []byte(x.Value), 0); err != nil {
				return fmt.Errorf("set the extended attribute %s: %w", Quote(x.Name), err)
			}
		}
	}
	if e.Kind != Symlink {
		if err := unix.Chmod(path, e.Mode); err != nil {
			return fmt.Errorf("set its mode: %w", err)
		}
	}
	times := []unix.Timespec{{Sec: e.Atime.Sec, Nsec: e.Atime.Nsec}, {Sec: e.Mtime.Sec, Nsec: e.Mtime.Nsec}}
	if err := unix.UtimesNanoAt(unix.AT_FDCWD, path, times, 0); err != nil {
		return fmt.Errorf("set its times: %w", err)
	}
	return nil
}
