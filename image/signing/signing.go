// Package signing signs boot files for Secure Boot, and the variables that have firmware trust the key.
package signing

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"math/big"
	"time"

	"github.com/foxboron/go-uefi/authenticode"
	"github.com/foxboron/go-uefi/efi/signature"
	"github.com/foxboron/go-uefi/efi/util"
	"github.com/foxboron/go-uefi/efivar"

	"github.com/keelson-os/keelson/kernel/efi"
)

// A Key is the image key, with the certificate by which firmware knows it.
type Key struct {
	*rsa.PrivateKey
	Certificate *x509.Certificate
}

// SelfCertified always gives the same certificate for a key, since sealed disks depend on its every byte.
func SelfCertified(private *rsa.PrivateKey) (Key, error) {
	id := sha256.Sum256(private.N.Bytes())
	template := &x509.Certificate{SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: fmt.Sprintf("Keelson image key %.8x", id)},
		NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC), SignatureAlgorithm: x509.SHA256WithRSA}
	der, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	if err != nil {
		return Key{}, err
	}
	certificate, err := x509.ParseCertificate(der)
	return Key{private, certificate}, err
}

// Sign returns an EFI program with the key's signature added, unless it has it.
func (k Key) Sign(program []byte) ([]byte, error) {
	parsed, err := authenticode.Parse(bytes.NewReader(program))
	if err != nil {
		return nil, err
	}
	if signed, _ := parsed.Verify(k.Certificate); signed { // an error says that it is not
		return program, nil
	}
	if _, err := parsed.Sign(k.PrivateKey, k.Certificate); err != nil {
		return nil, err
	}
	return parsed.Bytes(), nil
}

// Database is the firmware's list of the certificates that it trusts.
const Database = efi.Variable("db" + efi.Security)

// CheckTrusted reports whether firmware with this content of [Database] would start a program.
func CheckTrusted(program, database []byte) error {
	lists, err := signature.ReadSignatureDatabase(bytes.NewReader(database))
	if err != nil {
		return err
	}
	parsed, err := authenticode.Parse(bytes.NewReader(program))
	if err != nil {
		return err
	}
	for _, list := range lists {
		for _, entry := range list.Signatures {
			if certificate, err := x509.ParseCertificate(entry.Data); err == nil {
				if signed, _ := parsed.Verify(certificate); signed { // an error says that it is not
					return nil
				}
			}
		}
	}
	return errors.New("the firmware has Secure Boot on, and does not trust the key that signed the kernel image")
}

// A Setting is a signed value for one variable.
type Setting struct {
	Variable efi.Variable `json:"variable"`
	Data     []byte       `json:"data"`
}

// Enrolment returns what makes the key the firmware's owner, and has it start what that key or one of the others signed.
// The last setting turns Secure Boot on.
func (k Key) Enrolment(others ...*x509.Certificate) (settings []Setting, err error) {
	owner := *util.StringToGUID(efi.Keelson[1:])
	for _, v := range []struct {
		efivar.Efivar
		name    efi.Variable
		further []*x509.Certificate
	}{{efivar.Db, Database, others}, {efivar.KEK, "KEK" + efi.Global, nil}, {efivar.PK, "PK" + efi.Global, nil}} {
		lists := signature.NewSignatureDatabase()
		for _, certificate := range append([]*x509.Certificate{k.Certificate}, v.further...) {
			if err := lists.Append(signature.CERT_X509_GUID, owner, certificate.Raw); err != nil {
				return nil, fmt.Errorf("add the certificate of %s: %w", certificate.Subject, err)
			}
		}
		_, signed, err := signature.SignEFIVariable(v.Efivar, lists, k.PrivateKey, k.Certificate)
		if err != nil {
			return nil, err
		}
		settings = append(settings, Setting{v.name, signed.Bytes()})
	}
	return settings, nil
}
