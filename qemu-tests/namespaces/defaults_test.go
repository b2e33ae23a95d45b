package namespaces

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	"google.golang.org/grpc"
	kmsapi "k8s.io/kms/apis/v2"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/pki/pkitest"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/kubernetes/kms"
	"github.com/keelson-os/keelson/qemu-tests/ledger"
	"github.com/keelson-os/keelson/qemu-tests/rig"
	"github.com/keelson-os/keelson/services/cluster/castore"
	"github.com/keelson-os/keelson/services/node/identity"
)

func TestSafeByDefault(t *testing.T) {
	if !apart(t) {
		return
	}
	n := bootstrapped(t)
	clitest.InTurn(t, []clitest.Step{
		{Name: "SecretsAndKeysAreNotInTheDatabase", Run: n.secretsAreNotInTheDatabase},
		{Name: "TheAuditLogHasDeedsAndNoSecrets", Run: n.theAuditLogHasDeeds},
		{Name: "PodSecurityIsBaseline", Run: n.podSecurityIsBaseline},
		{Name: "HealthChecksAndThePolicyCanBeChanged", Run: n.healthAndPolicyCanBeChanged},
		{Name: "TheCACanBeTheOperators", Run: n.theCACanBeTheOperators},
	})
}

// storeSecret returns etcd's database file, once that has caught up.
func (n node) storeSecret(t *testing.T, name string) string {
	n.Run(t, "kubectl", "create", "secret", "generic", name, "--from-literal=key=planted-value")
	n.Run(t, "kubectl", "create", "configmap", name, "--from-literal=key=open-"+name)
	database := awaitFile(t, n.stored(layout.EtcdData, "member/snap/db"), "open-"+name)
	if strings.Contains(database, "planted-value") || !strings.Contains(database, "k8s:enc:kms:v2:keelson:") {
		t.Error("the Secret is not encrypted in the database")
	}
	return database
}

func (n node) secretsAreNotInTheDatabase(t *testing.T) {
	database := n.storeSecret(t, "vault")
	controllerSecrets := must[identity.ControllerSecrets](t)(
		identity.ControllerSecretsFormat.Load(n.stored(layout.ControllerSecrets)),
	)
	secrets := [][]byte{controllerSecrets.ClusterKey}
	for _, a := range must[pki.PKI](t)(castore.Cached(n.stored(layout.PKICache), controllerSecrets.Keys())) {
		secrets = append(secrets, must[[]byte](t)(a.Key.Bytes()))
	}
	for _, secret := range secrets {
		for shift := range 3 { // base64 has three ways to write it, by where it begins
			encoded := base64.StdEncoding.EncodeToString(secret[shift : shift+24])
			if strings.Contains(database, string(secret)) || strings.Contains(database, encoded) {
				t.Error("a key is in the database")
			}
		}
	}
	if len(secrets) != 6 {
		t.Errorf("%d keys were looked for", len(secrets))
	}
}

func (n node) theAuditLogHasDeeds(t *testing.T) {
	token := strings.TrimSpace(n.Run(t, "tokens", "create"))
	apply(t, n.CLI, top+"registries: {r.example: {username: u, password: planted}}\n")
	n.Run(t, "reboot")
	stored := n.Run(t, "kubectl", "get", "secret", "vault", "-o", "jsonpath={.data.key}")
	rig.Equal(t, "the Secret", stored, base64.StdEncoding.EncodeToString([]byte("planted-value")))
	n.Await(t, `/secrets/vault","verb":"get"`, "logs", "audit")
	log := n.Run(t, "logs", "audit")
	for _, words := range [][]string{
		{`"verb":"create"`, `"username":"keelson:user:admin"`, `"resource":"secrets"`, `"name":"vault"`, `"code":201`},
		{`"user":"admin"`, "/CreateToken", `"roles":"[worker]"`, `"result":"OK"`},
		{"/ApplyConfig", `"baseRevision":"1"`},
		{"/Reboot"},
		{`/secrets/vault","verb":"get"`},
	} {
		if count := countLines(log, words); count != 1 {
			t.Errorf("%d lines have %s", count, words)
		}
	}
	for _, secret := range []string{"planted", "cGxhbnRlZ", strings.Split(token, ".")[2]} {
		if strings.Contains(log, secret) {
			t.Errorf("the audit log holds %s", secret)
		}
	}
}

func countLines(text string, words []string) (count int) {
lines:
	for line := range strings.Lines(text) {
		for _, word := range words {
			if !strings.Contains(line, word) {
				continue lines
			}
		}
		count++
	}
	return count
}

