package efi

import (
	"bytes"
	"encoding/binary"
	"slices"
)

// Offer puts the option into the boot menu, in place of one with the same title. Unlike [Option.Prefer], it keeps the
// place that the option has in the boot order. A new one comes first.
func (o Option) Offer() error {
	n, err := chooseNumber(o.Title, Variable.Get)
	if err != nil {
		return err
	}
	if err := optionVariable(n).setIfChanged(o.encode()); err != nil {
		return err
	}
	number := binary.LittleEndian.AppendUint16(nil, uint16(n))
	order, _ := bootOrder.Get() // there may be none
	for other := range slices.Chunk(order, len(number)) {
		if bytes.Equal(other, number) {
			return nil
		}
	}
	return bootOrder.Set(moveToFront(order, number))
}
