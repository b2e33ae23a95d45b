package smart

import (
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// commandTimeout is in milliseconds. It is long, since the kernel resets a disk that has missed it.
const commandTimeout = 60_000

// A device is a disk's device file, through which the kernel passes commands on.
type device struct{ *os.File }

// openDevice opens it for reading, since udev examines a disk again that was open for writing.
func openDevice(path string) (device, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	return device{f}, err
}

// nvmeCommand is the kernel's struct nvme_passthru_cmd.
type nvmeCommand struct {
	opcode    uint8
	_         [3]uint8
	namespace uint32
	_         [2]uint64
	data      *byte
	_         uint32
	length    uint32
	dword10   uint32
	_         [5]uint32
	timeout   uint32
	_         uint32
}

func (d device) nvmeHealthLog() (*nvmeLog, error) {
	const (
		getLogPage    = 0x02
		healthPage    = 0x02
		allNamespaces = 0xffffffff
	)
	log := new(nvmeLog)
	command := nvmeCommand{opcode: getLogPage, namespace: allNamespaces, dword10: uint32(len(log)/4-1)<<16 | healthPage}
	err := d.nvmeAdmin(command, log[:])
	return log, err
}

// IdentifyNamespace returns the structure in which an NVMe disk describes itself.
func IdentifyNamespace(path string) ([]byte, error) {
	const (
		namespaceID = 0x4e40 // _IO('N', 0x40)
		identify    = 0x06
	)
	d, err := openDevice(path)
	if err != nil {
		return nil, err
	}
	defer d.Close()
	id, _, errno := unix.Syscall(unix.SYS_IOCTL, d.Fd(), namespaceID, 0)
	if errno != 0 {
		return nil, errno
	}
	data := make([]byte, 4096)
	err = d.nvmeAdmin(nvmeCommand{opcode: identify, namespace: uint32(id)}, data)
	return data, err
}

// nvmeAdmin sends a command that fills in data.
func (d device) nvmeAdmin(command nvmeCommand, data []byte) error {
	const adminCommand = 0xc0484e41 // _IOWR('N', 0x41, struct nvme_passthru_cmd)
	command.data, command.length, command.timeout = &data[0], uint32(len(data)), commandTimeout
	status, _, errno := unix.Syscall(unix.SYS_IOCTL, d.Fd(), adminCommand, uintptr(unsafe.Pointer(&command)))
	switch {
	case errno != 0:
		return errno
	case status != 0:
		return errRefused
	}
	return nil
}

// scsiRequest is the kernel's struct sg_io_hdr.
type scsiRequest struct {
	interfaceID, direction   int32
	commandLength, senseRoom uint8
	_                        uint16
	dataLength               uint32
	data, command, sense     *byte
	timeout                  uint32
	_                        [2]uint32
	_                        uintptr
	status                   uint8
	_                        [2]uint8
	senseLength              uint8
	hostStatus               uint16
	_                        uint16
	_                        [3]uint32
}

// A sender sends a SCSI command, which may fill in data. It returns the sense data if the disk has answered with a
// check condition, and otherwise nil.
type sender func(command, data []byte) (sense []byte, err error)

func (d device) scsi(command, data []byte) ([]byte, error) {
	const (
		sgIO               = 0x2285
		noData, fromDevice = -1, -3
		checkCondition     = 0x02
	)
	sense := make([]byte, 64)
	request := scsiRequest{
		interfaceID:   'S',
		direction:     noData,
		commandLength: uint8(len(command)),
		senseRoom:     uint8(len(sense)),
		command:       &command[0],
		sense:         &sense[0],
		timeout:       commandTimeout,
	}
	if len(data) > 0 {
		request.direction, request.data, request.dataLength = fromDevice, &data[0], uint32(len(data))
	}
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, d.Fd(), sgIO, uintptr(unsafe.Pointer(&request)))
	switch {
	case errno != 0:
		return nil, errno
	case request.status == checkCondition:
		return sense[:request.senseLength], nil
	case request.status != 0 || request.hostStatus != 0:
		return nil, fmt.Errorf("the disk's status is %#x, and its adapter's %#x", request.status, request.hostStatus)
	}
	return nil, nil
}

// fetch returns the data of a command that must succeed.
func (send sender) fetch(command []byte, size int) ([]byte, error) {
	data := make([]byte, size)
	sense, err := send(command, data)
	if err != nil {
		return nil, err
	}
	if sense != nil {
		return nil, errRefused
	}
	return data, nil
}
