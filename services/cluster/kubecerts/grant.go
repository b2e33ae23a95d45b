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

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/pki"
)

// Keys are a worker's public keys, in PKIX DER, by component. The controller decides all else in a certificate.
type Keys map[Component][]byte

// A Grant is a certificate, in DER, for each of the keys, and the Kubernetes CAs in PEM.
type Grant struct {
	Certificates map[Component][]byte `json:"certificates"`
	CAs          []byte               `json:"authorities"`
	// Chain, in PEM, follows the kubelet's serving certificate.
	Chain []byte `json:"chain,omitempty"`
}

// A Signer has a controller sign this node's keys.
type Signer interface {
	Credentials(ctx context.Context, keys Keys) (*Grant, error)
}

// Sign issues a member's certificates. The apiserver takes them only while the node key with keyID is a member's.
func Sign(
	ca *pki.CA,
	name, keyID string,
	addresses []netip.Addr,
	lifetime time.Duration,
	keys Keys,
) (*Grant, error) {
	if lifetime <= 0 {
		return nil, reason.ControllerNotReady.New("that controller has not read its settings yet")
	}
	grant := &Grant{Certificates: map[Component][]byte{}, CAs: ca.Bundle(), Chain: pki.CertificatesPEM(ca.Chain...)}
	for _, p := range everyNode(name, addresses) {
		if keys[p.component] == nil {
			continue
		}
		key, err := pki.ParsePublicKey(keys[p.component])
		if err != nil {
			return nil, fmt.Errorf("%s: %w", p.component, err)
		}
		p.request.Member, p.request.Lifetime = keyID, lifetime
		certificate, err := ca.Sign(p.request, key)
		if err != nil {
			return nil, err
		}
		grant.Certificates[p.component] = certificate.Raw
	}
	if len(grant.Certificates) != len(keys) {
		return nil, errors.New("a member gets only the certificates of its kubelet, proxy, DNS and network")
	}
	return grant, nil
}

// Fetch makes new keys for a worker, has them signed, and writes all of its files.
func (d Dir) Fetch(ctx context.Context, signer Signer) error {
	private, public, err := newWorkerKeys()
	if err != nil {
		return err
	}
	grant, err := signer.Credentials(ctx, public)
	if err != nil {
		return err
	}
	ca, err := pki.Trust(grant.CAs)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		return err
	}
	// The files do not depend on each other, and one that fails must not keep the others from being renewed.
	errs := []error{WriteBundle(d.Bundle(pki.Kubernetes), ca)}
	for component, key := range private {
		certificate, err := grant.certificate(component, key)
		if err == nil {
			err = d.write(component, ca, certificate)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

func newWorkerKeys() (map[Component]*ecdsa.PrivateKey, Keys, error) {
	private, public := map[Component]*ecdsa.PrivateKey{}, Keys{}
	for _, p := range everyNode("", nil) {
		key, err := pki.NewKey()
		if err != nil {
			return nil, nil, err
		}
		encoded, err := x509.MarshalPKIXPublicKey(key.Public())
		if err != nil {
			return nil, nil, err
		}
		private[p.component], public[p.component] = key, encoded
	}
	return private, public, nil
}

// certificate returns a component's certificate together with its private key.
func (g *Grant) certificate(component Component, key *ecdsa.PrivateKey) (pki.Certificate, error) {
	parsed, err := x509.ParseCertificate(g.Certificates[component])
	if err != nil {
		return pki.Certificate{}, err
	}
	certificate := pki.Certificate{Certificate: parsed, Key: key}
	if component == KubeletServing {
		certificate.Chain, err = pki.ParseCertificates(g.Chain)
	}
	return certificate, err
}
