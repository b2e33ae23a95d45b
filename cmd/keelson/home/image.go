package home

import (
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/keelson-os/keelson/durable"
	"github.com/keelson-os/keelson/image/signing"
	"github.com/keelson-os/keelson/services/pki"
)

const certificateFile = "keys/image.der"

// ImageCertificateFile holds what firmware must trust, in DER.
func (h Home) ImageCertificateFile() string { return h.Path(certificateFile) }

// ImageKey returns an [fs.ErrNotExist] in a home that has none. It writes the certificate if that is missing.
func (h Home) ImageKey() (signing.Key, error) {
	private, err := readRSA(h.Path(imageFile))
	if err != nil {
		return signing.Key{}, err
	}
	if key, err := certified(private, h.ImageCertificateFile()); !errors.Is(err, fs.ErrNotExist) {
		return key, err
	}
	key, err := signing.SelfCertified(private)
	if err != nil {
		return key, err
	}
	return key, durable.WriteFile(h.ImageCertificateFile(), key.Certificate.Raw, 0o644)
}

// ImportImageKey takes an operator's Secure Boot key and its certificate, in a home that has no other. The caller holds the lock.
func (h Home) ImportImageKey(keyFile, certificate string) error {
	private, err := readRSA(keyFile)
	if err != nil {
		return err
	}
	key, err1 := certified(private, certificate)
	encoded, err2 := pki.KeyPEM(private)
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	if own, err := readRSA(h.Path(imageFile)); !errors.Is(err, fs.ErrNotExist) && (err != nil || !own.Equal(private)) {
		return fmt.Errorf("%s already has another image key, which is left as it is", h)
	}
	if err := durable.WriteFile(h.ImageCertificateFile(), key.Certificate.Raw, 0o644); err != nil {
		return err
	}
	return durable.WriteFile(h.Path(imageFile), encoded, 0o600)
}

func certified(private *rsa.PrivateKey, path string) (signing.Key, error) {
	certificate, err := ReadCertificate(path)
	if err == nil && !private.PublicKey.Equal(certificate.PublicKey) {
		err = fmt.Errorf("%s is the certificate of another key", path)
	}
	return signing.Key{PrivateKey: private, Certificate: certificate}, err
}

// readDER takes PEM too.
func readDER(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if block, _ := pem.Decode(data); block != nil {
		return block.Bytes, nil
	}
	return data, err
}

// ReadCertificate reads one in PEM or DER.
func ReadCertificate(path string) (*x509.Certificate, error) {
	der, err := readDER(path)
	if err != nil {
		return nil, err
	}
	certificate, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, fmt.Errorf("%s holds no certificate: %w", path, err)
	}
	return certificate, nil
}

func readRSA(path string) (*rsa.PrivateKey, error) {
	der, err := readDER(path)
	if err != nil {
		return nil, err
	}
	key, _ := x509.ParsePKCS1PrivateKey(der) // an error leaves no key
	if parsed, err := x509.ParsePKCS8PrivateKey(der); err == nil {
		key, _ = parsed.(*rsa.PrivateKey)
	}
	if key == nil || key.N.BitLen() < 2048 {
		return nil, fmt.Errorf("%s holds no unencrypted RSA key of 2048 bits or more", path)
	}
	return key, nil
}
