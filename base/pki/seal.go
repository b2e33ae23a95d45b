package pki

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
)

// A ClusterKey seals the private keys that are stored in etcd.
type ClusterKey []byte

// NewClusterKey returns a random key.
func NewClusterKey() ClusterKey {
	key := make(ClusterKey, 32)
	rand.Read(key)
	return key
}

// ID names the key without revealing it.
func (k ClusterKey) ID() string {
	sum := sha256.Sum256(append([]byte("keelson cluster key\x00"), k...))
	return hex.EncodeToString(sum[:8])
}

// Digest returns a hash that cannot be made without the key.
func (k ClusterKey) Digest(purpose string, data []byte) []byte {
	mac := hmac.New(sha256.New, k)
	mac.Write(append([]byte(purpose+"\x00"), data...))
	return mac.Sum(nil)
}

func (k ClusterKey) aead() (cipher.AEAD, error) {
	block, err := aes.NewCipher(k)
	if err != nil {
		return nil, fmt.Errorf("the cluster key is damaged: %w", err)
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// A Box is a secret as it is stored.
type Box struct {
	SealedBy string `json:"sealedBy"`
	// Content is the nonce and the ciphertext, bound to what the secret is for.
	Content []byte `json:"content"`
}

// Seal encrypts a secret for one purpose.
func (k ClusterKey) Seal(purpose string, secret []byte) (Box, error) {
	aead, err := k.aead()
	if err != nil {
		return Box{}, err
	}
	return Box{k.ID(), aead.Seal(nil, nil, secret, []byte(purpose))}, nil
}

// A Keyring seals with its first key, and opens with any. It has two only while the cluster key is being replaced.
type Keyring []ClusterKey

// Seal is [ClusterKey.Seal] with the first key.
func (r Keyring) Seal(purpose string, secret []byte) (Box, error) { return r[0].Seal(purpose, secret) }

// Unseal is the inverse of [Keyring.Seal].
func (r Keyring) Unseal(purpose string, b Box) ([]byte, error) {
	i := slices.IndexFunc(r, func(k ClusterKey) bool { return k.ID() == b.SealedBy })
	if i < 0 {
		return nil, fmt.Errorf("it is sealed by the cluster key %s, and this node holds %s", b.SealedBy, r[0].ID())
	}
	aead, err := r[i].aead()
	if err != nil {
		return nil, err
	}
	return aead.Open(nil, nil, b.Content, []byte(purpose))
}

// Derive returns keys for one use, from which these cannot be worked out.
func (r Keyring) Derive(purpose string) (derived Keyring) {
	for _, k := range r {
		derived = append(derived, k.Digest(purpose, nil))
	}
	return derived
}

// Sealed is a CA as it is stored. Certificates are in DER.
type Sealed struct {
	Certificate []byte   `json:"certificate"`
	Trusted     [][]byte `json:"trusted"`
	Chain       [][]byte `json:"chain,omitempty"`
	SealedBy    string   `json:"sealedBy"`
	// Key is the nonce and the encrypted SEC 1 key, bound to the CA's name.
	Key []byte `json:"key"`
	// Next is its successor, while that is trusted and does not sign yet.
	Next *Sealed `json:"next,omitempty"`
	// RS256 is only for the service-account CA.
	RS256 RS256 `json:"rs256,omitzero"`
}

func (r Keyring) seal(name Name, a *CA) (Sealed, error) {
	der, err := x509.MarshalECPrivateKey(a.Key)
	if err != nil {
		return Sealed{}, err
	}
	box, err := r.Seal(string(name), der)
	return Sealed{
		Certificate: a.Certificate.Raw,
		Trusted:     encode(a.Trusted),
		Chain:       encode(a.Chain),
		SealedBy:    box.SealedBy,
		Key:         box.Content,
	}, err
}

func (r Keyring) open(name Name, s Sealed) (*CA, error) {
	der, err := r.Unseal(string(name), Box{s.SealedBy, s.Key})
	if err != nil {
		return nil, err
	}
	a := &CA{}
	if a.Key, err = x509.ParseECPrivateKey(der); err != nil {
		return nil, err
	}
	if a.Certificate, err = x509.ParseCertificate(s.Certificate); err != nil {
		return nil, err
	}
	if a.Trusted, err = decode(s.Trusted); err != nil {
		return nil, err
	}
	if a.Chain, err = decode(s.Chain); err != nil {
		return nil, err
	}
	if !a.Key.PublicKey.Equal(a.Certificate.PublicKey) {
		return nil, errors.New("its key does not belong to its certificate")
	}
	return a, nil
}
