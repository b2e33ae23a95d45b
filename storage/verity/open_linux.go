package verity

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Open maps the slot's filesystem under the given name, and returns a device
// from which a changed block cannot be read.
func (r Root) Open(name, slot string) (string, error) {
	control, err := os.OpenFile("/dev/mapper/control", os.O_RDWR, 0)
	if err != nil {
		return "", err
	}
	defer control.Close()

	target := unix.DmTargetSpec{Length: uint64(r.Blocks) * BlockSize / 512}
	copy(target.Target_type[:], "verity")
	table, err := binary.Append(nil, binary.NativeEndian, target)
	if err != nil {
		return "", err
	}
	// The version, the data and hash devices, their block sizes, the data's length and the tree's start, the hash
	// function, the root hash, and no salt.
	const parameters = "1 %[1]s %[1]s %[2]d %[2]d %[3]d %[3]d sha256 %[4]x -\x00"
	table = fmt.Appendf(table, parameters, slot, BlockSize, r.Blocks, r.Hash)

	if _, err := callMapper(control, unix.DM_DEV_CREATE, name, nil); err != nil {
		return "", fmt.Errorf("create the verity device: %w", err)
	}
	if _, err := callMapper(control, unix.DM_TABLE_LOAD, name, table); err != nil {
		return "", fmt.Errorf("load the verity table: %w", err)
	}
	reply, err := callMapper(control, unix.DM_DEV_SUSPEND, name, nil) // resumes, without DM_SUSPEND_FLAG
	if err != nil {
		return "", fmt.Errorf("start the verity device: %w", err)
	}
	return fmt.Sprintf("/dev/dm-%d", unix.Minor(reply.Dev)), nil
}

// callMapper sends one command to the device mapper, with a table of one target or with none.
func callMapper(control *os.File, command uintptr, name string, table []byte) (unix.DmIoctl, error) {
	header := unix.DmIoctl{
		Version:      [3]uint32{4},
		Flags:        unix.DM_READONLY_FLAG,
		Target_count: uint32(min(len(table), 1)),
		Data_start:   unix.SizeofDmIoctl,
		Data_size:    uint32(unix.SizeofDmIoctl + len(table)),
	}
	copy(header.Name[:], name)
	buf, err := binary.Append(nil, binary.NativeEndian, header)
	if err != nil {
		return header, err
	}
	buf = append(buf, table...)
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, control.Fd(), command, uintptr(unsafe.Pointer(&buf[0])))
	if errno != 0 {
		return header, errno
	}
	err = binary.Read(bytes.NewReader(buf), binary.NativeEndian, &header)
	return header, err
}

// Check reads all of an opened device. dm-verity alone would find a changed
// block only when something first needs it, which may be months after the boot.
func Check(device string) error {
	f, err := os.OpenFile(device, os.O_RDONLY|unix.O_DIRECT, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	// O_DIRECT needs an aligned buffer, which mmap gives.
	buf, err := unix.Mmap(-1, 0, 1<<20, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return err
	}
	readErr := readToEnd(f, buf)
	unmapErr := unix.Munmap(buf)
	return errors.Join(readErr, unmapErr)
}

// readToEnd takes a buffer of one MiB.
func readToEnd(device io.Reader, buf []byte) error {
	for mib := 0; ; mib++ {
		_, err := device.Read(buf)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("the root does not match its hash, in MiB %d: %w", mib, err)
		}
	}
}
