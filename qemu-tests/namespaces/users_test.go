package namespaces

import (
	"bufio"
	"context"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/state"
)

func TestPeople(t *testing.T) {
	if !apart(t) {
		return
	}
	c := newCluster(t)
	c.seed(t, "b", "controller")
	c.seed(t, "w", "worker")
	c.AwaitAllReady(t, 3)
	c.introduce(t, "b")
	clitest.InTurn(t, []clitest.Step{
		{Name: "RolesHoldInKubernetes", Run: c.rolesHoldInKubernetes},
		{Name: "RevokingEndsOpenStreams", Run: c.revokingEndsOpenStreams},
		{Name: "TheRecoveryKeyAloneGetsIn", Run: c.theRecoveryKeyAloneGetsIn},
	})
}

func (c *cluster) rolesHoldInKubernetes(t *testing.T) {
	reader, operator := c.AddUser(t, "rob", "reader"), c.AddUser(t, "olga", "operator")
	reader.AwaitOutput(t, "node/a\nnode/b\nnode/w", "kubectl", "get", "nodes,pods", "-o", "name")
	reader.Refuses(t, "orbidden", "kubectl", "patch", "node", "w", "-p", `{"spec": {"unschedulable": true}}`)
	reader.Refuses(t, "this needs the role admin, and rob has the role reader", "logs", "audit")
	awaitSuccess(t, operator, "kubectl", "drain", "w")
	for _, user := range []clitest.CLI{reader, operator} {
		user.Refuses(t, "Forbidden", "kubectl", "get", "secrets")
		user.Refuses(t, "Forbidden", "kubectl", "run", "p", "--image=i")
	}
	kubeconfig := operator.Kubeconfig(t)
	if text := string(must[[]byte](t)(os.ReadFile(kubeconfig))); strings.Contains(text, "client-key") {
		t.Errorf("a kubeconfig that renews itself holds a key:\n%s", text)
	}
	c.Shows(t, `keelson:user:olga ["keelson:operators"`,
		"kubectl", "--kubeconfig", kubeconfig, "auth", "whoami", "-o", "jsonpath={..username} {..groups}")

	key := reader.Run(t, "users", "key")
	c.With(key).Refuses(t, "that is the key of rob", "users", "add", "other", "--key=-")
	c.With(key).Refuses(t, "revoke that one first", "users", "add", "rob", "--key=-", "--role=admin")
	c.With(key).Refuses(t, `there is no role "boss"`, "users", "add", "rob", "--key=-", "--role=boss")
	c.With("ssh-rsa AAAA").Refuses(t, "is an SSH key", "users", "add", "rob", "--key=-")
}

func (c *cluster) revokingEndsOpenStreams(t *testing.T) {
	ada := c.AddUser(t, "ada", "admin")
	fixed := ada.Kubeconfig(t, "--ttl=30d")
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var waits []func() error
	for _, args := range [][]string{
		{"--node", "w", "logs", "init", "-f"},
		{"--node", "b", "kubectl", "get", "namespaces", "--watch"},
	} {
		cmd := ada.Command(ctx, args...)
		out := must[io.ReadCloser](t)(cmd.StdoutPipe())
		if err := cmd.Start(); err != nil || !bufio.NewScanner(out).Scan() {
			t.Fatalf("%s printed nothing: %v", args, err)
		}
		waits = append(waits, cmd.Wait)
	}
	began := time.Now()
	c.Run(t, "--node", "a", "users", "revoke", "ada")
	for _, wait := range waits {
		_ = wait() // kubectl ends a watch with 0
	}
	if t.Log("the streams ended after", time.Since(began)); ctx.Err() != nil {
		t.Error("a stream stayed open")
	}
	for _, command := range []string{"nodes list", "status", "--node w logs init", "reboot --all"} {
		ada.Refuses(t, "the user ada is revoked", strings.Fields(command)...)
	}
	// Adding the same key again brings no certificate back.
	c.With(ada.Run(t, "users", "key")).Run(t, "users", "add", "ada", "--key=-")
	awaitSuccess(t, ada, "kubectl", "get", "namespaces")
	c.Refuses(t, "You must be logged in", "kubectl", "--kubeconfig", fixed, "get", "--raw", "/api")
}

func (c *cluster) theRecoveryKeyAloneGetsIn(t *testing.T) {
	c.Run(t, "users", "revoke", "ada")
	c.Refuses(t, "admin is the last admin", "users", "revoke", "admin")
	heir, other := newCLI(t), state.Home(t.TempDir())
	must[seed.Owner](t)(other.Owner())
	recovery := func(from state.Home) []string {
		return []string{"recover", "access", "--key", from.RecoveryFile(),
			"--address", c.nodes["a"].api, "--name", "heir"}
	}
	heir.Refuses(t, "must be a node of this recovery key's cluster", append(recovery(other), "--yes")...)
	heir.Refuses(t, c.nodes["a"].AwaitConsole(t, `authority \w{16}`)[0], recovery(state.Home(c.Home))...)
	heir.Run(t, append(recovery(state.Home(c.Home)), "--yes")...)
	heir.Run(t, "users", "revoke", "admin")
	c.Refuses(t, "the user admin is revoked", "--node", "a", "services")

	// The worker remembers, with no controller to tell it.
	known := c.nodes["w"]
	awaitFile(t, known.stored(layout.MemberList), `"role":"admin","revoked":true},{"name":"rob"`)
	c.cutAll(t)
	known.On(t)
	known.AwaitConsole(t, "network is running")
	c.introduce(t, "w")
	c.Refuses(t, "the user admin is revoked", "--node", "w", "services")
}
