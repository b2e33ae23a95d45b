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

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/kernel/efi"
)

// BootedVariable is the environment variable in which the initramfs tells
// PID 1 which disk was booted.
const BootedVariable = "KEELSON_DISK"

// A Disk is a whole block device.
type Disk struct {
	Path string
	mu   sync.Mutex // orders changes to the table
}

// ErrNotFound is returned by [Booted] until the disk has appeared.
var ErrNotFound = errors.New("the disk that was booted has not appeared")

// Booted finds the disk that holds the partition which the boot loader came
// from. efivarfs must be mounted.
func Booted() (*Disk, error) {
	want := efi.Variable("LoaderDevicePartUUID" + efi.Loader).Text()
	if want == "" {
		return nil, errors.New("the boot loader did not say which disk it came from")
	}
	devices, _ := filepath.Glob("/sys/block/*")
	var found []string
	for _, device := range devices {
		d := Disk{Path: "/dev/" + filepath.Base(device)}
		_ = d.Open(os.O_RDONLY, func(f *os.File, sector int64) error { // an unreadable disk is not ours
			table, err := gpt.Read(f, int(sector), int(sector))
			if err == nil && len(table.Partitions) > 0 && strings.EqualFold(table.Partitions[0].GUID, want) {
				found = append(found, d.Path)
			}
			return err
		})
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

// Partition returns the device file of a partition.
func (d *Disk) Partition(number int) string {
	if unicode.IsDigit(rune(d.Path[len(d.Path)-1])) {
		return d.Path + "p" + strconv.Itoa(number)
	}
	return d.Path + strconv.Itoa(number)
}

// Open calls use with the device and the size of its sectors.
func (d *Disk) Open(flag int, use func(f *os.File, sector int64) error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	f, err := os.OpenFile(d.Path, flag, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	sector, err := unix.IoctlGetInt(int(f.Fd()), unix.BLKSSZGET)
	if err == nil {
		err = use(f, int64(sector))
	}
	if err != nil {
		return fmt.Errorf("%s: %w", d.Path, err)
	}
	return nil
}

// Service is the service "disk". It provides d once it has all its partitions.
func (d *Disk) Service(devices graph.Key, out *graph.Value[*Disk]) graph.Service {
	return graph.Service{
		Name:     "disk",
		Needs:    graph.Keys(devices),
		Provides: graph.Keys(out),
		Run: func(ctx context.Context) error {
			err := d.Open(os.O_RDWR, func(f *os.File, sector int64) error {
				table, err := complete(f, sector)
				if err != nil {
					return err
				}
				if err := d.announce(f, table.Partitions[State-1], sector); err != nil {
					return err
				}
				return d.announce(f, table.Partitions[Data-1], sector)
			})
			if err == nil {
				out.Provide(ctx, d)
			}
			return err
		},
	}
}

// announce adds a partition to the kernel, which will not reread the table of
// a disk that the root is on.
func (d *Disk) announce(f *os.File, p *gpt.Partition, sector int64) error {
	if _, err := os.Stat(d.Partition(p.Index)); err == nil {
		return nil
	}
	partition := unix.BlkpgPartition{
		Start:  int64(p.Start) * sector,
		Length: int64(p.End-p.Start+1) * sector,
		Pno:    int32(p.Index),
	}
	arg := unix.BlkpgIoctlArg{
		Op:      unix.BLKPG_ADD_PARTITION,
		Datalen: int32(unsafe.Sizeof(partition)),
		Data:    (*byte)(unsafe.Pointer(&partition)),
	}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, f.Fd(), unix.BLKPG, uintptr(unsafe.Pointer(&arg))); errno != 0 {
		return fmt.Errorf("add partition %d: %w", p.Index, errno)
	}
	return nil
}

func reread(f *os.File) error {
	return os.NewSyscallError("reread the partition table", unix.IoctlSetInt(int(f.Fd()), unix.BLKRRPART, 0))
}

// readKnown is readOurs for a disk that may be a further one.
func readKnown(f *os.File, sector int64) (*gpt.Table, error) {
	if table, err := gpt.Read(f, int(sector), int(sector)); err == nil && isFurther(table) {
		return table, nil
	}
	return readOurs(f, sector)
}

// Unformatted reports whether a partition has never been completely formatted.
func (d *Disk) Unformatted(number int) (yes bool, err error) {
	err = d.Open(os.O_RDONLY, func(f *os.File, sector int64) error {
		table, err := readKnown(f, sector)
		yes = err == nil && table.Partitions[number-1].Attributes&unformatted != 0
		return err
	})
	return yes, err
}

// MarkFormatted records that a partition must never be formatted again.
func (d *Disk) MarkFormatted(number int) error {
	return d.Open(os.O_RDWR, func(f *os.File, sector int64) error {
		table, err := readKnown(f, sector)
		if err != nil {
			return err
		}
		table.Partitions[number-1].Attributes &^= unformatted
		return rewrite(f, table)
	})
}

// Destroy gives up state and data in one write of the table, and erases their keys. What is mounted works on until it is unmounted.
func (d *Disk) Destroy() error {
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
		stateErr := erase(f, Offset(State))
		dataErr := erase(f, Offset(Data))
		return errors.Join(stateErr, dataErr)
	})
}
