package rig

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/cli/clitest"
)

// NewToken returns a token of the service account "default", which lasts a day.
func NewToken(t testing.TB, c clitest.CLI) string {
	t.Helper()
	c.AwaitJSONPath(t, "default", "{.metadata.name}", "serviceaccount", "default")
	return strings.TrimSpace(c.Run(t, "kubectl", "create", "token", "default", "--duration=24h"))
}

// TokenAlgorithm returns the name of the algorithm that a token is signed with.
func TokenAlgorithm(t testing.TB, token string) string {
	t.Helper()
	encoded, _, _ := strings.Cut(token, ".")
	var header struct{ Alg string }
	check(t, json.Unmarshal(Must[[]byte](t)(base64.RawURLEncoding.DecodeString(encoded)), &header))
	return header.Alg
}

// CheckTokens fails the test unless the apiserver accepts each token.
func CheckTokens(t testing.TB, c clitest.CLI, tokens ...string) {
	t.Helper()
	const review = `{"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": %q}}`
	for _, token := range tokens {
		got := c.With(fmt.Sprintf(review, token)).Run(t,
			"kubectl", "create", "--validate=false", "-f", "-", "-o", "jsonpath={.status.authenticated}")
		Equal(t, "whether a token of "+TokenAlgorithm(t, token)+" is accepted", got, "true")
	}
}
