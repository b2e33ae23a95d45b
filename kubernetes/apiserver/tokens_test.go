package apiserver

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	jose "gopkg.in/go-jose/go-jose.v2"
	"gopkg.in/go-jose/go-jose.v2/jwt"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/keyutil"
	"k8s.io/kubernetes/pkg/serviceaccount"

	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/etcd/etcdtest"
)

// The controller is at its first boot after an upgrade: its CA does not list the RSA key yet.
func (r running) movesToRS256AndRefusesNoToken(t *testing.T) {
	old := r.token(t, "ES256")
	r.awaitPublished(t, "ES256", "RS256")
	r.tokens.SignWithRSA(time.Now())
	fresh := r.token(t, "RS256")
	r.verifyAsACloud(t, old, fresh)

	r.tokens.SignWithRSA(time.Now().Add(-48 * time.Hour))
	r.awaitPublished(t, "RS256")
	r.verifyAsACloud(t, fresh)
	r.accepts(t, old, fresh)
}

// token returns a new token, which must have been signed with that algorithm.
func (r running) token(t *testing.T, algorithm string) string {
	t.Helper()
	accounts := r.admin.CoreV1().ServiceAccounts("default")
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{GenerateName: "caller-"}}
	eventually(t, func() error { // The namespace is made after the start.
		created, err := accounts.Create(t.Context(), account, metav1.CreateOptions{})
		if err == nil {
			account = created
		}
		return err
	})
	request := must(accounts.CreateToken(
		t.Context(), account.Name, &authenticationv1.TokenRequest{}, metav1.CreateOptions{}))
	if got := must(jwt.ParseSigned(request.Status.Token)).Headers[0].Algorithm; got != algorithm {
		t.Errorf("a token is signed with %s, not %s", got, algorithm)
	}
	return request.Status.Token
}

func (r running) accepts(t *testing.T, tokens ...string) {
	t.Helper()
	for i, token := range tokens {
		review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}
		review = must(r.admin.AuthenticationV1().TokenReviews().Create(t.Context(), review, metav1.CreateOptions{}))
		if !review.Status.Authenticated {
			t.Errorf("token %d is refused: %s", i, review.Status.Error)
		}
	}
}

func (r running) published(ctx context.Context) (set jose.JSONWebKeySet) {
	text := must(r.admin.Discovery().RESTClient().Get().AbsPath(serviceaccount.JWKSPath).DoRaw(ctx))
	err := json.Unmarshal(text, &set)
	return must(set, err)
}

// awaitPublished waits until the discovery document and the cluster's keys have just these algorithms.
func (r running) awaitPublished(t *testing.T, want ...string) {
	t.Helper()
	eventually(t, func() error {
		var document struct {
			Algorithms []string `json:"id_token_signing_alg_values_supported"`
		}
		if err := json.Unmarshal(must(r.get(t, serviceaccount.OpenIDConfigPath).Raw()), &document); err != nil {
			return err
		}
		var ofKeys []string
		for _, key := range r.published(t.Context()).Keys {
			ofKeys = append(ofKeys, key.Algorithm)
		}
		ofKeys = slices.Compact(slices.Sorted(slices.Values(ofKeys)))
		if !slices.Equal(document.Algorithms, want) || !slices.Equal(ofKeys, want) {
			return fmt.Errorf("the document has %v and the keys %v, not %v", document.Algorithms, ofKeys, want)
		}
		return nil
	})
}

// verifyAsACloud checks tokens against nothing but the published keys.
func (r running) verifyAsACloud(t *testing.T, tokens ...string) {
	t.Helper()
	set := r.published(t.Context())
	for i, token := range tokens {
		if err := must(jwt.ParseSigned(token)).Claims(&set, &jwt.Claims{}); err != nil {
			t.Errorf("token %d: %v", i, err)
		}
	}
}

// foreignKey returns another cluster's key, and a file with it.
func foreignKey(t *testing.T) (*rsa.PrivateKey, string) {
	key := must(rsa.GenerateKey(rand.Reader, 2048))
	return key, writeFile(t, string(must(keyutil.MarshalPrivateKeyToPEM(key))))
}

func writeFile(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	etcdtest.Check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// signedBy returns a token with the same claims and another signature.
func signedBy(t *testing.T, key *rsa.PrivateKey, token string) string {
	var claims jwt.Claims
	private := map[string]any{}
	etcdtest.Check(t, must(jwt.ParseSigned(token)).UnsafeClaimsWithoutVerification(&claims, &private))
	return must(must(serviceaccount.JWTTokenGenerator(claims.Issuer, key)).GenerateToken(t.Context(), &claims, private))
}

// The first release gives upstream the CA's bundle as --service-account-key-file.
func TestTheFirstReleaseFindsTheRSAKeyInTheBundle(t *testing.T) {
	keys := pki.Keyring{pki.NewClusterKey()}
	set := must(pki.Set{}.With(keys, pki.ServiceAccount))
	set[pki.ServiceAccount] = must(set[pki.ServiceAccount].TrustingRSA(keys))
	ca := must(set.Open(keys))[pki.ServiceAccount]
	found := must(keyutil.PublicKeysFromFile(writeFile(t, string(ca.Bundle()))))
	if len(found) != 2 || !must(ca.RSAKey()).PublicKey.Equal(found[0]) || !ca.Key.PublicKey.Equal(found[1]) {
		t.Errorf("it finds %v", found)
	}
}
