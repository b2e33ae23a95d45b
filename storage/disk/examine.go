package disk

import (
	"bytes"
	"io"
	"slices"
)

// Content is the kind of thing that a disk holds, which decides whether Keelson may take it.
type Content int

// The kinds of content.
const (
	// Blank has nothing in its first and last MiB, where partition tables, filesystems and RAID sets
	// announce themselves.
	Blank Content = iota
	// Foreign is data that is not Keelson's.
	Foreign
	// System has Keelson's partitions, or is a half of a mirror that has.
	System
	// InstallerImage is a disk that installs Keelson.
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
		InstallerImage: "a Keelson installer image",
		Taken:          "holds a Keelson node's volumes or etcd data",
		Unreadable:     "cannot be read",
	}[c]
}

// IsKeelsons reports whether Keelson has made the content. Only a command that names such a disk may overwrite it.
func (c Content) IsKeelsons() bool { return c == System || c == InstallerImage || c == Taken }

// InstallerImageLabel names an installer image's partition, or its ISO 9660 volume.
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

// classify takes the disk's first and last MiB. The order of the cases matters: a disk whose table is lost may still
// hold volumes, and must not count as blank or foreign.
func classify(f *Watched, sector int64, head, tail []byte) Content {
	const isoLabelOffset = 16*2048 + 40
	table, err := readTable(f, sector)
	hasTable := err == nil
	hasWholeTable := hasTable && !table.RecoveredFromBackup
	switch {
	case !hasTable && bytes.HasPrefix(luksLabel(f, mib), []byte("keelson-")):
		return Taken
	case isZero(head) && isZero(tail), !hasWholeTable && firstTableWasInterrupted(f, head):
		return Blank
	case bytes.HasPrefix(head[isoLabelOffset:], []byte(InstallerImageLabel)):
		return InstallerImage
	case !hasTable && hasStateHeader(f) && bytes.HasPrefix(head, biosProgram()):
		return System
	case !hasTable:
		return Foreign
	case len(table.Partitions) == 1 && table.Partitions[0].Name == InstallerImageLabel:
		return InstallerImage
	case isOurs(table, sector), isHalf(table, sector):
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

// hasStateHeader looks where a plain system disk has its state partition, and where a half of a mirror has.
func hasStateHeader(f *Watched) bool {
	return luksLabel(f, Offset(State)) != nil || luksLabel(f, ArrayOffset+Offset(State)) != nil
}

// firstTableWasInterrupted recognises a disk that lost its power while Keelson wrote its first table: the table is not
// whole, and no volume was ever made.
func firstTableWasInterrupted(f *Watched, head []byte) bool {
	// The MBR's first entry has its type here. A GPT disk has the protective type.
	const typeOffset, protective = 450, 0xee
	if hasStateHeader(f) || luksLabel(f, mib) != nil {
		return false
	}
	return bytes.HasPrefix(head, biosProgram()) &&
		(head[typeOffset] == 0 || head[typeOffset] == protective) &&
		isZero(head[64<<10:])
}
