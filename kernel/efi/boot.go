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
	Title, File string
	Number      uint32
	// Start and Size count sectors.
	Start, Size uint64
	GUID        uuid.UUID
}

// encode returns an EFI_LOAD_OPTION: UEFI 2.10, sections 3.1.3 and 10.3.5.
func (o Option) encode() []byte {
	le := binary.LittleEndian
	node := func(kind, subtype byte, content []byte) []byte {
		return append(le.AppendUint16([]byte{kind, subtype}, uint16(4+len(content))), content...)
	}
	guid := o.GUID // its first three fields are little-endian here
	slices.Reverse(guid[0:4])
	slices.Reverse(guid[4:6])
	slices.Reverse(guid[6:8])
	const media, hardDrive, filePath, gpt, byGUID, active = 4, 1, 4, 2, 2, 1
	partition := slices.Concat(
		le.AppendUint64(le.AppendUint64(le.AppendUint32(nil, o.Number), o.Start), o.Size),
		guid[:],
		[]byte{gpt, byGUID},
	)
	path := slices.Concat(
		node(media, hardDrive, partition),
		node(media, filePath, UTF16(strings.ReplaceAll(o.File, "/", `\`))),
		node(0x7f, 0xff, nil),
	)
	return slices.Concat(le.AppendUint16(le.AppendUint32(nil, active), uint16(len(path))), UTF16(o.Title), path)
}

// Prefer makes the option the next that is booted, and the first from then on. It replaces one with the same title.
func (o Option) Prefer() error {
	variable := func(n int) Variable { return Variable(fmt.Sprintf("Boot%04X%s", n, Global)) }
	chosen := -1
	for n := range 0x100 {
		if data, err := variable(n).Get(); err != nil && chosen < 0 {
			chosen = n
		} else if len(data) > 6 && bytes.HasPrefix(data[6:], UTF16(o.Title)) {
			chosen = n
			break
		}
	}
	if chosen < 0 {
		return errors.New("the firmware's boot menu is full")
	}
	number := binary.LittleEndian.AppendUint16(nil, uint16(chosen))
	order := slices.Clone(number)
	old, _ := Variable("BootOrder" + Global).Get() // there may be none
	for other := range slices.Chunk(old, 2) {
		if !bytes.Equal(other, number) {
			order = append(order, other...)
		}
	}
	if err := variable(chosen).ensure(o.encode()); err != nil {
		return err
	}
	if err := Variable("BootOrder" + Global).ensure(order); err != nil {
		return err
	}
	return Variable("BootNext" + Global).Set(number)
}

// ensure spares the flash memory a write that would change nothing.
func (v Variable) ensure(data []byte) error {
	if old, _ := v.Get(); bytes.Equal(old, data) {
		return nil
	}
	return v.Set(data)
}
