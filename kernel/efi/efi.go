// Package efi reads and writes the firmware's variables.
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

// The suffixes of variables' names: UEFI's own, its signature databases', systemd-boot's and Keelson's.
const (
	Global   = "-8be4df61-93ca-11d2-aa0d-00e098032b8c"
	Security = "-d719b2cb-3d3a-4596-a3bc-dad00e67656f"
	Loader   = "-4a67b082-0a4c-41cf-b6c7-440b29bb8c4f"
	Keelson  = "-6b65656c-736f-4e00-8000-000000000201"
)

const (
	persistent    = 0x07 // non-volatile, and seen both before and after the kernel starts
	authenticated = 0x20
)

// A Variable is a name with its suffix.
type Variable string

func (v Variable) path() string { return Path + "/" + string(v) }

// Get returns an [fs.ErrNotExist] for one that is not set.
func (v Variable) Get() ([]byte, error) {
	data, err := os.ReadFile(v.path())
	if err == nil && len(data) < 4 {
		err = fs.ErrNotExist
	}
	if err != nil {
		return nil, err
	}
	return data[4:], nil
}

// Text returns one that holds ASCII as UTF-16, or "".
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

// SetupMode reports whether the firmware takes new Secure Boot keys.
func SetupMode() bool { return Variable("SetupMode" + Global).isOn() }

// Set stores data. With none it deletes the variable.
func (v Variable) Set(data []byte) error { return v.write(persistent, data) }

// SetSigned stores data that begins with its signature.
func (v Variable) SetSigned(data []byte) error { return v.write(persistent|authenticated, data) }

// UTF16 returns text as variables hold it, with a final zero.
func UTF16(text string) (data []byte) {
	for _, unit := range utf16.Encode([]rune(text + "\x00")) {
		data = binary.LittleEndian.AppendUint16(data, unit)
	}
	return data
}
