package disk

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"unicode"
	"unsafe"

	"github.com/diskfs/go-diskfs/partition/gpt"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/kernel/efi"
)

// BootedVariable is the environment variable in which the initramfs tells
// PID 1 which disk was booted.
const BootedVariable = "KEELSON_DISK"

// A Disk is a whole block device.
type Disk struct {
	Path string
	// Refusal is set for a system disk of which only the slots may be used, and says why.
	Refusal error
	mu      sync.Mutex // orders changes to the table
}

// ErrNotFound is returned by [Booted] until the disk has appeared.
var ErrNotFound = errors.New("the disk that was booted has not appeared")

// Booted finds the disk that holds the partition which the boot loader came from. It needs efivarfs to be mounted.
func Booted() (*Disk, error) {
	guid := efi.Variable("LoaderDevicePartUUID" + efi.Loader).Text()
	if guid == "" {
		return nil, ErrUnnamed
	}
	devices, _ := filepath.Glob("/sys/block/*") // the pattern is valid
	var found []string
	for _, device := range devices {
		d := Disk{Path: "/dev/" + filepath.Base(device)}
		if strings.EqualFold(d.firstPartitionGUID(), guid) {
			found = append(found, d.Path)
		}
	}
	switch len(found) {
	case 0:
		return nil, ErrNotFound
	case 1:
		return &Disk{Path: found[0]}, nil
	default:
		return nil, fmt.Errorf("%s are copies of one disk; remove all but one", strings.Join(found, " and "))
	}
}

// firstPartitionGUID returns "" for a disk that has no partition, or that cannot be read.
func (d *Disk) firstPartitionGUID() (guid string) {
	_ = d.Open(os.O_RDONLY, func(f *os.File, sector int64) error {
		table, err := readTable(f, sector)
		if err == nil && len(table.Partitions) > 0 {
			guid = table.Partitions[0].GUID
		}
		return err
	})
	return guid
}

// Partition returns the device file of a partition.
func (d *Disk) Partition(number int) string {
	if unicode.IsDigit(rune(d.Path[len(d.Path)-1])) {
		return d.Path + "p" + strconv.Itoa(number)
	}
	return d.Path + strconv.Itoa(number)
}

// Open calls use with the open device and the size of its sectors. Calls on one Disk take turns.
func (d *Disk) Open(flag int, use func(f *os.File, sector int64) error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	f, err := os.OpenFile(d.Path, flag, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	sector, err := unix.IoctlGetInt(int(f.Fd()), unix.BLKSSZGET)
	if err != nil {
		return fmt.Errorf("%s: %w", d.Path, err)
	}
	if err := use(f, int64(sector)); err != nil {
		return fmt.Errorf("%s: %w", d.Path, err)
	}
	return nil
}

// Service returns the service "disk". It provides d once that has all its partitions.
func (d *Disk) Service(devices graph.Key, out *graph.Value[*Disk]) graph.Service {
	run := func(ctx context.Context) error {
		if d.Refusal != nil {
			graph.Trouble(ctx, d.Refusal)
			<-ctx.Done()
			return nil //nolint:nilerr // it is reported above, and a restart would change nothing
		}
		if err := d.Open(os.O_RDWR, d.ensurePartitions); err != nil {
			return err
		}
		out.Provide(ctx, d)
		return nil
	}
	return graph.Service{
		Name:        "disk",
		Description: "Fills the system disk with the state and data partitions",
		Reason:      reason.SystemDiskFailed,
		Needs:       graph.Keys(devices),
		Provides:    graph.Keys(out),
		Run:         run,
	}
}

// ensurePartitions has the state and data partitions fill the disk and tells the kernel of them, as far as needed.
func (d *Disk) ensurePartitions(f *os.File, sector int64) error {
	table, err := complete(f, sector)
	if err != nil {
		return err
	}
	if err := grow(f, table, sector); err != nil {
		return err
	}
	if err := d.addToKernel(f, table.Partitions[State-1], sector); err != nil {
		return err
	}
	return d.addToKernel(f, table.Partitions[Data-1], sector)
}

// addToKernel tells the kernel of one partition, since it will not reread the table of the disk that the root is on.
func (d *Disk) addToKernel(f *os.File, p *gpt.Partition, sector int64) error {
	partition := unix.BlkpgPartition{
		Start:  int64(p.Start) * sector,
		Length: int64(p.End-p.Start+1) * sector,
		Pno:    int32(p.Index),
	}
	operation := int32(unix.BLKPG_ADD_PARTITION)
	if _, err := os.Stat(d.Partition(p.Index)); err == nil {
		operation = unix.BLKPG_RESIZE_PARTITION // which changes nothing unless it has grown
	}
	arg := unix.BlkpgIoctlArg{
		Op:      operation,
		Datalen: int32(unsafe.Sizeof(partition)),
		Data:    (*byte)(unsafe.Pointer(&partition)),
	}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, f.Fd(), unix.BLKPG, uintptr(unsafe.Pointer(&arg))); errno != 0 {
		return fmt.Errorf("tell the kernel of partition %d: %w", p.Index, errno)
	}
	return nil
}

func reread(f *os.File) error {
	return os.NewSyscallError("reread the partition table", unix.IoctlSetInt(int(f.Fd()), unix.BLKRRPART, 0))
}

// readKnown returns the table of a system disk or of a further disk, and refuses any other.
func readKnown(f *os.File, sector int64) (*gpt.Table, error) {
	if table, err := readTable(f, sector); err == nil && isFurther(table) {
		return table, nil
	}
	return readOurs(f, sector)
}

// Unformatted reports whether a partition has never been completely formatted.
func (d *Disk) Unformatted(number int) (isUnformatted bool, err error) {
	err = d.Open(os.O_RDONLY, func(f *os.File, sector int64) error {
		table, err := readKnown(f, sector)
		if err != nil {
			return err
		}
		isUnformatted = table.Partitions[number-1].Attributes&unformatted != 0
		return nil
	})
	return isUnformatted, err
}

// SetFormatted records that a partition must never be formatted again.
func (d *Disk) SetFormatted(number int) error {
	return d.Open(os.O_RDWR, func(f *os.File, sector int64) error {
		table, err := readKnown(f, sector)
		if err != nil {
			return err
		}
		table.Partitions[number-1].Attributes &^= unformatted
		return rewrite(f, table)
	})
}

// Destroy gives up the state and data partitions in one write of the table, and then erases their keys. A volume that
// is mounted keeps working until it is unmounted.
func (d *Disk) Destroy() error {
	if d.Refusal != nil {
		return d.Refusal
	}
	return d.Open(os.O_RDWR, func(f *os.File, sector int64) error {
		table, err := complete(f, sector)
		if err != nil {
			return err
		}
		table.Partitions[State-1].Attributes |= unformatted
		table.Partitions[Data-1].Attributes |= unformatted
		if err := rewrite(f, table); err != nil {
			return err
		}
		stateErr := eraseHeader(f, Offset(State))
		dataErr := eraseHeader(f, Offset(Data))
		return errors.Join(stateErr, dataErr)
	})
}
