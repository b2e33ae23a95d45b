package kubecerts

import (
	"context"
	"crypto/ecdsa"
	"crypto/x509"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"time"

	"github.com/keelson-os/keelson/base/pki"
)

// Keys are all that a worker has a say in: a public key, in PKIX DER, for each holder.
type Keys map[Holder][]byte

// A Grant is a certificate, in DER, for each of the keys, and the Kubernetes authorities in PEM.
type Grant struct {
	Certificates map[Holder][]byte `json:"certificates"`
	CAs          []byte            `json:"authorities"`
	// Chain, in PEM, follows the kubelet's serving certificate.
	Chain []byte `json:"chain,omitempty"`
}

// A Signer has a controller sign this node's keys.
type Signer interface {
	Credentials(ctx context.Context, keys Keys) (*Grant, error)
}

// Sign makes a member's certificates. They are good only while the key with that ID is a member's.
func Sign(
	authority *pki.CA,
	name, keyID string,
	addresses []netip.Addr,
	lifetime time.Duration,
	keys Keys,
) (*Grant, error) {
	if lifetime <= 0 {
		return nil, errors.New("that controller has not read its settings yet")
	}
	grant := &Grant{map[Holder][]byte{}, authority.Bundle(), pki.CertificatesPEM(authority.Chain...)}
	for _, p := range everyNode(name, addresses) {
		if keys[p.holder] == nil {
			continue
		}
		key, err := pki.ParsePublicKey(keys[p.holder])
		if err != nil {
			return nil, fmt.Errorf("%s: %w", p.holder, err)
		}
		p.request.Member, p.request.Lifetime = keyID, lifetime
		certificate, err := authority.Sign(p.request, key)
		if err != nil {
			return nil, err
		}
		grant.Certificates[p.holder] = certificate.Raw
	}
	if len(grant.Certificates) != len(keys) {
		return nil, errors.New("a member gets only the certificates of its kubelet, proxy, DNS and network")
	}
	return grant, nil
}

// Fetch writes every file of a worker afresh, with new keys.
func (d Dir) Fetch(ctx context.Context, signer Signer) error {
	private, public := map[Holder]*ecdsa.PrivateKey{}, Keys{}
	for _, p := range everyNode("", nil) {
		key, err := pki.NewKey()
		if err != nil {
			return err
		}
		private[p.holder] = key
		if public[p.holder], err = x509.MarshalPKIXPublicKey(key.Public()); err != nil {
			return err
		}
	}
	grant, err := signer.Credentials(ctx, public)
	if err != nil {
		return err
	}
	authority, err := pki.Trust(grant.CAs)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		return err
	}
	errs := []error{WriteBundle(d.Bundle(pki.Kubernetes), authority)}
	for holder, key := range private {
		leaf := pki.Certificate{Key: key}
		if leaf.Certificate, err = x509.ParseCertificate(
			grant.Certificates[holder],
		); err == nil &&
			holder == KubeletServing {
			leaf.Chain, err = pki.ParseCertificates(grant.Chain)
		}
		if err == nil {
			err = d.write(holder, authority, leaf)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}
