package state

import (
	"crypto/rsa"
	"fmt"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/cli/pemfile"
	"github.com/keelson-os/keelson/image/signing"
)

const certificateFile = "keys/image.der"

// ImageCertificateFile holds what firmware must trust, in DER.
func (h Home) ImageCertificateFile() string { return h.Path(certificateFile) }

// ImageKey returns an [io/fs.ErrNotExist] in a home that has none. It writes the certificate if that is missing.
func (h Home) ImageKey() (signing.Key, error) {
	file, err := pemfile.Read(h.Path(imageFile))
	if err != nil {
		return signing.Key{}, err
	}
	private, err := file.RSAKey()
	if err != nil {
		return signing.Key{}, err
	}
	if exists(h.ImageCertificateFile()) {
		return withCertificate(private, h.ImageCertificateFile())
	}
	key, err := withFirstCertificate(private, file)
	if err != nil {
		return key, err
	}
	return key, atomicfile.WriteFile(h.ImageCertificateFile(), key.Certificate.Raw, 0o644)
}

// withFirstCertificate prefers a certificate that came in the key's file, since firmware may trust that one already.
func withFirstCertificate(private *rsa.PrivateKey, file *pemfile.File) (signing.Key, error) {
	if _, err := file.Certificates(); err != nil { // it has none
		return signing.SelfCertified(private)
	}
	certificate, err := file.CertificateOf(private)
	return signing.Key{PrivateKey: private, Certificate: certificate}, err
}

// ensureImageKey makes no key in the place of one that has been moved away. Its certificate shows that there was one.
func (h Home) ensureImageKey() error {
	if !exists(h.Path(imageFile)) && exists(h.ImageCertificateFile()) {
		return fmt.Errorf("the image key %s is missing; put it back, or to have a new one made, move %s away too",
			h.Path(imageFile), h.ImageCertificateFile())
	}
	if err := h.ensure(imageFile, newImageKey); err != nil {
		return err
	}
	_, err := h.ImageKey() // which writes its certificate
	return err
}

// ImportImageKey takes an operator's Secure Boot key and its certificate, in a home that has no other key.
// The two may be in one file. An earlier certificate is kept beside the new one. The caller holds the lock.
func (h Home) ImportImageKey(keyFile, certificate string) error {
	private, err := readRSA(keyFile)
	if err != nil {
		return err
	}
	key, err := withCertificate(private, certificate)
	if err != nil {
		return err
	}
	if exists(h.Path(imageFile)) {
		own, err := readRSA(h.Path(imageFile))
		if err != nil {
			return fmt.Errorf("%s already has an image key, which is left as it is: %w", h, err)
		}
		if !own.Equal(private) {
			return fmt.Errorf("%s already has another image key, which is left as it is", h)
		}
	}
	if err := h.setImageCertificate(key); err != nil {
		return err
	}
	return h.ensure(imageFile, func() ([]byte, error) { return pki.KeyPEM(private) })
}

// setImageCertificate keeps a copy of the earlier one, since firmware and sealed disks depend on its every byte.
func (h Home) setImageCertificate(key signing.Key) error {
	path := h.ImageCertificateFile()
	old, err := withCertificate(key.PrivateKey, path)
	if err == nil && old.Certificate.Equal(key.Certificate) {
		return nil
	}
	if err := keepCopy(path); err != nil {
		return err
	}
	return atomicfile.WriteFile(path, key.Certificate.Raw, 0o644)
}

func withCertificate(private *rsa.PrivateKey, path string) (signing.Key, error) {
	file, err := pemfile.Read(path)
	if err != nil {
		return signing.Key{}, err
	}
	certificate, err := file.CertificateOf(private)
	return signing.Key{PrivateKey: private, Certificate: certificate}, err
}

func readRSA(path string) (*rsa.PrivateKey, error) {
	file, err := pemfile.Read(path)
	if err != nil {
		return nil, err
	}
	return file.RSAKey()
}
