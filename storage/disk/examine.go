package disk

import (
	"bytes"
	"io"
	"slices"

	"github.com/diskfs/go-diskfs/partition/gpt"
)

// Content is what a disk holds, as far as taking it for Keelson goes.
type Content int

// The kinds of content.
const (
	// Blank has nothing in its first and last MiB, where partition tables, filesystems and RAID sets
	// announce themselves.
	Blank Content = iota
	// Foreign is data that is not Keelson's.
	Foreign
	// System has Keelson's partitions.
	System
	// InstallerImage is one that installs Keelson.
	InstallerImage
	// Taken is some node's further disk, even if its partition table is lost.
	Taken
	// Unreadable may be any of the others.
	Unreadable
)

func (c Content) String() string {
	return [...]string{
		Blank:          "blank",
		Foreign:        "holds data",
		System:         "holds Keelson",
		InstallerImage: "a Keelson medium",
		Taken:          "holds a Keelson node's volumes or etcd data",
		Unreadable:     "cannot be read",
	}[c]
}

// Marked reports whether Keelson has made the content.
func (c Content) Marked() bool { return c == System || c == InstallerImage || c == Taken }

// InstallerImageLabel names a medium's partition, or its ISO 9660 volume.
const InstallerImageLabel = "KEELSON_MEDIUM"

// Examine returns what a disk holds. With an error, that is [Unreadable].
func Examine(f Device, sector int64) (Content, error) {
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return Unreadable, err
	}
	head, tail := make([]byte, mib), make([]byte, mib)
	if _, err := f.ReadAt(head, 0); err != nil {
		return Unreadable, err
	}
	if _, err := f.ReadAt(tail, size-mib); err != nil {
		return Unreadable, err
	}
	watched := &Watched{Device: f}
	content := classify(watched, sector, head, tail)
	if watched.Err != nil {
		return Unreadable, watched.Err
	}
	return content, nil
}

func classify(f *Watched, sector int64, head, tail []byte) Content {
	const isoLabelAt = 16*2048 + 40
	table, err := gpt.Read(f, int(sector), int(sector))
	found := err == nil
	whole := found && !table.RecoveredFromBackup
	switch {
	case !found && bytes.HasPrefix(luksLabel(f, mib), []byte("keelson-")):
		return Taken
	case isZero(head) && isZero(tail), !whole && cutShort(f, head):
		return Blank
	case bytes.HasPrefix(head[isoLabelAt:], []byte(InstallerImageLabel)):
		return InstallerImage
	case !found && luksLabel(f, Offset(State)) != nil && bytes.HasPrefix(head, biosProgram()):
		return System
	case !found:
		return Foreign
	case len(table.Partitions) == 1 && table.Partitions[0].Name == InstallerImageLabel:
		return InstallerImage
	case isOurs(table, sector):
		return System
	case isFurther(table):
		return Taken
	}
	return Foreign
}

func isZero(data []byte) bool { return !slices.ContainsFunc(data, func(b byte) bool { return b != 0 }) }

// luksLabel returns the label field of the LUKS2 header at offset, or nil if there is no header.
func luksLabel(f *Watched, offset int64) []byte {
	const labelAt, labelSize = 24, 48
	start := make([]byte, labelAt+labelSize)
	_, _ = f.ReadAt(start, offset) // f remembers a failure, and a small disk ends before the state partition
	if !bytes.HasPrefix(start, []byte("LUKS")) {
		return nil
	}
	return start[labelAt:]
}

// cutShort recognises a disk that lost its power while Keelson wrote its first table: the table is not whole,
// and no volume was ever made.
func cutShort(f *Watched, head []byte) bool {
	const typeAt, protective = 450, 0xee
	if luksLabel(f, Offset(State)) != nil || luksLabel(f, mib) != nil {
		return false
	}
	return bytes.HasPrefix(head, biosProgram()) &&
		(head[typeAt] == 0 || head[typeAt] == protective) &&
		isZero(head[64<<10:])
}
