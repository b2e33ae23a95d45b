package namespaces

import (
	"encoding/base64"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// Pods have no cgroups here, and so no figures. The node's are the host's.
func (n node) aReaderSeesWhatTheNodeUses(t *testing.T) {
	reader := n.AddUser(t, "watcher", "reader")
	reader.Await(t, "Mi", "kubectl", "top", "nodes", "--no-headers")
	reader.Run(t, "kubectl", "top", "pods")
	reader.Await(t, "usage", "kubectl", "explain", "nodemetrics")
	reader.Shows(t, "ROLES", "kubectl", "get", "nodes") // and not their metrics
}

func (n node) tokensAreSignedWithRS256(t *testing.T) {
	token := rig.NewToken(t, n.CLI)
	const secret = `{"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/service-account-token",
		"metadata": {"name": "lasting", "annotations": {"kubernetes.io/service-account.name": "default"}}}`
	n.With(secret).Run(t, "kubectl", "create", "-f", "-")
	n.Await(t, `"token":`, "kubectl", "get", "secret", "lasting", "-o", "jsonpath={.data}")
	encoded := n.Run(t, "kubectl", "get", "secret", "lasting", "-o", "jsonpath={.data.token}")
	lasting := string(must[[]byte](t)(base64.StdEncoding.DecodeString(encoded)))
	rig.Equal(t, "a token's algorithm", rig.TokenAlgorithm(t, token), "RS256")
	rig.Equal(t, "that of a token in a Secret", rig.TokenAlgorithm(t, lasting), "RS256")
	rig.CheckTokens(t, n.CLI, token, lasting)
	for _, path := range []string{"/.well-known/openid-configuration", "/openid/v1/jwks"} {
		published := n.Run(t, "kubectl", "get", "--raw", path)
		if !strings.Contains(published, `"RS256"`) || strings.Contains(published, `"ES256"`) {
			t.Errorf("%s is %s", path, published)
		}
	}
}
