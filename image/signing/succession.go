package signing

import (
	"bytes"
	"crypto/rsa"
	"errors"
	"slices"
	"time"

	"github.com/foxboron/go-uefi/efi/signature"

	"github.com/keelson-os/keelson/kernel/efi"
)

// A Succession takes former image keys out of a machine's firmware, and puts Next in their place.
type Succession struct {
	Next Key
	// Former are the public keys, in PKIX DER. Held are those private keys that are at hand.
	Former [][]byte
	Held   []*rsa.PrivateKey
}

// ErrNotOwner is returned for firmware whose variables none of the keys at hand may change.
var ErrNotOwner = errors.New("none of this home's image keys may change the firmware's db")

// Settings returns what is to be written before the boot files are signed with the next key, and what afterwards.
// A variable that none of the keys at hand may change is left as it is, as are all other certificates and hashes.
func (s Succession) Settings(f Firmware) (before, after []Setting, err error) {
	for _, v := range Variables() {
		first, last, err := s.settingsOf(f, v)
		if err != nil {
			return nil, nil, err
		}
		before, after = append(before, first...), append(after, last...)
	}
	return before, after, nil
}

// settingsOf returns the at most two settings of one variable. Only [Database] has one that comes before, in which it
// trusts both keys, so that the machine can boot at every moment.
func (s Succession) settingsOf(f Firmware, v efi.Variable) (before, after []Setting, err error) {
	entries, err := f.Entries(v)
	if err != nil {
		return nil, nil, err
	}
	trustsNext := slices.ContainsFunc(entries, func(e Entry) bool { return e.Equal(s.Next.Certificate) })
	former := slices.DeleteFunc(entries, func(e Entry) bool { return !HasKey(e.Certificate, s.Former...) })
	if len(former) == 0 {
		return nil, nil, nil
	}
	needsBoth := v == Database && !trustsNext
	signer, mayChange := s.signer(f, v)
	if !mayChange && needsBoth {
		return nil, nil, ErrNotOwner
	}
	if !mayChange {
		return nil, nil, nil
	}
	lists, err := signature.ReadSignatureDatabase(bytes.NewReader(f[v]))
	if err != nil {
		return nil, nil, err
	}
	if !trustsNext {
		if err := appendCertificate(&lists, s.Next.Certificate); err != nil {
			return nil, nil, err
		}
	}
	if needsBoth {
		both, err := signer.set(v, &lists)
		if err != nil {
			return nil, nil, err
		}
		before = []Setting{both}
		time.Sleep(time.Second) // Firmware takes only a value that was signed in a later second than the last.
	}
	for _, e := range former {
		if err := lists.Remove(signature.CERT_X509_GUID, e.owner, e.Raw); err != nil {
			return nil, nil, err
		}
	}
	last, err := signer.set(v, &lists)
	if err != nil {
		return nil, nil, err
	}
	return before, []Setting{last}, nil
}

// signer returns a key that may change a variable, with the certificate by which the firmware knows it.
func (s Succession) signer(f Firmware, v efi.Variable) (Key, bool) {
	owners := []efi.Variable{PlatformKey}
	if v == Database {
		owners = []efi.Variable{ExchangeKeys, PlatformKey}
	}
	for _, owner := range owners {
		entries, _ := f.Entries(owner) // A list that cannot be read names nobody.
		for _, e := range entries {
			for _, key := range append(slices.Clone(s.Held), s.Next.PrivateKey) {
				if key.PublicKey.Equal(e.PublicKey) {
					return Key{key, e.Certificate}, true
				}
			}
		}
	}
	return Key{}, false
}
