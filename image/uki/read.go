package uki

import (
	"bytes"
	"debug/pe"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/keelson-os/keelson/base/release"
	"github.com/keelson-os/keelson/storage/verity"
)

// The sections that Keelson adds, in their order.
const (
	OSRelease   = ".osrel"
	CommandLine = ".cmdline"
	Initramfs   = ".initrd"
	Kernel      = ".linux"
)

// Describe returns the release and the root that a kernel image starts. It reads only a small part of the image.
func Describe(image io.ReaderAt) (release.Release, verity.Root, error) {
	file, err := pe.NewFile(image)
	if err != nil {
		return release.Release{}, verity.Root{}, fmt.Errorf("the kernel image is not an EFI program: %w", err)
	}
	r, releaseErr := release.Parse(sectionText(file, OSRelease))
	root, rootErr := verity.Named(string(sectionText(file, CommandLine)))
	if err := errors.Join(releaseErr, rootErr); err != nil {
		return r, root, fmt.Errorf("the kernel image is not Keelson's: %w", err)
	}
	return r, root, nil
}

// sectionText returns as much of a short section as can be read. The caller's parser notices what is missing.
func sectionText(file *pe.File, name string) []byte {
	const maxText = 4096
	s := file.Section(name)
	if s == nil {
		return nil
	}
	data, _ := io.ReadAll(io.LimitReader(s.Open(), int64(min(s.VirtualSize, maxText))))
	return data
}

// Split is the inverse of [Build]. It drops any signature.
func Split(image []byte) (stub []byte, sections []Section, err error) {
	file, err := pe.NewFile(bytes.NewReader(image))
	if err != nil {
		return nil, nil, fmt.Errorf("the kernel image is not an EFI program: %w", err)
	}
	optional, ok := file.OptionalHeader.(*pe.OptionalHeader64)
	first := slices.IndexFunc(file.Sections, func(s *pe.Section) bool { return s.Name == OSRelease })
	if !ok || first < 1 || int(file.Sections[first].Offset) > len(image) {
		return nil, nil, errors.New("the kernel image is not Keelson's")
	}
	for _, s := range file.Sections[first:] {
		if int64(s.Offset)+int64(s.VirtualSize) > int64(len(image)) {
			return nil, nil, errors.New("the kernel image is cut short")
		}
		sections = append(sections, Section{s.Name, slices.Clip(image[s.Offset:][:s.VirtualSize])})
		optional.SizeOfInitializedData -= s.Size
	}
	stub = bytes.Clone(image[:file.Sections[first].Offset])
	// An image that is built from the stub with fewer sections must keep no trace of the others.
	entrySize := binary.Size(pe.SectionHeader32{})
	entries := headerAt(image) + binary.Size(file.FileHeader) + int(file.SizeOfOptionalHeader)
	end := entries + len(file.Sections)*entrySize
	if end > len(stub) {
		return nil, nil, errors.New("the kernel image's sections overlap its headers")
	}
	clear(stub[entries+first*entrySize : end])
	file.NumberOfSections = uint16(first)
	optional.DataDirectory[pe.IMAGE_DIRECTORY_ENTRY_SECURITY] = pe.DataDirectory{}
	return stub, sections, putHeaders(stub, file.FileHeader, optional)
}

// headerAt returns the offset of the COFF header, which follows the signature that the DOS header points to.
func headerAt(image []byte) int {
	return int(binary.LittleEndian.Uint32(image[0x3c:])) + len("PE\x00\x00")
}

func putHeaders(image []byte, header pe.FileHeader, optional *pe.OptionalHeader64) error {
	n, err := binary.Encode(image[headerAt(image):], binary.LittleEndian, header)
	if err != nil {
		return err
	}
	_, err = binary.Encode(image[headerAt(image)+n:], binary.LittleEndian, optional)
	return err
}
