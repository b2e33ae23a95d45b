package efi

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/uuid"
)

// An Option is an entry of the firmware's boot menu: a program on a GPT partition.
type Option struct {
	Title string
	// File is the program's path on the partition.
	File string
	// Number, Start, Size and GUID identify the partition. Start and Size count sectors.
	Number      uint32
	Start, Size uint64
	GUID        uuid.UUID
}

const (
	bootOrder Variable = "BootOrder" + Global
	bootNext  Variable = "BootNext" + Global
	// maxOptions is how many entries of the boot menu are searched.
	maxOptions = 0x100
	// titleOffset is where the title begins in an encoded option, after its attributes and the length of its path.
	titleOffset = 6
)

// encode returns an EFI_LOAD_OPTION, as in UEFI 2.10, section 3.1.3.
func (o Option) encode() []byte {
	const active = 1
	path := o.devicePath()
	header := binary.LittleEndian.AppendUint32(nil, active)
	header = binary.LittleEndian.AppendUint16(header, uint16(len(path)))
	return slices.Concat(header, UTF16(o.Title), path)
}

// devicePath names the partition and the file, as in UEFI 2.10, section 10.3.5.
func (o Option) devicePath() []byte {
	const (
		storageType, hardDriveSubtype, fileSubtype = 4, 1, 4
		endType, endSubtype                        = 0x7f, 0xff
		gptTable, guidSignature                    = 2, 2
	)
	guid := o.GUID // its first three fields are little-endian here
	slices.Reverse(guid[0:4])
	slices.Reverse(guid[4:6])
	slices.Reverse(guid[6:8])

	partition := binary.LittleEndian.AppendUint32(nil, o.Number)
	partition = binary.LittleEndian.AppendUint64(partition, o.Start)
	partition = binary.LittleEndian.AppendUint64(partition, o.Size)
	partition = append(partition, guid[:]...)
	partition = append(partition, gptTable, guidSignature)
	return slices.Concat(
		pathNode(storageType, hardDriveSubtype, partition),
		pathNode(storageType, fileSubtype, UTF16(strings.ReplaceAll(o.File, "/", `\`))),
		pathNode(endType, endSubtype, nil),
	)
}

func pathNode(kind, subtype byte, content []byte) []byte {
	const headerSize = 4
	header := binary.LittleEndian.AppendUint16([]byte{kind, subtype}, uint16(headerSize+len(content)))
	return append(header, content...)
}

// Prefer makes the option the next that is booted, and the first from then on. It replaces one with the same title.
func (o Option) Prefer() error {
	n, err := chooseNumber(o.Title, Variable.Get)
	if err != nil {
		return err
	}
	number := binary.LittleEndian.AppendUint16(nil, uint16(n))
	oldOrder, _ := bootOrder.Get() // there may be none
	if err := optionVariable(n).setIfChanged(o.encode()); err != nil {
		return err
	}
	if err := bootOrder.setIfChanged(moveToFront(oldOrder, number)); err != nil {
		return err
	}
	return bootNext.Set(number)
}

func optionVariable(n int) Variable { return Variable(fmt.Sprintf("Boot%04X%s", n, Global)) }

// chooseNumber returns the number of the option with that title, or else the first number that is free.
func chooseNumber(title string, get func(Variable) ([]byte, error)) (int, error) {
	free := -1
	for n := range maxOptions {
		data, err := get(optionVariable(n))
		if len(data) > titleOffset && bytes.HasPrefix(data[titleOffset:], UTF16(title)) {
			return n, nil
		}
		if err != nil && free < 0 {
			free = n
		}
	}
	if free < 0 {
		return 0, errors.New("the firmware's boot menu is full")
	}
	return free, nil
}

// moveToFront returns a boot order, which is a list of two-byte numbers, that has number first and only there.
func moveToFront(order, number []byte) []byte {
	moved := slices.Clone(number)
	for other := range slices.Chunk(order, len(number)) {
		if !bytes.Equal(other, number) {
			moved = append(moved, other...)
		}
	}
	return moved
}

// setIfChanged spares the flash memory a write that would change nothing.
func (v Variable) setIfChanged(data []byte) error {
	if old, _ := v.Get(); bytes.Equal(old, data) {
		return nil
	}
	return v.Set(data)
}
