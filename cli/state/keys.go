package state

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/cli/pemfile"
)

const (
	adminFile = "keys/admin.pem"
	imageFile = "keys/image.pem"
)

const imageKeyBits = 2048

// Admin returns the user's key.
func (h Home) Admin() (tls.Certificate, error) {
	user, err := readUser(h.Path(adminFile))
	if err != nil {
		return user, fmt.Errorf("read the user's key: %w", err)
	}
	return user, nil
}

func readUser(path string) (tls.Certificate, error) {
	file, err := pemfile.Read(path)
	if err != nil {
		return tls.Certificate{}, err
	}
	key, err := file.PrivateKey()
	if err != nil {
		return tls.Certificate{}, err
	}
	certificate, err := file.CertificateOf(key)
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.Certificate{Certificate: [][]byte{certificate.Raw}, PrivateKey: key, Leaf: certificate}, nil
}

// EnsureUser returns the user's key, and makes one if there is none.
func (h Home) EnsureUser() (tls.Certificate, error) {
	if user, err := h.Admin(); err == nil {
		return user, nil
	}
	unlock, err := h.Lock()
	if err != nil {
		return tls.Certificate{}, err
	}
	defer unlock()
	if err := h.ensure(adminFile, newAdminKey); err != nil {
		return tls.Certificate{}, err
	}
	return h.Admin()
}

// ReplaceUser makes a new key for the user, and stores it once add has had the cluster accept it.
// The old one is kept beside it. It takes the lock.
func (h Home) ReplaceUser(add func(public []byte) error) error {
	unlock, err := h.Lock()
	if err != nil {
		return err
	}
	defer unlock()
	data, err := newAdminKey()
	if err != nil {
		return err
	}
	issued, err := pki.ParseCertificate(data)
	if err != nil {
		return err
	}
	if err := keepCopy(h.Path(adminFile)); err != nil {
		return err
	}
	if err := add(issued.Certificate.RawSubjectPublicKeyInfo); err != nil {
		return err
	}
	return atomicfile.WriteFile(h.Path(adminFile), data, 0o600)
}

// Owner returns the owner's public keys, for bootstrapping a cluster. It makes
// those that the home has never had. The caller holds the lock.
func (h Home) Owner() (seed.Owner, error) {
	if err := h.ensure(adminFile, newAdminKey); err != nil {
		return seed.Owner{}, err
	}
	if err := h.ensureImageKey(); err != nil {
		return seed.Owner{}, err
	}
	if err := h.ensureRecovery(); err != nil {
		return seed.Owner{}, err
	}
	return h.Inviter()
}

// Inviter returns the owner's keys for a joining machine, which trusts them until the cluster has sent its own.
// It stores nothing. In place of a key that the home lacks, it gives one that nobody holds.
func (h Home) Inviter() (seed.Owner, error) {
	admin, err := h.Admin()
	if err != nil {
		return seed.Owner{}, err
	}
	image, err := readRSA(h.Path(imageFile))
	if errors.Is(err, fs.ErrNotExist) {
		image, err = rsa.GenerateKey(rand.Reader, imageKeyBits)
	}
	if err != nil {
		return seed.Owner{}, err
	}
	recovery, err := h.recoveryPublic()
	if errors.Is(err, fs.ErrNotExist) {
		recovery, err = newRecoverySecret().publicKeys()
	}
	if err != nil {
		return seed.Owner{}, err
	}
	return seed.Owner{
		Admin:              admin.Leaf.RawSubjectPublicKeyInfo,
		Image:              PublicImageKey(image),
		RecoverySigning:    recovery.Signing,
		RecoveryEncryption: recovery.Encryption,
	}, nil
}

// PublicImageKey returns an image key as a cluster knows it, in PKIX DER.
func PublicImageKey(key *rsa.PrivateKey) []byte {
	der, _ := x509.MarshalPKIXPublicKey(key.Public()) // it fails only for a kind of key that it does not know
	return der
}

func (h Home) ensure(name string, create func() ([]byte, error)) error {
	if exists(h.Path(name)) {
		return nil
	}
	data, err := create()
	if err != nil {
		return err
	}
	return atomicfile.WriteFile(h.Path(name), data, 0o600)
}

func newAdminKey() ([]byte, error) {
	issued, err := pki.SelfSigned(pki.Request{Name: "admin", Client: true})
	if err != nil {
		return nil, err
	}
	return issued.PEM()
}

func newImageKey() ([]byte, error) {
	key, err := rsa.GenerateKey(rand.Reader, imageKeyBits)
	if err != nil {
		return nil, err
	}
	return pki.KeyPEM(key)
}
