// Package revocation is the signed list of what a cluster has taken back: users, nodes and the owner's former keys.
//
// A backup knows nothing of what was revoked after it. So every node, and the CLI, keeps the newest list, and
// hands it to a controller that has been restored. The node CA signs it, since it may come from any worker.
// A list only ever takes access away, so one that is old, or is handed over twice, does no harm.
package revocation

import (
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/pki"
)

// Limit is how many users a list holds, and how many nodes. The oldest make room.
// A full list must fit in a request of the peer API.
const Limit = 500

// A List is never changed once it is signed. The zero value is empty.
type List struct {
	// Users and Nodes hold the [Digest] of each revoked user's ID, and of each removed node's key, oldest first.
	Users []string `json:"users,omitempty"`
	Nodes []string `json:"nodes,omitempty"`
	// Owner has the newest keys, once any has been replaced.
	Owner seed.Owner `json:"owner,omitzero"`

	// Signer is the CA's certificate, and then those by which earlier CAs vouch for it, in DER.
	Signer    [][]byte `json:"signer,omitempty"`
	Signature []byte   `json:"signature,omitempty"`
}

// Format is the form in which the node API carries a list.
var Format = atomicfile.Format[List]{Name: "keelson-revocations", Version: 1}

// Digest returns what stands for a user's ID, or for a node's key, in a list.
func Digest[T string | []byte](id T) string {
	sum := sha256.Sum256([]byte(id))
	return base64.RawStdEncoding.EncodeToString(sum[:8])
}

// Empty reports whether the list takes nothing back.
func (l List) Empty() bool { return len(l.Users)+len(l.Nodes) == 0 && l.Owner.Serial == 0 }

// NewestOwner returns the list's keys, unless the given ones are as new.
func (l List) NewestOwner(known seed.Owner) seed.Owner {
	if l.Owner.Serial > known.Serial {
		return l.Owner
	}
	return known
}

// Beyond returns what the list takes back, and another does not.
func (l List) Beyond(other List) (news List) {
	without := func(all, known []string) []string {
		return slices.DeleteFunc(slices.Clone(all), func(digest string) bool { return slices.Contains(known, digest) })
	}
	news.Users, news.Nodes = without(l.Users, other.Users), without(l.Nodes, other.Nodes)
	if l.Owner.Serial > other.Owner.Serial {
		news.Owner = l.Owner
	}
	return news
}

// With returns a list that takes back all that both do. It is not signed.
func (l List) With(other List) List {
	newest := func(all []string) []string { return all[max(len(all)-Limit, 0):] }
	news := other.Beyond(l)
	return List{
		Users: newest(slices.Concat(l.Users, news.Users)),
		Nodes: newest(slices.Concat(l.Nodes, news.Nodes)),
		Owner: other.NewestOwner(l.Owner),
	}
}

// Replaces reports whether whoever holds a list has no more use for an earlier one of the same cluster.
func (l List) Replaces(earlier List) bool {
	lost := earlier.Beyond(l)
	// What a full list lacks has made room, unless that is the earlier list's newest too.
	dropped := func(lost, was, is []string) bool {
		return len(lost) == 0 || len(is) == Limit && slices.Contains(is, was[len(was)-1])
	}
	return lost.Owner.Serial == 0 && dropped(lost.Users, earlier.Users, l.Users) &&
		dropped(lost.Nodes, earlier.Nodes, l.Nodes)
}

func (l List) hash() []byte {
	o := l.Owner
	keys := [][]byte{o.Admin, o.Image, o.RecoverySigning, o.RecoveryEncryption}
	text := fmt.Appendf(nil, "keelson revocations 1\n%q %q %d %q %q", l.Users, l.Nodes, o.Serial, keys, o.FormerImages)
	sum := sha256.Sum256(text)
	return sum[:]
}

// SignedBy returns the list with a node CA's signature. An empty one needs none.
func (l List) SignedBy(ca *pki.CA) (_ List, err error) {
	if l.Empty() {
		return List{}, nil
	}
	l.Signer = [][]byte{ca.Certificate.Raw}
	for _, c := range ca.Chain {
		l.Signer = append(l.Signer, c.Raw)
	}
	l.Signature, err = ecdsa.SignASN1(rand.Reader, ca.Key, l.hash())
	return l, err
}

// ErrForeign is returned for a list that no CA of the cluster has signed.
var ErrForeign = errors.New("the list of revocations is not this cluster's")

func (l List) chain() (chain []*x509.Certificate, err error) {
	for _, der := range l.Signer {
		c, err := x509.ParseCertificate(der)
		if err != nil {
			return nil, ErrForeign
		}
		chain = append(chain, c)
	}
	if len(chain) == 0 {
		return nil, ErrForeign
	}
	return chain, nil
}

// Verify reports whether one of the trusted CAs has signed the list, or one that has succeeded them.
func (l List) Verify(trusted *pki.CA) error {
	chain, err := l.chain()
	if err != nil {
		return err
	}
	key, err := pki.ParsePublicKey(chain[0].RawSubjectPublicKeyInfo)
	if err != nil || !ecdsa.VerifyASN1(key, l.hash(), l.Signature) {
		return ErrForeign
	}
	if !trusted.Succeeds(pki.CertificatesPEM(chain[0]), chain[1:]) {
		return ErrForeign
	}
	return nil
}

// Follows reports whether the list is signed by an earlier one's CA, or by one that has succeeded that.
func (l List) Follows(earlier List) bool {
	chain, err := earlier.chain()
	return err == nil && l.Verify(&pki.CA{Certificate: chain[0], Trusted: chain[:1]}) == nil
}

// Merge returns what the lists take back, of those that the trusted CAs vouch for.
func Merge(trusted *pki.CA, lists ...List) (merged List) {
	for _, l := range lists {
		if l.Verify(trusted) == nil {
			merged = merged.With(l)
		}
	}
	return merged
}

// OrElse returns the list, unless it is empty.
func (l List) OrElse(other List) List {
	if l.Empty() {
		return other
	}
	return l
}
