package home

import (
	"crypto/ecdh"
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"filippo.io/age"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/durable"
	"github.com/keelson-os/keelson/services/pki"
	"github.com/keelson-os/keelson/storage/escrow"
)

const (
	adminFile    = "keys/admin.pem"
	imageFile    = "keys/image.pem"
	recoveryFile = "keys/recovery.json"
)

var recoveryFormat = durable.Format[[]byte]{Name: "keelson-recovery-key", Version: 1}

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

// RecoveryFile is where the recovery key is made.
func (h Home) RecoveryFile() string { return h.Path(recoveryFile) }

// RecoveryCredential returns the recovery key in a file, as the node API takes it.
func RecoveryCredential(path string) (tls.Certificate, error) {
	key, _, err := recoveryKeys(path)
	if err != nil {
		return tls.Certificate{}, err
	}
	carrier := &x509.Certificate{}
	der, err := x509.CreateCertificate(rand.Reader, carrier, carrier, key.Public(), key)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, err
}

// Owner returns the public halves of the owner's keys, making those that are
// missing. The caller holds the lock.
func (h Home) Owner() (seed.Owner, error) {
	if err := errors.Join(h.ensure(adminFile, newAdminKey), h.ensure(imageFile, newImageKey), h.ensure(recoveryFile, newRecoveryKey)); err != nil {
		return seed.Owner{}, err
	}
	admin, err1 := h.Admin()
	image, err2 := h.ImageKey()
	signing, encryption, err3 := recoveryKeys(h.RecoveryFile())
	if err := errors.Join(err1, err2, err3); err != nil {
		return seed.Owner{}, err
	}
	owner := seed.Owner{Admin: admin.Leaf.RawSubjectPublicKeyInfo}
	owner.Image, err1 = x509.MarshalPKIXPublicKey(image.Public())
	owner.RecoverySigning, err2 = x509.MarshalPKIXPublicKey(signing.Public())
	owner.RecoveryEncryption, err3 = x509.MarshalPKIXPublicKey(encryption.Public())
	return owner, errors.Join(err1, err2, err3)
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
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		return nil, err
	}
	return pki.KeyPEM(key)
}

func newRecoveryKey() ([]byte, error) {
	secret := make([]byte, 32)
	rand.Read(secret)
	return recoveryFormat.Encode(secret)
}

// Recover decrypts what a node has encrypted to the recovery key in a file.
func Recover(path string, wrapped []byte) ([]byte, error) {
	_, key, err := recoveryKeys(path)
	if err != nil {
		return nil, err
	}
	return escrow.Unwrap(wrapped, key)
}

// RecoveryIdentity returns the recovery key in a file, as backups take it.
func RecoveryIdentity(path string) (age.Identity, error) {
	_, key, err := recoveryKeys(path)
	if err != nil {
		return nil, err
	}
	return escrow.Identity(key)
}

// recoveryKeys derives both keys by HKDF-SHA256, with no salt.
func recoveryKeys(path string) (ed25519.PrivateKey, *ecdh.PrivateKey, error) {
	secret, err := recoveryFormat.Load(path)
	if err != nil {
		return nil, nil, err
	}
	if len(secret) != 32 {
		return nil, nil, fmt.Errorf("%s is damaged", path)
	}
	signing, err1 := hkdf.Key(sha256.New, secret, nil, "keelson recovery signing", ed25519.SeedSize)
	scalar, err2 := hkdf.Key(sha256.New, secret, nil, "keelson recovery encryption", 32)
	if err := errors.Join(err1, err2); err != nil {
		return nil, nil, err
	}
	encryption, err := ecdh.X25519().NewPrivateKey(scalar)
	return ed25519.NewKeyFromSeed(signing), encryption, err
}
