// Package imagetest makes the parts of a tiny image, for tests that boot nothing.
package imagetest

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"debug/pe"
	"encoding/binary"
	"fmt"
	"testing"
	"time"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/release"
	"github.com/keelson-os/keelson/image/signing"
	"github.com/keelson-os/keelson/image/uki"
	"github.com/keelson-os/keelson/storage/verity"
)

// Must ends the test at an error.
func Must(t testing.TB, errs ...error) {
	t.Helper()
	for _, err := range errs {
		if err != nil {
			t.Fatal(err)
		}
	}
}

// Release returns the release that [Parts] makes.
func Release() release.Release {
	return release.Release{
		Version:           "tiny",
		KubernetesVersion: "v1.37.2",
		Built:             time.Unix(1e9, 0).UTC(),
		Stored:            release.Stored,
	}
}

// Program returns an EFI program with one section, of zeros.
func Program(t testing.TB) []byte {
	t.Helper()
	const size, headers, at = 0x600, 0x400, 0x40
	program := make([]byte, size)
	copy(program, "MZ")
	program[0x3c] = at
	out := bytes.NewBufferString("PE\x00\x00")
	optional := pe.OptionalHeader64{
		Magic:               0x20b,
		SectionAlignment:    4096,
		FileAlignment:       512,
		SizeOfHeaders:       headers,
		SizeOfImage:         0x2000,
		Subsystem:           pe.IMAGE_SUBSYSTEM_EFI_APPLICATION,
		NumberOfRvaAndSizes: 16,
	}
	header := pe.FileHeader{
		Machine:              pe.IMAGE_FILE_MACHINE_AMD64,
		NumberOfSections:     1,
		SizeOfOptionalHeader: uint16(binary.Size(optional)),
	}
	section := pe.SectionHeader32{
		Name:             [8]byte{'.', 't'},
		VirtualAddress:   4096,
		VirtualSize:      size - headers,
		PointerToRawData: headers,
		SizeOfRawData:    size - headers,
	}
	Must(t, binary.Write(out, binary.LittleEndian, header))
	Must(t, binary.Write(out, binary.LittleEndian, optional))
	Must(t, binary.Write(out, binary.LittleEndian, section))
	copy(program[at:], out.Bytes())
	return program
}

// Parts returns a kernel image, and the slot that it names.
func Parts(t testing.TB) (kernel, slot []byte) {
	t.Helper()
	filesystem := bytes.Repeat([]byte("root"), 3*verity.BlockSize/4)
	tree, root, err := verity.Tree(filesystem)
	Must(t, err)
	kernel, err = uki.Build(Program(t),
		uki.Section{Name: uki.OSRelease, Data: Release().OSRelease()},
		uki.Section{Name: uki.CommandLine, Data: fmt.Appendf(nil, "quiet %s=%s", layout.RootHashParameter, root)},
		uki.Section{Name: uki.Loader, Data: Loader(t, "tiny")},
		uki.Section{Name: uki.Initramfs, Data: []byte("init")},
		uki.Section{Name: uki.Kernel, Data: []byte("linux")},
	)
	Must(t, err)
	return kernel, append(filesystem, tree...)
}

// Key returns a new image key.
func Key(t testing.TB) signing.Key {
	t.Helper()
	private, err := rsa.GenerateKey(rand.Reader, 2048)
	Must(t, err)
	key, err := signing.SelfCertified(private)
	Must(t, err)
	return key
}
