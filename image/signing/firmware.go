package signing

import (
	"bytes"
	"crypto/x509"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/foxboron/go-uefi/efi/signature"
	"github.com/foxboron/go-uefi/efi/util"
	"github.com/foxboron/go-uefi/efivar"

	"github.com/keelson-os/keelson/kernel/efi"
)

// The firmware's lists of certificates say who may sign programs, who may change that list, and who owns the machine.
const (
	Database     = efi.Variable("db" + efi.Security)
	ExchangeKeys = efi.Variable("KEK" + efi.Global)
	PlatformKey  = efi.Variable("PK" + efi.Global)
)

// Variables returns the three lists in the order in which they are written. A key in a later one may change an earlier
// one.
func Variables() []efi.Variable { return []efi.Variable{Database, ExchangeKeys, PlatformKey} }

// Name returns db, KEK or PK.
func Name(v efi.Variable) string {
	name, _, _ := strings.Cut(string(v), "-")
	return name
}

// Firmware is the content of each of the [Variables].
type Firmware map[efi.Variable][]byte

// ReadFirmware reads this machine's variables. One that is not set is empty.
func ReadFirmware() (Firmware, error) {
	f := Firmware{}
	for _, v := range Variables() {
		content, err := v.Get()
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		f[v] = content
	}
	return f, nil
}

// An Entry is a certificate in one of the variables.
type Entry struct {
	*x509.Certificate
	// Data is its EFI_SIGNATURE_DATA, as the firmware measures it.
	Data  []byte
	owner util.EFIGUID
}

// ParseEntry reads an EFI_SIGNATURE_DATA that holds a certificate.
func ParseEntry(data []byte) (*x509.Certificate, error) {
	return x509.ParseCertificate(data[min(len(data), int(util.SizeofEFIGUID)):])
}

// Entries returns the certificates in a variable.
func (f Firmware) Entries(v efi.Variable) (all []Entry, err error) {
	lists, err := signature.ReadSignatureDatabase(bytes.NewReader(f[v]))
	if err != nil {
		return nil, fmt.Errorf("read the firmware's %s: %w", Name(v), err)
	}
	for _, list := range lists {
		for _, entry := range list.Signatures {
			if certificate, err := x509.ParseCertificate(entry.Data); err == nil {
				all = append(all, Entry{certificate, entry.Bytes(), entry.Owner})
			}
		}
	}
	return all, nil
}

// Trusting returns the names of the variables that hold one of the keys, which are in PKIX DER.
func (f Firmware) Trusting(keys ...[]byte) (names []string, err error) {
	for _, v := range Variables() {
		entries, err := f.Entries(v)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(entries, func(e Entry) bool { return HasKey(e.Certificate, keys...) }) {
			names = append(names, Name(v))
		}
	}
	return names, nil
}

// ErrUntrusted is returned for a program that the firmware would not start.
var ErrUntrusted = errors.New("the firmware has Secure Boot on, " +
	"and does not trust the key that signed the kernel image")

// TrustingEntry returns the entry of [Database] for which the firmware would start a program with these signers.
func (f Firmware) TrustingEntry(signers []*x509.Certificate) (Entry, error) {
	entries, err := f.Entries(Database)
	if err != nil {
		return Entry{}, err
	}
	for _, signer := range signers {
		i := slices.IndexFunc(entries, func(e Entry) bool {
			return HasKey(e.Certificate, signer.RawSubjectPublicKeyInfo) && e.SerialNumber.Cmp(signer.SerialNumber) == 0
		})
		if i >= 0 {
			return entries[i], nil
		}
	}
	return Entry{}, ErrUntrusted
}

// CheckTrusted returns an error unless firmware with this content of [Database] would start a program.
func CheckTrusted(program, database []byte) error {
	signers, err := Signers(program)
	if err != nil {
		return err
	}
	_, err = Firmware{Database: database}.TrustingEntry(signers)
	return err
}

// A Setting is a signed value for one variable.
type Setting struct {
	Variable efi.Variable `json:"variable"`
	Data     []byte       `json:"data"`
}

// Content returns what the variable will hold. In Data it follows a time and a signature with its length.
func (s Setting) Content() ([]byte, error) {
	const timeSize = 16
	if len(s.Data) >= timeSize+4 {
		if end := timeSize + int64(binary.LittleEndian.Uint32(s.Data[timeSize:])); end < int64(len(s.Data)) {
			return s.Data[end:], nil
		}
	}
	return nil, fmt.Errorf("the new value of %s is empty or damaged", Name(s.Variable))
}

func (k Key) set(v efi.Variable, lists *signature.SignatureDatabase) (Setting, error) {
	described := map[efi.Variable]efivar.Efivar{Database: efivar.Db, ExchangeKeys: efivar.KEK, PlatformKey: efivar.PK}
	_, signed, err := signature.SignEFIVariable(described[v], lists, k.PrivateKey, k.Certificate)
	if err != nil {
		return Setting{}, err
	}
	return Setting{v, signed.Bytes()}, nil
}

func appendCertificate(lists *signature.SignatureDatabase, certificate *x509.Certificate) error {
	if err := lists.Append(signature.CERT_X509_GUID, *util.StringToGUID(efi.Keelson[1:]), certificate.Raw); err != nil {
		return fmt.Errorf("add the certificate of %s: %w", certificate.Subject, err)
	}
	return nil
}

// Enrolment returns the settings that make the key the firmware's owner, and have the firmware start what that key or
// one of the others has signed. The last setting turns Secure Boot on.
func (k Key) Enrolment(others ...*x509.Certificate) (settings []Setting, err error) {
	for _, v := range Variables() {
		certificates := []*x509.Certificate{k.Certificate}
		if v == Database {
			certificates = append(certificates, others...)
		}
		lists := signature.NewSignatureDatabase()
		for _, certificate := range certificates {
			if err := appendCertificate(lists, certificate); err != nil {
				return nil, err
			}
		}
		setting, err := k.set(v, lists)
		if err != nil {
			return nil, err
		}
		settings = append(settings, setting)
	}
	return settings, nil
}
