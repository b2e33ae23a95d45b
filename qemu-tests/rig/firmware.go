package rig

import (
	"bytes"
	"encoding/binary"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/foxboron/go-uefi/efi/signature"
	"github.com/foxboron/go-uefi/efi/util"

	"github.com/keelson-os/keelson/cli/localcluster/qemu"
	"github.com/keelson-os/keelson/kernel/efi"
)

// A Firmware is the file in which OVMF keeps a machine's variables. Its methods do what the firmware's menu, or an
// update of the firmware, does to them.
type Firmware string

// Firmware turns the server off, and returns its variables.
func (s *Server) Firmware(t testing.TB) Firmware {
	t.Helper()
	s.Off(t)
	return Firmware(s.Hardware().File("firmware.fd"))
}

// FromTheFactory turns Secure Boot on, with Microsoft's keys.
func (f Firmware) FromTheFactory(t testing.TB) {
	t.Helper()
	code, err := qemu.Firmware()
	check(t, err)
	variables, err := os.ReadFile(strings.TrimSuffix(strings.Replace(code, "_CODE", "_VARS", 1), ".fd") + ".ms.fd")
	check(t, err)
	check(t, os.WriteFile(string(f), variables, 0o600))
}

// SetSecureBoot turns it on or off, and leaves the keys.
func (f Firmware) SetSecureBoot(t testing.TB, on bool) {
	t.Helper()
	value := []byte{0}
	if on {
		value[0] = 1
	}
	f.edit(t, "SecureBootEnable", func([]byte) []byte { return value })
}

// Trust adds a certificate to db.
func (f Firmware) Trust(t testing.TB, certificate []byte) {
	t.Helper()
	f.add(t, "db", signature.CERT_X509_GUID, certificate)
}

// Revoke adds a program's hash to dbx.
func (f Firmware) Revoke(t testing.TB, hash [32]byte) {
	t.Helper()
	f.add(t, "dbx", signature.CERT_SHA256_GUID, hash[:])
}

func (f Firmware) add(t testing.TB, variable string, kind util.EFIGUID, entry []byte) {
	t.Helper()
	lists := signature.NewSignatureDatabase()
	check(t, lists.Append(kind, *util.StringToGUID(efi.Keelson[1:]), entry))
	f.edit(t, variable, func(old []byte) []byte { return slices.Concat(old, lists.Bytes()) })
}

// A variableHeader is EDK II's AUTHENTICATED_VARIABLE_HEADER. The name and the data follow it.
type variableHeader struct {
	Magic              uint16
	State, _           uint8
	Attributes         uint32
	Authentication     [28]byte
	NameSize, DataSize uint32
	Vendor             [16]byte
}

// edit changes a variable as the firmware does: it appends a new record, and marks the old one as deleted.
func (f Firmware) edit(t testing.TB, name string, change func(old []byte) []byte) {
	t.Helper()
	const (
		firstRecord    = 0x48 + 28 // after the headers of the volume and of the store
		magic          = 0x55aa
		stateOffset    = 2
		added, deleted = 0x3f, 0x3d
	)
	store, err := os.ReadFile(string(f))
	check(t, err)
	var record []byte
	end, wanted := firstRecord, efi.UTF16(name)
	for {
		var h variableHeader
		size, err := binary.Decode(store[end:], binary.LittleEndian, &h)
		check(t, err)
		if h.Magic != magic {
			break
		}
		body := store[end+size:][:h.NameSize+h.DataSize]
		if h.State == added && bytes.Equal(body[:h.NameSize], wanted) {
			store[end+stateOffset] = deleted
			data := change(body[h.NameSize:])
			h.DataSize = uint32(len(data))
			header, err := binary.Append(nil, binary.LittleEndian, h)
			check(t, err)
			record = slices.Concat(header, wanted, data)
		}
		end = (end + size + len(body) + 3) &^ 3
	}
	if record == nil {
		t.Fatalf("the firmware has no variable %s", name)
	}
	copy(store[end:], record)
	check(t, os.WriteFile(string(f), store, 0o600))
}
