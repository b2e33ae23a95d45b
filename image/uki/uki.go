// Package uki makes a unified kernel image: systemd's EFI stub, with the
// kernel, its command line and its initramfs added as sections.
package uki

import (
	"bytes"
	"debug/pe"
	"encoding/binary"
	"errors"
	"fmt"
)

const pageSize = 4096

// A Section is a named part of the image.
type Section struct {
	Name string
	Data []byte
}

// Build returns stub with the sections added, in order.
func Build(stub []byte, sections ...Section) ([]byte, error) {
	file, err := pe.NewFile(bytes.NewReader(stub))
	if err != nil {
		return nil, fmt.Errorf("read the EFI stub: %w", err)
	}
	optional, ok := file.OptionalHeader.(*pe.OptionalHeader64)
	if !ok {
		return nil, errors.New("the EFI stub is not a 64-bit program")
	}
	optionalAt := headerAt(stub) + binary.Size(file.FileHeader)
	entrySize := binary.Size(pe.SectionHeader32{})
	entryAt := optionalAt + int(file.SizeOfOptionalHeader) + len(file.Sections)*entrySize
	if entryAt+len(sections)*entrySize > int(optional.SizeOfHeaders) {
		return nil, errors.New("the EFI stub has no room for more sections")
	}
	var end, address uint32
	for _, s := range file.Sections {
		end, address = max(end, s.Offset+s.Size), max(address, s.VirtualAddress+s.VirtualSize)
	}
	// What follows the last section is the symbol table, which firmware does not read.
	out := bytes.Clone(stub[:end])
	file.PointerToSymbolTable, file.NumberOfSymbols = 0, 0
	for _, s := range sections {
		address = align(address, pageSize)
		entry := pe.SectionHeader32{
			VirtualAddress:   address,
			VirtualSize:      uint32(len(s.Data)),
			PointerToRawData: align(uint32(len(out)), optional.FileAlignment),
			SizeOfRawData:    align(uint32(len(s.Data)), optional.FileAlignment),
			Characteristics:  pe.IMAGE_SCN_CNT_INITIALIZED_DATA | pe.IMAGE_SCN_MEM_READ,
		}
		copy(entry.Name[:], s.Name)
		out = append(out, make([]byte, int(entry.PointerToRawData+entry.SizeOfRawData)-len(out))...)
		copy(out[entry.PointerToRawData:], s.Data)
		if _, err := binary.Encode(out[entryAt:], binary.LittleEndian, entry); err != nil {
			return nil, err
		}
		entryAt, address = entryAt+entrySize, address+entry.VirtualSize
		file.NumberOfSections++
		optional.SizeOfInitializedData += entry.SizeOfRawData
	}
	optional.SizeOfImage, optional.CheckSum = align(address, pageSize), 0
	return out, putHeaders(out, file.FileHeader, optional)
}

func align(n, to uint32) uint32 { return (n + to - 1) / to * to }
