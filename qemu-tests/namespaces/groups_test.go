package namespaces

import (
	"crypto/tls"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	kmsapi "k8s.io/kms/apis/v2"

	"github.com/keelson-os/keelson/api/client"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/api/token"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/kubernetes/kms"
	"github.com/keelson-os/keelson/qemu-tests/rig"
	"github.com/keelson-os/keelson/services/node/identity"
)

const groupsConfig = `apiVersion: keelson/v1
kind: Cluster
kubernetes: {podNetwork: routed}
metrics: {token: hunter2-hunter2-hunter2}
registries: {r.example: {username: u, password: hunter2}}
groups:
  pool: {disposable: true}
`

// expectNoContact fails if a node proves the secret of some user data, even to its owner.
func (n node) expectNoContact(t *testing.T, userData string) {
	t.Helper()
	secret := must[seed.Seed](t)(seed.Parse([]byte(userData))).Secret
	owner := must[tls.Certificate](t)(state.Home(n.Home).Admin())
	c, _, err := client.Contact(t.Context(), n.api, owner, secret)
	if err == nil {
		c.Close()
	}
	if err == nil || !strings.Contains(err.Error(), "secret") {
		t.Errorf("the contact at %s: %v", n.api, err)
	}
	if stored, _ := os.ReadFile(n.stored(layout.Identity)); strings.Contains(string(stored), secret) {
		t.Errorf("the node at %s keeps the secret", n.api)
	}
}

// awaitMembers waits until the members are just those, which are sorted.
func (c *cluster) awaitMembers(t *testing.T, want ...string) {
	t.Helper()
	clitest.AwaitRows(t, c.CLI, func(members []clitest.Member) bool {
		return slices.EqualFunc(members, want, func(m clitest.Member, name string) bool { return m.Name == name })
	}, "nodes", "list")
}

func (c *cluster) awaitTokenWarning(t *testing.T, code reason.Code, text string) {
	t.Helper()
	c.Await(t, text, "--node", "a", "status")
	c.Shows(t, string(code), "--node", "a", "status")
}

// join starts a machine with a group's user data. The name stands for the one that a platform would give it.
func (c *cluster) join(t *testing.T, userData, name string) {
	t.Helper()
	c.nodes[name] = c.machine(t, strings.Replace(userData, "{", fmt.Sprintf(`{"name":%q,`, name), 1))
	c.nodes[name].On(t)
}

func TestLongAFirstNodeGetsTheKeyForItsKMSAfterItsUserData(t *testing.T) {
	if !apart(t) {
		return
	}
	c := emptyCluster(t)
	ca := must[*pki.CA](t)(pki.NewCA("kms"))
	served := must[pki.Certificate](t)(ca.Issue(pki.Request{Name: "kms", Hosts: []string{"192.0.2.1"}}))
	caller := must[pki.Certificate](t)(ca.Issue(pki.Request{Name: "apiserver", Client: true}))
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(&tls.Config{
		Certificates: []tls.Certificate{served.TLS()},
		ClientAuth:   tls.RequireAndVerifyClientCert,
		ClientCAs:    ca.Pool(),
	})))
	kmsapi.RegisterKeyManagementServiceServer(server, &kms.Own{Keys: pki.Keyring{pki.NewClusterKey()}})
	listener := c.Listen(t, 8200)
	go func() { _ = server.Serve(listener) }() // until it is stopped
	defer server.Stop()

	const format = `kubernetes: {podNetwork: routed, kms: ` +
		`{endpoint: "https://192.0.2.1:8200", authorities: %q, certificate: %q, key: %q}}`
	key := must[[]byte](t)(pki.KeyPEM(caller.Key))
	settings := top + fmt.Sprintf(format, ca.Bundle(), pki.CertificatesPEM(caller.Certificate), key)
	first := c.Run(t, "user-data", "--config", rig.File(t, "cluster.yaml", settings))
	if strings.Contains(first, "PRIVATE KEY") {
		t.Errorf("the user data holds the key: %s", first)
	}
	n := c.machine(t, first)
	n.On(t)
	c.Run(t, "adopt", n.api)
	c.AwaitAllReady(t, 1)
}

func TestLongAGroupComesAndGoesWithOneSeed(t *testing.T) {
	if !apart(t) {
		return
	}
	c := emptyCluster(t)
	first := c.Run(t, "user-data", "--name", "a", "--config", rig.File(t, "cluster.yaml", groupsConfig))
	if strings.Contains(first, "hunter2") {
		t.Errorf("the first node's user data holds a password: %s", first)
	}
	a := c.machine(t, first)
	c.nodes["a"] = a
	a.On(t)
	c.Run(t, "adopt", a.api)
	c.introduce(t, "a")
	c.Shows(t, "r.example", "config", "get")
	a.expectNoContact(t, first)
	backup := t.TempDir() + "/before"
	c.Run(t, "backup", backup, "--no-volumes")

	t.Log("Five workers join from one seed.")
	group := c.Run(t, "user-data", "--join", "--group", "pool")
	machines := make([]node, 5)
	for i := range machines {
		machines[i] = c.machine(t, group)
		machines[i].On(t)
	}
	c.AwaitAllReady(t, 6)
	workers := map[string]node{}
	for _, n := range machines {
		workers[must[*identity.Identity](t)(identity.Load(n.stored(layout.Identity))).Name] = n
	}
	names := slices.Sorted(maps.Keys(workers))
	workers[names[0]].expectNoContact(t, group)

	t.Log("Three are deleted without warning. Of the others, one is only off, and one only loses its Node.")
	off, running := names[3], names[4]
	for _, name := range names[:4] {
		workers[name].Off(t)
	}
	c.Run(t, "kubectl", "delete", "node", names[0], names[1], names[2], running)
	c.awaitMembers(t, "a", off, running)
	workers[off].On(t)
	workers[running].On(t) // which registers its Node again
	c.AwaitAllReady(t, 3)

	t.Log("The disk of a deleted machine is shut out, and a new machine takes its name.")
	c.join(t, group, names[0])
	c.AwaitAllReady(t, 4)
	workers[names[1]].On(t)
	workers[names[1]].AwaitConsole(t, "no longer accepts this node")
	workers[names[1]].Off(t)

	t.Log("A rotation finishes, and ends the group's token.")
	rotating := c.CLI
	rotating.Patience = rotationPatience
	rotating.Run(t, "certs", "rotate", "--yes")
	c.awaitTokenWarning(t, reason.GroupTokenEnded, "of the group pool was ended by a rotation")
	c.join(t, group, "late")
	c.nodes["late"].AwaitConsole(t, "cannot join")
	c.nodes["late"].expectNoContact(t, group)
	c.nodes["late"].Off(t)

	brief := c.Run(t, "user-data", "--join", "--group", "pool", "--ttl", "30m")
	id := must[token.Token](t)(token.Parse(must[seed.Seed](t)(seed.Parse([]byte(brief))).Token)).ID
	c.awaitTokenWarning(t, reason.GroupTokenEnding, id+" of the group pool expires at")

	t.Log("A restore ends a token that its backup knows nothing of.")
	for _, name := range []string{off, running} {
		workers[name].Off(t)
	}
	c.nodes[names[0]].Off(t)
	c.Run(t, "--node", "a", "restore", backup, "--yes")
	c.awaitTokenWarning(t, reason.GroupTokenEnded, id+" of the group pool was ended by a restore")
	a.expectNoContact(t, first)
	c.Run(t, "tokens", "revoke", id, "--forget")
	if status := c.Run(t, "--node", "a", "status"); strings.Contains(status, id) {
		t.Errorf("the status still warns:\n%s", status)
	}
}
