package pki

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"fmt"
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

// Digest returns a hash that only a holder of the key can make.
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

// Unseal is the inverse of [ClusterKey.Seal].
func (k ClusterKey) Unseal(purpose string, b Box) ([]byte, error) {
	if b.SealedBy != k.ID() {
		return nil, fmt.Errorf("it is sealed by the cluster key %s, and this node holds %s", b.SealedBy, k.ID())
	}
	aead, err := k.aead()
	if err != nil {
		return nil, err
	}
	return aead.Open(nil, nil, b.Content, []byte(purpose))
}

// Sealed is an authority as it is stored. Certificates are in DER.
type Sealed struct {
	Certificate []byte   `json:"certificate"`
	Trusted     [][]byte `json:"trusted"`
	SealedBy    string   `json:"sealedBy"`
	// Key is the nonce and the encrypted SEC 1 key, bound to the authority's name.
	Key []byte `json:"key"`
}

func (k ClusterKey) seal(name Name, a *Authority) (Sealed, error) {
	der, err := x509.MarshalECPrivateKey(a.Key)
	if err != nil {
		return Sealed{}, err
	}
	box, err := k.Seal(string(name), der)
	s := Sealed{Certificate: a.Certificate.Raw, SealedBy: box.SealedBy, Key: box.Content}
	for _, c := range a.Trusted {
		s.Trusted = append(s.Trusted, c.Raw)
	}
	return s, err
}

func (k ClusterKey) open(name Name, s Sealed) (*Authority, error) {
	der, err := k.Unseal(string(name), Box{s.SealedBy, s.Key})
	if err != nil {
		return nil, err
	}
	a := &Authority{}
	if a.Key, err = x509.ParseECPrivateKey(der); err != nil {
		return nil, err
	}
	if a.Certificate, err = x509.ParseCertificate(s.Certificate); err != nil {
		return nil, err
	}
	for _, raw := range s.Trusted {
		c, err := x509.ParseCertificate(raw)
		if err != nil {
			return nil, err
		}
		a.Trusted = append(a.Trusted, c)
	}
	return a, a.Check(Leaf{a.Certificate, a.Key})
}
