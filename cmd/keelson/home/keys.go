package home

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/durable"
	"github.com/keelson-os/keelson/services/pki"
)

const (
	adminFile = "keys/admin.pem"
	imageFile = "keys/image.pem"
)

const imageKeyBits = 2048

// Admin returns the user's key.
func (h Home) Admin() (tls.Certificate, error) {
	user, err := tls.LoadX509KeyPair(h.Path(adminFile), h.Path(adminFile))
	if err != nil {
		return user, fmt.Errorf("read the user's key %s: %w", h.Path(adminFile), err)
	}
	return user, nil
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

// ReplaceUser makes a new key, which takes the user's place once add has had it let in. The old one is kept beside it. It takes the lock.
func (h Home) ReplaceUser(add func(public []byte) error) error {
	unlock, err := h.Lock()
	if err != nil {
		return err
	}
	defer unlock()
	data, err1 := newAdminKey()
	leaf, err2 := pki.ParseLeaf(data)
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	if err := add(leaf.Certificate.RawSubjectPublicKeyInfo); err != nil {
		return err
	}
	if old, err := os.ReadFile(h.Path(adminFile)); err == nil {
		if err := durable.WriteFile(fmt.Sprintf("%s.%.4x", h.Path(adminFile), sha256.Sum256(old)), old, 0o600); err != nil {
			return err
		}
	}
	return durable.WriteFile(h.Path(adminFile), data, 0o600)
}

// Owner returns the public halves of the owner's keys, for founding a cluster. It makes
// those that the home has never had. The caller holds the lock.
func (h Home) Owner() (seed.Owner, error) {
	if err := errors.Join(h.ensure(adminFile, newAdminKey), h.ensure(imageFile, newImageKey), h.ensureRecovery()); err != nil {
		return seed.Owner{}, err
	}
	if _, err := h.ImageKey(); err != nil { // which writes its certificate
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
	image, err1 := readRSA(h.Path(imageFile))
	if errors.Is(err1, fs.ErrNotExist) {
		image, err1 = rsa.GenerateKey(rand.Reader, imageKeyBits)
	}
	recovery, err2 := h.recoveryHalves()
	if errors.Is(err2, fs.ErrNotExist) {
		recovery, err2 = newRecoverySecret().halves()
	}
	if err := errors.Join(err1, err2); err != nil {
		return seed.Owner{}, err
	}
	owner := seed.Owner{Admin: admin.Leaf.RawSubjectPublicKeyInfo, RecoverySigning: recovery.Signing, RecoveryEncryption: recovery.Encryption}
	owner.Image, err = x509.MarshalPKIXPublicKey(image.Public())
	return owner, err
}

func (h Home) ensure(name string, create func() ([]byte, error)) error {
	if _, err := os.Stat(h.Path(name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	data, err := create()
	if err != nil {
		return err
	}
	return durable.WriteFile(h.Path(name), data, 0o600)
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
