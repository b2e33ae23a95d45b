package state

import (
	"crypto/ecdh"
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"

	"filippo.io/age"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/storage/escrow"
)

const (
	recoveryFile = "keys/recovery.json"
	// recoveryPublicFile stays when the key is moved offline, so that no other is made in its place.
	recoveryPublicFile = "keys/recovery-public.json"
)

// A recoverySecret is what the two keys of a recovery key are derived from.
type recoverySecret []byte

const recoverySize = 32

// recoveryPublicKeys are the public keys of those two, in PKIX DER.
type recoveryPublicKeys struct {
	Signing    []byte `json:"signing"`
	Encryption []byte `json:"encryption"`
}

var (
	recoveryFormat       = atomicfile.Format[recoverySecret]{Name: "keelson-recovery-key", Version: 1}
	recoveryPublicFormat = atomicfile.Format[recoveryPublicKeys]{Name: "keelson-recovery-public", Version: 1}
)

// RecoveryFile is where the recovery key is made.
func (h Home) RecoveryFile() string { return h.Path(recoveryFile) }

// RecoveryPublicFile is how the home knows a recovery key that has been moved away.
func (h Home) RecoveryPublicFile() string { return h.Path(recoveryPublicFile) }

func newRecoverySecret() recoverySecret {
	secret := make(recoverySecret, recoverySize)
	rand.Read(secret)
	return secret
}

func readRecoverySecret(path string) (recoverySecret, error) {
	secret, err := load(recoveryFormat, path)
	if err != nil {
		return nil, err
	}
	if len(secret) != recoverySize {
		return nil, fmt.Errorf("%s is damaged: its key has %d bytes, and not %d", path, len(secret), recoverySize)
	}
	return secret, nil
}

// keys derives both by HKDF-SHA256, with no salt.
func (s recoverySecret) keys() (ed25519.PrivateKey, *ecdh.PrivateKey, error) {
	signing, err := hkdf.Key(sha256.New, s, nil, "keelson recovery signing", ed25519.SeedSize)
	if err != nil {
		return nil, nil, err
	}
	scalar, err := hkdf.Key(sha256.New, s, nil, "keelson recovery encryption", 32)
	if err != nil {
		return nil, nil, err
	}
	encryption, err := ecdh.X25519().NewPrivateKey(scalar)
	return ed25519.NewKeyFromSeed(signing), encryption, err
}

func (s recoverySecret) publicKeys() (recoveryPublicKeys, error) {
	signing, encryption, err := s.keys()
	if err != nil {
		return recoveryPublicKeys{}, err
	}
	var public recoveryPublicKeys
	public.Signing, err = x509.MarshalPKIXPublicKey(signing.Public())
	if err != nil {
		return recoveryPublicKeys{}, err
	}
	public.Encryption, err = x509.MarshalPKIXPublicKey(encryption.Public())
	return public, err
}

func recoveryKeys(path string) (ed25519.PrivateKey, *ecdh.PrivateKey, error) {
	secret, err := readRecoverySecret(path)
	if err != nil {
		return nil, nil, err
	}
	return secret.keys()
}

// recoveryPublic returns the public keys of the recovery key that is in the home, or that was moved out of it.
// If there has been none, it returns an [fs.ErrNotExist].
func (h Home) recoveryPublic() (recoveryPublicKeys, error) {
	secret, err := readRecoverySecret(h.RecoveryFile())
	if errors.Is(err, fs.ErrNotExist) {
		return load(recoveryPublicFormat, h.Path(recoveryPublicFile))
	} else if err != nil {
		return recoveryPublicKeys{}, err
	}
	return secret.publicKeys()
}

// ensureRecovery saves a new key before its public keys, so that those never stand for one that was not kept.
func (h Home) ensureRecovery() error {
	if !exists(h.RecoveryFile()) && !exists(h.Path(recoveryPublicFile)) {
		if err := recoveryFormat.Save(h.RecoveryFile(), newRecoverySecret()); err != nil {
			return err
		}
	}
	public, err := h.recoveryPublic()
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("the recovery key %s is a link to a file that is not there", h.RecoveryFile())
	} else if err != nil {
		return err
	}
	return recoveryPublicFormat.Save(h.Path(recoveryPublicFile), public)
}

// RecoveryCredential returns the recovery key in a file, as the node API takes it.
func RecoveryCredential(path string) (tls.Certificate, error) {
	key, _, err := recoveryKeys(path)
	if err != nil {
		return tls.Certificate{}, err
	}
	template := &x509.Certificate{}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, err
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
