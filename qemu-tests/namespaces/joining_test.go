package namespaces

import (
	"crypto/tls"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/qemu-tests/ledger"
	"github.com/keelson-os/keelson/qemu-tests/rig"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
)

func TestWhoMayJoin(t *testing.T) {
	if !apart(t) {
		return
	}
	c := newCluster(t)
	c.adopt(t, "w", "--roles", "worker")
	clitest.InTurn(t, []clitest.Step{
		{Name: "BadTokensAreRefusedWithTheirCause", Run: c.badTokensAreRefused},
		{Name: "ACloneIsRefused", Run: c.aCloneIsRefused},
		{Name: "ARemovedNodeIsRefused", Run: c.aRemovedNodeIsRefused},
		{Name: "ARefusedMachineKeepsTrying", Run: c.aRefusedMachineKeepsTrying},
		{Name: "NothingIsRequiredThatAMemberLacks", Run: func(t *testing.T) {
			c.With(c.Run(t, "config", "get")+"require: {secureBoot: true}\n").
				Refuses(t, "requires what this machine lacks: Secure Boot", "config", "apply", "-")
		}},
	})
}

func (c *cluster) badTokensAreRefused(t *testing.T) {
	create := func(flags ...string) string { return c.Run(t, append([]string{"tokens", "create"}, flags...)...) }
	token := regexp.MustCompile(`keelson1\.(\w+)\.\w+\.(\w+)`)
	expired, revoked := create("--seed", "--ttl=1s"), create("--seed")
	once, ours := create("--name=x"), create("--seed")
	foreign := strings.Replace(ours, token.FindStringSubmatch(ours)[2], strings.Repeat("0", 64), 1)
	c.Run(t, "tokens", "revoke", token.FindStringSubmatch(revoked)[1])
	clitest.AwaitRow(t, c.CLI, func(row struct{ State string }) bool { return row.State == "expired" },
		"tokens", "list")
	n := c.machine(t, "")
	for seed, cause := range map[string]string{
		expired:               "the token \\w+ expired at",
		revoked:               "the token \\w+ was revoked",
		create("--name", "w"): "the name w is taken by another machine",
		foreign:               "the token is for another cluster",
	} {
		n.Plant(t, seed)
		n.On(t)
		n.AwaitConsole(t, "cannot join through 192.0.2.10: "+cause)
		n.Off(t)
	}
	// None of that stands in the way of a good seed.
	n.Plant(t, once)
	n.On(t)
	c.nodes["x"] = n
	c.AwaitAllReady(t, 3)
	late := c.machine(t, strings.Replace(once, `"name":"x"`, `"name":"y"`, 1))
	late.On(t)
	late.AwaitConsole(t, "is used up, after 1 of 1 uses")
	late.Off(t)

	c.Refuses(t, `there is no role "boss"`, "tokens", "create", "--roles", "boss")
	c.Refuses(t, "must be from 1 to 10000", "tokens", "create", "--uses", "0")
	c.Refuses(t, "this node is not a controller", "--node", "w", "tokens", "list")
}

func (c *cluster) aCloneIsRefused(t *testing.T) {
	clone := c.machine(t, "")
	if err := os.CopyFS(clone.stored(layout.State), os.DirFS(c.nodes["w"].stored(layout.State))); err != nil {
		t.Fatal(err)
	}
	clone.On(t)
	defer clone.Off(t)
	clone.AwaitConsole(t, "this machine holds the key of w, which is running at 192.0.2.11")
	awaitGone(t, clone.Inside().Path(layout.KubeCredentials))
	rig.Equal(t, "the address of w", c.AwaitMember(t, "w", "connected").Address, "192.0.2.11")
	c.AwaitAllReady(t, 3)
}

func (c *cluster) aRemovedNodeIsRefused(t *testing.T) {
	w, credential := c.nodes["w"], c.Credential(t)
	certificate := w.Inside().Path(kubecerts.Dir(layout.KubeCredentials).Certificate(kubecerts.Proxy))
	copied, err := tls.LoadX509KeyPair(certificate, certificate)
	if err != nil {
		t.Fatal(err)
	}
	credential.GetClientCertificate, credential.Certificates = nil, []tls.Certificate{copied}
	client := ledger.NewClient(credential, patience, c.dialer("192.0.2.10"))
	const url = "https://" + layout.APIServerAlias + "/api/v1/services?watch=1"
	watch, err := client.Do(must[*http.Request](t)(http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)))
	if err != nil || watch.StatusCode != http.StatusOK {
		t.Fatalf("a member's watch: %v, %v", watch, err)
	}
	defer watch.Body.Close()

	c.Run(t, "nodes", "remove", "w", "--yes")
	if _, err := io.Copy(io.Discard, watch.Body); os.IsTimeout(err) {
		t.Error("its open watch was not ended")
	}
	_, err = client.Call(t.Context(), http.MethodGet, "/api/v1/services", "")
	if err == nil || !strings.Contains(err.Error(), "401") {
		t.Errorf("with its certificate: %v", err)
	}
	c.Refuses(t, "not found", "kubectl", "get", "node", "w")
	w.AwaitConsole(t, "the cluster no longer accepts this node")
	awaitGone(t, w.Inside().Path(layout.KubeCredentials))
	w.On(t)
	w.AwaitConsole(t, "the cluster no longer accepts this node")
}

func (c *cluster) aRefusedMachineKeepsTrying(t *testing.T) {
	successor := c.machine(t, c.Run(t, "tokens", "create", "--name=x"))
	successor.On(t)
	successor.AwaitConsole(t, "the name x is taken by another machine")
	c.nodes["x"].Off(t)
	c.Run(t, "nodes", "remove", "x", "--yes", "--force")
	clitest.AwaitRow(t, c.CLI, func(m clitest.Member) bool {
		return m.Name == "x" && m.State == "connected" && m.Address == successor.Host.Addr().String()
	}, "nodes", "list")
}