func (n node) podSecurityIsBaseline(t *testing.T) {
	privileged := func(namespace string) []string {
		return []string{"kubectl", "-n", namespace, "run", "loose", "--image=i", "--privileged"}
	}
	awaitSuccess(t, n.CLI, "kubectl", "run", "plain", "--image=i")
	n.Refuses(t, `violates PodSecurity "baseline`, privileged("default")...)
	awaitSuccess(t, n.CLI, privileged("kube-system")...)
	n.Run(t, "kubectl", "label", "namespace", "default", "pod-security.kubernetes.io/enforce=privileged")
	awaitSuccess(t, n.CLI, privileged("default")...)
}

func (n node) healthAndPolicyCanBeChanged(t *testing.T) {
	ask := func(path string) string {
		stranger := ledger.NewClient(&tls.Config{InsecureSkipVerify: true}, patience, n.dialAlias)
		body, err := stranger.Call(t.Context(), http.MethodGet, path, "")
		return fmt.Sprint(string(body), " ", err)
	}
	if answer := ask("/readyz"); !strings.Contains(answer, "401") {
		t.Errorf("by default: %s", answer)
	}
	apply(t, n.CLI, top+"kubernetes: {openHealthChecks: true, "+
		"auditPolicy: {apiVersion: audit.k8s.io/v1, kind: Policy, "+
		"rules: [{level: Request, verbs: [create], resources: [{resources: [configmaps]}]}]}}")
	for path, want := range map[string]string{
		"/readyz?verbose": "ok <nil>",
		"/livez":          "ok <nil>",
		"/readyz/etcd":    " 401",
		"/livez/../api":   " 401",
		"/version":        " 401",
	} {
		if answer := ask(path); !strings.HasPrefix(answer, want) {
			t.Errorf("%s: %s", path, answer)
		}
	}
	n.Run(t, "kubectl", "create", "configmap", "whole", "--from-literal=key=content")
	n.Await(t, `"data":{"key":"content"}`, "logs", "audit")
}

func (n node) theCACanBeTheOperators(t *testing.T) {
	root := must[*pki.CA](t)(pki.NewCA("of the company"))
	rotate := []string{"certs", "rotate", "kubernetes", "--authority=-", "--yes"}
	certificate := must[pki.Certificate](t)(root.Issue(pki.Request{Name: "server"}))
	n.With(string(must[[]byte](t)(certificate.PEM()))).Refuses(t, "may not sign others", rotate...)
	n.Patience = rotationPatience
	n.With(string(pkitest.Intermediate(t, root, 365))).Run(t, rotate...)
	n.Shows(t, "keelson of the company", "certs", "list")
	call := func(credential *tls.Config) error {
		credential.RootCAs = x509.NewCertPool()
		credential.RootCAs.AddCert(root.Certificate)
		_, err := ledger.NewClient(credential, patience, n.dialAlias).Call(t.Context(), http.MethodGet, "/api", "")
		return err
	}
	if err := call(n.Credential(t)); err != nil {
		t.Errorf("a client that knows only the company's root: %v", err)
	}
	request := pki.Request{Name: "colleague", Groups: []string{"system:masters"}, Client: true}
	colleague := must[pki.Certificate](t)(root.Issue(request)).TLS()
	present := func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &colleague, nil }
	if err := call(&tls.Config{GetClientCertificate: present}); !strings.Contains(fmt.Sprint(err), "401") {
		t.Errorf("another certificate of the company's: %v", err)
	}
}

func TestAnExternalKMSHoldsTheKey(t *testing.T) {
	if !apart(t) {
		return
	}
	n, code := fresh(t)
	const socket = layout.Data + "/kms.sock"
	file := rig.File(t, "cluster.yaml", top+"kubernetes: {podNetwork: routed, kms: {endpoint: 'unix://"+socket+"'}}")
	adoption := n.Command(t.Context(), "adopt", n.api, code, "--config", file)
	if err := adoption.Start(); err != nil {
		t.Fatal(err)
	}
	n.Await(t, "the KMS at unix://"+socket+" does not work", "status")
	server, keys := grpc.NewServer(), pki.Keyring{pki.NewClusterKey()}
	kmsapi.RegisterKeyManagementServiceServer(server, &kms.Own{Keys: keys})
	listener := must[net.Listener](t)(new(net.ListenConfig).Listen(t.Context(), "unix", n.Inside().Path(socket)))
	n.Inside().Own(t)
	go func() { _ = server.Serve(listener) }() // until it is stopped
	defer server.Stop()
	if err := adoption.Wait(); err != nil {
		t.Fatal(err)
	}
	n.rack.Introduce(t, rig.Node, n.Server)
	if !strings.Contains(n.storeSecret(t, "outside"), keys[0].ID()) {
		t.Error("the Secret does not name the service's key")
	}
	n.With(top).Refuses(t, "kubernetes.kms cannot be added or dropped", "config", "apply", "-")
}
