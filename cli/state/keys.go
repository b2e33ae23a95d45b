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
	carrier, err := file.CertificateOf(key)
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.Certificate{Certificate: [][]byte{carrier.Raw}, PrivateKey: key, Leaf: carrier}, nil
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

// ReplaceUser makes a new key, which takes the user's place once add has had it let in.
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
	leaf, err := pki.ParseCertificate(data)
	if err != nil {
		return err
	}
	if err := keepCopy(h.Path(adminFile)); err != nil {
		return err
	}
	if err := add(leaf.Certificate.RawSubjectPublicKeyInfo); err != nil {
		return err
	}
	return atomicfile.WriteFile(h.Path(adminFile), data, 0o600)
}

// Owner returns the public halves of the owner's keys, for founding a cluster. It makes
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

// Inviter returns the keys that a machine goes by until it has joined, and has been told its cluster's.
// It stores nothing. For one that the home does not know, it gives a key that nobody holds.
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
	recovery, err := h.recoveryHalves()
	if errors.Is(err, fs.ErrNotExist) {
		recovery, err = newRecoverySecret().halves()
	}
	if err != nil {
		return seed.Owner{}, err
	}
	owner := seed.Owner{
		Admin:              admin.Leaf.RawSubjectPublicKeyInfo,
		RecoverySigning:    recovery.Signing,
		RecoveryEncryption: recovery.Encryption,
	}
	owner.Image = PublicImageKey(image)
	return owner, nil
}

// PublicImageKey returns an image key as a cluster knows it, in PKIX DER.
func PublicImageKey(key *rsa.PrivateKey) []byte {
	der, _ := x509.MarshalPKIXPublicKey(key.Public()) // it fails only for a kind of key that it does not know
	return der
}

func (h Home) ensure(name string, create func() ([]byte, error)) error {
	if taken(h.Path(name)) {
		return nil
	}
	data, err := create()
	if err != nil {
		return err
	}
	return atomicfile.WriteFile(h.Path(name), data, 0o600)
}

func newAdminKey() ([]byte, error) {
	leaf, err := pki.SelfSigned(pki.Request{Name: "admin", Client: true})
	if err != nil {
		return nil, err
	}
	return leaf.PEM()
}

func newImageKey() ([]byte, error) {
	key, err := rsa.GenerateKey(rand.Reader, imageKeyBits)
	if err != nil {
		return nil, err
	}
	return pki.KeyPEM(key)
}
