package pki

import (
	"crypto/ecdsa"
	"crypto/hpke"
	"errors"
)

const envelopeInfo = "keelson cluster key 1"

// Envelope returns the key, encrypted by HPKE to a member's public key, which is in PKIX DER.
func (k ClusterKey) Envelope(member []byte) ([]byte, error) {
	parsed, err := ParsePublicKey(member)
	if err != nil {
		return nil, err
	}
	point, err := parsed.ECDH()
	if err != nil {
		return nil, err
	}
	to, err := hpke.NewDHKEMPublicKey(point)
	if err != nil {
		return nil, err
	}
	return hpke.Seal(to, hpke.HKDFSHA256(), hpke.AES256GCM(), []byte(envelopeInfo), k)
}

// OpenEnvelope is the inverse of [ClusterKey.Envelope].
func OpenEnvelope(own *ecdsa.PrivateKey, envelope []byte) (ClusterKey, error) {
	if envelope == nil {
		return nil, errors.New("the new cluster key was not sent to this node; " +
			"make it a worker until the rotation ends")
	}
	scalar, err := own.ECDH()
	if err != nil {
		return nil, err
	}
	key, err := hpke.NewDHKEMPrivateKey(scalar)
	if err != nil {
		return nil, err
	}
	return hpke.Open(key, hpke.HKDFSHA256(), hpke.AES256GCM(), []byte(envelopeInfo), envelope)
}
