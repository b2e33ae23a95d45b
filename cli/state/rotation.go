package state

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/image/signing"
)

// Each new key is saved before any cluster hears of it, and the old one is kept as a copy.
const (
	nextImageFile        = "keys/image-next.json"
	nextRecoveryFile     = "keys/recovery-next.json"
	recoveryRotationFile = "keys/recovery-rotation.json"
)

// nextImage is in DER: the key in PKCS #1.
type nextImage struct {
	Key         []byte    `json:"key"`
	Certificate []byte    `json:"certificate"`
	Began       time.Time `json:"began"`
}

func (n nextImage) parse() (signing.Key, error) {
	private, err := x509.ParsePKCS1PrivateKey(n.Key)
	if err != nil {
		return signing.Key{}, err
	}
	certificate, err := x509.ParseCertificate(n.Certificate)
	return signing.Key{PrivateKey: private, Certificate: certificate}, err
}

var nextImageFormat = atomicfile.Format[nextImage]{Name: "keelson-next-image-key", Version: 1}

// recoveryRotationFormat holds the time at which the cluster took the new recovery key.
var recoveryRotationFormat = atomicfile.Format[time.Time]{Name: "keelson-recovery-rotation", Version: 1}

// NewImageKey returns an operator's key and its certificate, or with no files a new key. It stores nothing.
func NewImageKey(keyFile, certificate string) (signing.Key, error) {
	if keyFile == "" {
		private, err := rsa.GenerateKey(rand.Reader, imageKeyBits)
		if err != nil {
			return signing.Key{}, err
		}
		return signing.SelfCertified(private)
	}
	private, err := readRSA(keyFile)
	if err != nil {
		return signing.Key{}, err
	}
	return withCertificate(private, certificate)
}

// BeginImageRotation saves the key that is to be the image key.
func (h Home) BeginImageRotation(next signing.Key) error {
	saved := nextImage{
		Key:         x509.MarshalPKCS1PrivateKey(next.PrivateKey),
		Certificate: next.Certificate.Raw,
		Began:       time.Now(),
	}
	return nextImageFormat.Save(h.Path(nextImageFile), saved)
}

// NextImageKey returns an [fs.ErrNotExist] unless a rotation has begun and not ended.
func (h Home) NextImageKey() (key signing.Key, began time.Time, err error) {
	saved, err := load(nextImageFormat, h.Path(nextImageFile))
	if err != nil {
		return key, began, err
	}
	key, err = saved.parse()
	if err != nil {
		return key, began, fmt.Errorf("%s is damaged: %w", h.Path(nextImageFile), err)
	}
	return key, saved.Began, nil
}

// SetImageKey makes a key the home's, once the cluster has it.
func (h Home) SetImageKey(key signing.Key) error {
	if err := h.setImageCertificate(key); err != nil {
		return err
	}
	if own, err := readRSA(h.Path(imageFile)); err == nil && own.Equal(key.PrivateKey) {
		return nil
	}
	text, err := pki.KeyPEM(key.PrivateKey)
	if err != nil {
		return err
	}
	if err := keepCopy(h.Path(imageFile)); err != nil {
		return err
	}
	return atomicfile.WriteFile(h.Path(imageFile), text, 0o600)
}

// EndImageRotation forgets that one has begun. The next one makes another key.
func (h Home) EndImageRotation() error { return os.RemoveAll(h.Path(nextImageFile)) }

// FormerImageKeys returns those that the home has kept copies of.
func (h Home) FormerImageKeys() (keys []*rsa.PrivateKey) {
	entries, _ := os.ReadDir(h.Path("keys")) // there may be none
	for _, entry := range entries {
		if name := "keys/" + entry.Name(); strings.HasPrefix(name, imageFile+".") {
			if key, err := readRSA(h.Path(name)); err == nil { // the name may be an editor's
				keys = append(keys, key)
			}
		}
	}
	return keys
}

// NextRecoveryKey returns the public keys of the next recovery key. It returns an [fs.ErrNotExist]
// unless one has been made that is not the home's yet.
func (h Home) NextRecoveryKey() (seed.Handover, error) {
	secret, err := readRecoverySecret(h.Path(nextRecoveryFile))
	if err != nil {
		return seed.Handover{}, err
	}
	public, err := secret.publicKeys()
	return seed.Handover{Signing: public.Signing, Encryption: public.Encryption}, err
}

// BeginRecoveryRotation makes and saves that key, unless an earlier try has. A cluster may have heard of that one.
func (h Home) BeginRecoveryRotation() (seed.Handover, error) {
	if !exists(h.Path(nextRecoveryFile)) {
		if err := recoveryFormat.Save(h.Path(nextRecoveryFile), newRecoverySecret()); err != nil {
			return seed.Handover{}, err
		}
	}
	return h.NextRecoveryKey()
}

// AdoptNextRecoveryKey makes that key the home's, once the cluster has it. If the old one was in the home, it
// returns the path of its copy. A link to one that is kept elsewhere is replaced, and not followed.
func (h Home) AdoptNextRecoveryKey() (kept string, err error) {
	next, err := h.NextRecoveryKey()
	if err != nil {
		return "", err
	}
	info, err := os.Lstat(h.RecoveryFile())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	if err == nil && info.Mode().IsRegular() {
		kept, err = copyAside(h.RecoveryFile())
		if err != nil {
			return "", err
		}
	}
	if err := recoveryRotationFormat.Save(h.Path(recoveryRotationFile), time.Now()); err != nil {
		return "", err
	}
	public := recoveryPublicKeys{Signing: next.Signing, Encryption: next.Encryption}
	if err := recoveryPublicFormat.Save(h.RecoveryPublicFile(), public); err != nil {
		return "", err
	}
	return kept, atomicfile.Rename(h.Path(nextRecoveryFile), h.RecoveryFile())
}

// RecoveryRotationBegan returns zero, unless this home has adopted a new key and has not seen the rotation's end.
func (h Home) RecoveryRotationBegan() (time.Time, error) {
	if !exists(h.Path(recoveryRotationFile)) || exists(h.Path(nextRecoveryFile)) {
		return time.Time{}, nil
	}
	return load(recoveryRotationFormat, h.Path(recoveryRotationFile))
}

// EndRecoveryRotation forgets that one has begun. The next one makes another key.
func (h Home) EndRecoveryRotation() error { return os.RemoveAll(h.Path(recoveryRotationFile)) }

// RecoverySigningKey returns the signing key that is derived from the recovery key in a file.
func RecoverySigningKey(path string) (ed25519.PrivateKey, error) {
	key, _, err := recoveryKeys(path)
	return key, err
}
