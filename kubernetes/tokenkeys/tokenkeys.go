// Package tokenkeys holds the keys that sign and check service-account tokens.
//
// Tokens are signed with RS256. An upgraded cluster goes on with ES256 until PID 1 says that every controller accepts
// the RSA key, and then changes without a restart. Tokens of both kinds are accepted until the key is rotated.
package tokenkeys

import (
	"context"
	"crypto/ecdsa"
	"crypto/rsa"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"gopkg.in/go-jose/go-jose.v2/jwt"
	"k8s.io/client-go/util/keyutil"
	"k8s.io/kubernetes/pkg/serviceaccount"

	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
)

// ecdsaGrace is how long the ECDSA keys stay published once they have stopped signing. A kubelet renews every token
// within 24 hours. After that the published keys are all RSA, since not every verifier can read a set with others.
const ecdsaGrace = 25 * time.Hour

// Keys are a controller's keys for tokens.
type Keys struct {
	ecdsa   *ecdsa.PrivateKey
	rsa     *rsa.PrivateKey
	trusted serviceaccount.PublicKeysGetter

	mu        sync.Mutex
	since     time.Time // zero while tokens are signed with ES256
	listeners []serviceaccount.Listener
}

// Load reads the keys from a controller's credentials.
func Load(credentials kubecerts.Dir) (*Keys, error) {
	ca, err := readCA(credentials)
	if err != nil {
		return nil, fmt.Errorf("read the key for service-account tokens: %w", err)
	}
	k := &Keys{ecdsa: ca.Key}
	if k.rsa, err = ca.RSAKey(); err != nil {
		return nil, err
	}
	// At the first boot after an upgrade, the CA's list does not have the RSA key yet.
	public := []any{k.rsa.Public()}
	for _, c := range ca.Trusted {
		if !k.rsa.PublicKey.Equal(c.PublicKey) {
			public = append(public, c.PublicKey)
		}
	}
	k.trusted, err = serviceaccount.StaticPublicKeysGetter(public)
	return k, err
}

func readCA(credentials kubecerts.Dir) (*pki.CA, error) {
	bundle, err := os.ReadFile(credentials.Bundle(pki.ServiceAccount))
	if err != nil {
		return nil, err
	}
	ca, err := pki.Trust(bundle)
	if err != nil {
		return nil, err
	}
	parsed, err := keyutil.PrivateKeyFromFile(credentials.SigningKey(pki.ServiceAccount))
	if err != nil {
		return nil, err
	}
	key, ok := parsed.(*ecdsa.PrivateKey)
	if !ok {
		return nil, fmt.Errorf("it is a %T", parsed)
	}
	ca.Key = key
	return ca, nil
}

// SignWithRSA has tokens signed with RS256 from now on. since is when the cluster began to.
func (k *Keys) SignWithRSA(since time.Time) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.since = since
	// The minute allows for a clock that is slewed.
	time.AfterFunc(time.Until(since.Add(ecdsaGrace+time.Minute)), k.republish)
}

func (k *Keys) rsaSince() time.Time {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.since
}

func (k *Keys) republish() {
	k.mu.Lock()
	listeners := slices.Clone(k.listeners)
	k.mu.Unlock()
	for _, l := range listeners {
		l.Enqueue()
	}
}

// Generator returns what signs an issuer's tokens.
func (k *Keys) Generator(issuer string) (serviceaccount.TokenGenerator, error) {
	es256, err := serviceaccount.JWTTokenGenerator(issuer, k.ecdsa)
	if err != nil {
		return nil, err
	}
	rs256, err := serviceaccount.JWTTokenGenerator(issuer, k.rsa)
	return generator{keys: k, es256: es256, rs256: rs256}, err
}

type generator struct {
	keys         *Keys
	es256, rs256 serviceaccount.TokenGenerator
}

// GenerateToken has upstream's signature.
func (g generator) GenerateToken(ctx context.Context, claims *jwt.Claims, private any) (string, error) {
	if g.keys.rsaSince().IsZero() {
		return g.es256.GenerateToken(ctx, claims, private)
	}
	return g.rs256.GenerateToken(ctx, claims, private)
}

// Public returns the keys that an apiserver accepts and publishes: the cluster's, and those in the operator's files.
func (k *Keys) Public(files []string) (serviceaccount.PublicKeysGetter, error) {
	var further []any
	for _, file := range files {
		keys, err := keyutil.PublicKeysFromFile(file)
		if err != nil {
			return nil, err
		}
		further = append(further, keys...)
	}
	operators, err := serviceaccount.StaticPublicKeysGetter(further)
	return publicKeys{PublicKeysGetter: operators, cluster: k}, err
}

// publicKeys adds the cluster's keys to the operator's.
type publicKeys struct {
	serviceaccount.PublicKeysGetter
	cluster *Keys
}

func (p publicKeys) AddListener(l serviceaccount.Listener) {
	p.cluster.mu.Lock()
	defer p.cluster.mu.Unlock()
	p.cluster.listeners = append(p.cluster.listeners, l)
}

func (p publicKeys) GetPublicKeys(ctx context.Context, id string) []serviceaccount.PublicKey {
	since := p.cluster.rsaSince()
	onlyRSA := !since.IsZero() && time.Since(since) >= ecdsaGrace
	all := slices.Clone(p.cluster.trusted.GetPublicKeys(ctx, id))
	for i, key := range all {
		_, isRSA := key.PublicKey.(*rsa.PublicKey)
		all[i].ExcludeFromOIDCDiscovery = onlyRSA && !isRSA
	}
	return append(all, p.PublicKeysGetter.GetPublicKeys(ctx, id)...)
}
