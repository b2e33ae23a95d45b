//go:build qemu

package qemutests

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/cmd/keelson/clitest"
	"github.com/keelson-os/keelson/image/container"
	"github.com/keelson-os/keelson/qemu-tests/rig"
	"github.com/keelson-os/keelson/services/pki"
)

// The registry is gone afterwards, so whatever comes later runs without one.
func (n *node) runsPulledAndImportedImages(t *testing.T) {
	n.Refuses(t, "not a usable OCI or Docker archive", "images", "import", "testdata/base.yaml")
	n.Shows(t, "imported.test/busybox:1", "images", "import", rig.Archive(t, rig.Busybox(t), "imported.test/busybox:1"))
	rig.Serve(t, n.Home, rig.Agnhost(t), "agnhost:1")
	n.kubectl(t, "apply", "-f", "testdata/base.yaml", "-f", "testdata/last-to-stop.yaml")
	n.awaitPods(t, "--selector=app=web", "client", "probe", "last")
	n.awaitWeb(t)
	n.Shows(t, rig.Registry+"/agnhost:1", "images", "list")
	n.Shows(t, "web-", "kubectl", "exec", "client", "--", "wget", "-qO-", "http://web/hostname")
}

func (n *node) keepsAnImportedImageUntilItIsRemoved(t *testing.T) {
	const name = "docker.io/someorg/tiny:1"
	type image struct {
		Name   string
		Pinned bool
	}
	isKept := func() bool {
		return slices.Contains(clitest.Rows[image](t, n.CLI, "images", "list"), image{name, true})
	}
	archive, err := container.Spec{Programs: map[string][]byte{"tiny": []byte("tiny")}}.Archive("someorg/tiny:1")
	if err != nil {
		t.Fatal(err)
	}
	n.With(string(archive)).Shows(t, name, "images", "import", "-")
	n.With(strings.Replace(string(archive), "amd64", "amd65", 1)).Refuses(t, "is damaged", "images", "import", "-")
	n.Refuses(t, "pass --yes", "images", "remove", "someorg/tiny:1")
	equal(t, "kept after a refused import and a refused removal", isKept(), true)
	n.Shows(t, name, "images", "remove", "someorg/tiny:1", "--yes")
	equal(t, "kept after its removal", isKept(), false)
}

func (n *node) kubectlReachesIntoPods(t *testing.T) {
	n.Shows(t, "Started HTTP server on port 8080", "kubectl", "logs", "deployment/web")
	n.Refuses(t, "exit code 7", "kubectl", "exec", "client", "--", "sh", "-c", "exit 7")

	text, there, back := rand.Text(), filepath.Join(t.TempDir(), "there"), filepath.Join(t.TempDir(), "back")
	if err := os.WriteFile(there, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	n.kubectl(t, "cp", there, "client:/copy")
	n.kubectl(t, "cp", "client:/copy", back)
	if got, err := os.ReadFile(back); string(got) != text {
		t.Errorf("kubectl cp brought back %q, not %q: %v", got, text, err)
	}

	if body, err := rig.Get(t.Context(), "http://"+n.forward(t, "deployment/web", 8080)+"/echo?msg="+text); body != text {
		t.Errorf("through kubectl port-forward came %q, not %q: %v", body, text, err)
	}
}

// forward returns a loopback address that leads to a pod's port. kubectl gives it up at the first reset.
func (n *node) forward(t *testing.T, pod string, port int) string {
	t.Helper()
	ctx, stop := context.WithTimeout(t.Context(), n.Patience)
	cmd := n.Command(ctx, "kubectl", "port-forward", "--address=127.0.0.1", pod, fmt.Sprintf(":%d", port))
	output, err := cmd.StdoutPipe()
	if cmd.Stderr = cmd.Stdout; err == nil {
		err = cmd.Start()
	}
	t.Cleanup(func() { stop(); _ = cmd.Wait() })
	if err != nil {
		t.Fatal(err)
	}
	line, _ := bufio.NewReader(output).ReadString('\n')
	var address string
	if _, err := fmt.Sscanf(line, "Forwarding from %s", &address); err != nil {
		t.Fatalf("kubectl port-forward printed %q", line)
	}
	return address
}

func (n *node) podsGetTheirSecrets(t *testing.T) {
	equal(t, "the Secret and the ConfigMap", n.shell(t, "client", "cat /projected/password /projected/colour; echo $COLOUR"), "swordfishtealteal")
	review := fmt.Sprintf(`{"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"audiences": ["elsewhere"], "token": %q}}`,
		n.shell(t, "client", "cat /projected/token"))
	// To validate this kind, kubectl would wait 32 s at most for OpenAPI v2, which an emulated node may take longer to build.
	n.With(review).Shows(t, "system:serviceaccount:default:default", "kubectl", "create", "--validate=false", "-f", "-", "-o", "jsonpath={.status.user.username}")
}

func (n *node) podsAreConfined(t *testing.T) {
	n.kubectl(t, "apply", "-f", "testdata/short.yaml")
	// Without a profile, a pod may make a user namespace.
	n.Refuses(t, "Operation not permitted", "kubectl", "exec", "client", "--", "unshare", "-U", "sleep", "0")
	n.kubectl(t, "exec", "probe", "--", "unshare", "-U", "sleep", "0")
	equal(t, "the seccomp mode", n.shell(t, "client", "grep Seccomp: /proc/self/status"), "Seccomp:\t2")

	n.Await(t, "Complete", "kubectl", "get", "job", "sum", "-o", "jsonpath={.status.conditions[*].type}")
	equal(t, "the Job's output", n.kubectl(t, "logs", "job/sum"), "42\n")
	n.Await(t, "Failed", "kubectl", "get", "pod", "glutton", "-o", "jsonpath={.status.phase}")
	n.Shows(t, "OOMKilled", "kubectl", "get", "pod", "glutton")
	n.kubectl(t, "delete", "-f", "testdata/short.yaml", "--cascade=foreground")
}

func (n *node) webhookGuardsACustomResource(t *testing.T) {
	leaf, err := pki.SelfSigned(pki.Request{Name: "webhook", Hosts: []string{"webhook.default.svc"}})
	if err != nil {
		t.Fatal(err)
	}
	encoded, err := leaf.PEM()
	if err != nil {
		t.Fatal(err)
	}
	template, err := os.ReadFile("testdata/webhook.yaml")
	if err != nil {
		t.Fatal(err)
	}
	values := map[string][]byte{"leaf": encoded, "authority": pki.CertificatesPEM(leaf.Certificate)}
	n.With(os.Expand(string(template), func(name string) string { return base64.StdEncoding.EncodeToString(values[name]) })).Run(t, "kubectl", "apply", "-f", "-")
	n.awaitPods(t, "webhook")

	const widget = `{"apiVersion": "keelson.test/v1", "kind": "Widget", "metadata": {"name": "NAME"}, "data": {"webhook-e2e-test": "webhook-NAME"}}`
	n.With(strings.ReplaceAll(widget, "NAME", "allow")).Await(t, "created", "kubectl", "create", "-f", "-")
	n.With(strings.ReplaceAll(widget, "NAME", "disallow")).Refuses(t, "contains unwanted data", "kubectl", "create", "-f", "-")
	n.kubectl(t, "delete", "pod/webhook", "validatingwebhookconfiguration/widgets")
}
