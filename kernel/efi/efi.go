// Package efi reads and writes the UEFI firmware's variables, through efivarfs.
package efi

import (
	"bytes"
	"encoding/binary"
	"io/fs"
	"os"
	"strings"
	"unicode/utf16"
)

// Path is where efivarfs is mounted. It is read-only but for the moment of a write.
const Path = "/sys/firmware/efi/efivars"

// A variable's name ends in the GUID of its vendor. These are the suffixes for UEFI itself, its signature databases,
// systemd-boot and Keelson.
const (
	Global   = "-8be4df61-93ca-11d2-aa0d-00e098032b8c"
	Security = "-d719b2cb-3d3a-4596-a3bc-dad00e67656f"
	Loader   = "-4a67b082-0a4c-41cf-b6c7-440b29bb8c4f"
	Keelson  = "-6b65656c-736f-4e00-8000-000000000201"
)

// These are bits of a variable's attributes.
const (
	persistent    = 0x07 // non-volatile, and seen both before and after the kernel starts
	authenticated = 0x20
)

// attributesSize is the length of the attributes, which efivarfs puts before a variable's content.
const attributesSize = 4

// A Variable is the name of a variable, with its vendor's suffix.
type Variable string

func (v Variable) path() string { return Path + "/" + string(v) }

// Get returns the variable's content, or an [fs.ErrNotExist] if it is not set.
func (v Variable) Get() ([]byte, error) {
	data, err := os.ReadFile(v.path())
	if err != nil {
		return nil, err
	}
	if len(data) < attributesSize {
		return nil, fs.ErrNotExist
	}
	return data[attributesSize:], nil
}

// Text returns the content of a variable that holds ASCII text as UTF-16, or "" if it cannot be read.
func (v Variable) Text() string {
	data, _ := v.Get()
	return strings.ReplaceAll(string(data), "\x00", "")
}

func (v Variable) isOn() bool {
	data, _ := v.Get()
	return bytes.Equal(data, []byte{1})
}

// SecureBoot reports whether the firmware checked the signatures of what it started.
func SecureBoot() bool { return Variable("SecureBoot" + Global).isOn() }

// SetupMode reports whether the firmware accepts new Secure Boot keys without a signature by the old ones.
func SetupMode() bool { return Variable("SetupMode" + Global).isOn() }

// Set stores data in the variable. Empty data deletes the variable.
func (v Variable) Set(data []byte) error { return v.write(persistent, data) }

// SetSigned stores data that begins with its signature, as the Secure Boot variables demand.
func (v Variable) SetSigned(data []byte) error { return v.write(persistent|authenticated, data) }

// UTF16 returns text as variables hold it, with a final zero.
func UTF16(text string) (data []byte) {
	for _, unit := range utf16.Encode([]rune(text + "\x00")) {
		data = binary.LittleEndian.AppendUint16(data, unit)
	}
	return data
}
