package harness_test

import (
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/cmd/keelson/clitest"
	"github.com/keelson-os/keelson/layout"
	"github.com/keelson-os/keelson/qemu-tests/ledger"
	"github.com/keelson-os/keelson/services/credentials"
)

func TestWhoMayJoin(t *testing.T) {
	c := newCluster(t)
	c.adopt(t, "w", "--roles", "worker")
	clitest.InTurn(t, []clitest.Step{
		{Name: "BadTokensAreRefusedWithTheirCause", Run: c.badTokensAreRefused},
		{Name: "ACloneIsRefused", Run: c.aCloneIsRefused},
		{Name: "ARemovedNodeIsRefused", Run: c.aRemovedNodeIsRefused},
		{Name: "AMachineThatLacksWhatIsRequiredIsRefused", Run: c.aMachineThatLacksWhatIsRequiredIsRefused},
	})
}

func (c *cluster) badTokensAreRefused(t *testing.T) {
	create := func(flags ...string) string { return c.Run(t, append([]string{"tokens", "create"}, flags...)...) }
	token := regexp.MustCompile(`keelson1\.(\w+)\.\w+\.(\w+)`)
	expired, revoked, once, foreign := create("--seed", "--ttl=1s"), create("--seed"), create("--name=x"), create("--seed")
	c.Run(t, "tokens", "revoke", token.FindStringSubmatch(revoked)[1])
	c.Await(t, "expired", "tokens", "list")
	n := c.machine("")
	for seed, cause := range map[string]string{
		expired:               "the token \\w+ expired at",
		revoked:               "the token \\w+ was revoked",
		create("--name", "w"): "the name w is taken by another machine",
		strings.Replace(foreign, token.FindStringSubmatch(foreign)[2], strings.Repeat("0", 64), 1): "the token is for another cluster",
	} {
		c.plant(n, seed)
		n.Start()
		n.awaitConsole(t, "cannot join through 192.0.2.10: "+cause)
		n.Cut()
	}
	// It keeps trying, and so gets in once it has a good seed.
	n.Start()
	n.awaitConsole(t, "cannot join")
	c.plant(n, once)
	c.AwaitAllReady(t, 3)
	late := c.machine(strings.Replace(once, `"name":"x"`, `"name":"y"`, 1))
	late.Start()
	late.awaitConsole(t, "is used up, after 1 of 1 uses")
	late.Cut()

	c.Refuses(t, `there is no role "boss"`, "tokens", "create", "--roles", "boss")
	c.Refuses(t, "must be from 1 to 10000", "tokens", "create", "--uses", "0")
	c.Refuses(t, "this node is not a controller", "--node", "w", "tokens", "list")
}

func (c *cluster) aCloneIsRefused(t *testing.T) {
	clone := c.machine("")
	if err := os.CopyFS(filepath.Join(clone.Root, layout.State), os.DirFS(filepath.Join(c.nodes["w"].Root, layout.State))); err != nil {
		t.Fatal(err)
	}
	clone.Start()
	defer clone.Cut()
	clone.awaitConsole(t, "this machine holds the key of w, which is running at 192.0.2.11")
	awaitGone(t, clone.Path(layout.KubeCredentials))
	c.Shows(t, "192.0.2.11", "nodes", "list")
	c.AwaitAllReady(t, 3)
}

func (c *cluster) aRemovedNodeIsRefused(t *testing.T) {
	w, credential := c.nodes["w"], c.Credential(t)
	leaf := w.Path(credentials.Dir(layout.KubeCredentials).Leaf(credentials.Proxy))
	copied, err := tls.LoadX509KeyPair(leaf, leaf)
	if err != nil {
		t.Fatal(err)
	}
	credential.GetClientCertificate, credential.Certificates = nil, []tls.Certificate{copied}
	client := ledger.NewClient(credential, patience, c.dialer("192.0.2.10"))
	request, err1 := http.NewRequestWithContext(t.Context(), http.MethodGet, "https://"+layout.APIServerAlias+"/api/v1/services?watch=1", nil)
	watch, err2 := client.Do(request)
	if err := errors.Join(err1, err2); err != nil || watch.StatusCode != http.StatusOK {
		t.Fatalf("a member's watch: %v, %v", watch, err)
	}
	defer watch.Body.Close()

	c.register(t, "w")
	c.Run(t, "nodes", "remove", "w", "--yes")
	if _, err := io.Copy(io.Discard, watch.Body); os.IsTimeout(err) {
		t.Error("its open watch was not ended")
	}
	if _, err := client.Call(t.Context(), http.MethodGet, "/api/v1/services", ""); err == nil || !strings.Contains(err.Error(), "401") {
		t.Errorf("with its certificate: %v", err)
	}
	c.Refuses(t, "not found", "kubectl", "get", "node", "w")
	w.awaitConsole(t, "the cluster no longer accepts this node")
	awaitGone(t, w.Path(layout.KubeCredentials))
	w.Cut()
	w.Start()
	w.awaitConsole(t, "the cluster no longer accepts this node")
}

func (c *cluster) aMachineThatLacksWhatIsRequiredIsRefused(t *testing.T) {
	apply(t, c.CLI, c.Run(t, "config", "get")+"require: {secureBoot: true}\n")
	n := c.machine(c.Run(t, "tokens", "create", "--name=weak"))
	n.Start()
	n.awaitConsole(t, "cannot join through 192.0.2.10: the configuration requires what this machine lacks: Secure Boot")
	if members := c.Run(t, "nodes", "list"); strings.Contains(members, "weak") {
		t.Errorf("it has become a member:\n%s", members)
	}
}
