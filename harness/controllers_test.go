package harness_test

import (
	"crypto/tls"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/cmd/keelson/clitest"
	"github.com/keelson-os/keelson/layout"
	"github.com/keelson-os/keelson/localcluster/lan"
	"github.com/keelson-os/keelson/services/graph/graphtest"
)

func TestThreeControllers(t *testing.T) {
	c := grown(t)
	clitest.InTurn(t, []clitest.Step{
		{Name: "NodesCarryTheirRoles", Run: c.nodesCarryTheirRoles},
		{Name: "AnyControllerWillDo", Run: c.anyControllerWillDo},
		{Name: "TheLeaderIsRebooted", Run: func(t *testing.T) { t.Log(ways, c.rebootLeader(t)) }},
		{Name: "TheLeadersPowerIsCut", Run: func(t *testing.T) { t.Log(ways, c.loseLeader(t, false)) }},
		{Name: "TheLeaderIsPartitioned", Run: func(t *testing.T) { t.Log(ways, c.loseLeader(t, true)) }},
		{Name: "TheVirtualIPIsWonBack", Run: c.theVirtualIPIsWonBack},
		{Name: "AllReturnInAnyOrderOneElsewhere", Run: c.allReturnOneElsewhere},
		{Name: "AllAddressesChange", Run: c.allAddressesChange},
		{Name: "ADeadControllerIsReplaced", Run: c.aDeadControllerIsReplaced},
		{Name: "BackToOneAndUpAgain", Run: c.backToOneAndUpAgain},
	})
}

func (c *cluster) nodesCarryTheirRoles(t *testing.T) {
	c.register(t, "a", "b", "c", "w")
	for name, want := range map[string]string{"a": " control-plane,worker ", "c": " control-plane ", "w": " worker "} {
		c.Await(t, want, "kubectl", "get", "node", name)
	}
	tainted := c.Run(t, "kubectl", "get", "nodes", "-o", `jsonpath={range .items[*]}{.metadata.name}={.spec.taints[?(@.key=="node-role.kubernetes.io/control-plane")].effect} {end}`)
	if tainted != "a= b= c=NoSchedule w= " {
		t.Errorf("the taints are %q", tainted)
	}
}

func (c *cluster) anyControllerWillDo(t *testing.T) {
	token := strings.TrimSpace(c.Run(t, "--node", "a", "kubectl", "create", "token", "default"))
	for _, name := range []string{"b", "c"} {
		c.With(`{"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": "`+token+`"}}`).
			Shows(t, "system:serviceaccount:default:default", "--node", name, "kubectl", "create", "--validate=false", "-f", "-", "-o", "jsonpath={.status.user.username}")
	}
	c.nodes["a"].Cut()
	c.Shows(t, "this node is not a controller", "--node", "w", "services") // through b or c
	c.Await(t, "created", "kubectl", "create", "configmap", "without-a")
	c.Await(t, "the controller a is out of touch", "--node", "b", "status")
	c.Refuses(t, "1 of 3 members would be left, and a quorum is 2; down: a", "--node", "b", "reboot")
	c.Refuses(t, "etcd would lose its quorum", "nodes", "remove", "b", "--yes")
	c.Refuses(t, "etcd would lose its quorum", "nodes", "roles", "b", "worker")
	c.nodes["a"].Start()
}

// awaitSAN waits until a controller's certificate is good for an address.
func (c *cluster) awaitSAN(t *testing.T, name string, host lan.Host) {
	credential := c.Credential(t)
	for _, san := range []string{host.Addr().String(), name, virtualIP, "api.keelson.test"} {
		graphtest.Eventually(t, patience, func() error {
			conn, err := c.dialer(host.Addr().String())(t.Context())
			if err != nil {
				return err
			}
			defer conn.Close()
			credential.ServerName = san
			return tls.Client(conn, credential).HandshakeContext(t.Context())
		})
	}
}

func (c *cluster) allReturnOneElsewhere(t *testing.T) {
	uid := c.Run(t, "kubectl", "get", "node", "b", "-o", "jsonpath={.metadata.uid}")
	for _, n := range c.nodes {
		n.Cut()
	}
	c.network.Move(c.nodes["b"].Host(), 51)
	for _, name := range []string{"w", "b", "c"} { // b and c have to find each other for there to be a quorum
		c.nodes[name].Start()
		c.nodes[name].awaitConsole(t, "follower is running")
	}
	c.Await(t, uid, "kubectl", "get", "node", "b", "-o", "jsonpath={.metadata.uid}")
	c.nodes["a"].Start()
	c.AwaitAllReady(t, 4)
	c.expectVoters(t, "a b c")
	c.awaitSAN(t, "b", 51)
	c.Await(t, "192.0.2.51", "kubectl", "get", "--raw", endpoints)
}

func (c *cluster) allAddressesChange(t *testing.T) {
	locate := []string{"nodes", "locate"}
	for _, n := range c.nodes {
		n.Cut()
	}
	for _, n := range c.nodes {
		c.network.Move(n.Host(), n.Host()+100)
		n.Start()
		n.awaitConsole(t, "follower is running")
		n.awaitConsole(t, "address is running")
		locate = append(locate, n.api)
	}
	c.Run(t, locate...)
	c.introduce(t, "a", "b", "c", "w")
	c.AwaitAllReady(t, 4)
}

func (c *cluster) aDeadControllerIsReplaced(t *testing.T) {
	c.nodes["c"].Cut()
	c.Await(t, "disconnected", "nodes", "list")
	c.Refuses(t, "pass --yes", "nodes", "remove", "c")
	c.Run(t, "nodes", "remove", "c", "--yes")
	c.expectVoters(t, "a b")
	c.Refuses(t, "not found", "kubectl", "get", "node", "c")
	old := c.nodes["c"]
	c.adopt(t, "c", "--roles", "controller")
	c.expectVoters(t, "a b c")

	old.Start()
	old.awaitConsole(t, "the cluster no longer accepts this node")
	awaitGone(t, filepath.Join(old.Root, layout.Seat), filepath.Join(old.Root, layout.EtcdData))
	old.Cut()
}

func awaitGone(t *testing.T, paths ...string) {
	t.Helper()
	for _, path := range paths {
		graphtest.Eventually(t, patience, func() error {
			if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
				return errors.Join(errors.New(path+" is still there"), err)
			}
			return nil
		})
	}
}

func (c *cluster) backToOneAndUpAgain(t *testing.T) {
	c.Run(t, "nodes", "roles", "a", "worker")
	c.Run(t, "nodes", "roles", "c", "worker")
	c.expectVoters(t, "b")
	c.Refuses(t, "b is the last controller", "nodes", "roles", "b", "worker")
	founder := c.nodes["a"]
	awaitGone(t, filepath.Join(founder.Root, layout.Seat), filepath.Join(founder.Root, layout.PKICache), filepath.Join(founder.Root, layout.EtcdData),
		founder.Path(layout.KubeCredentials+"/kubernetes-ca.key"))
	c.Await(t, " worker ", "kubectl", "get", "node", "a")

	// The only controller moves, so it has to find its workers.
	c.nodes["b"].Cut()
	c.network.Move(c.nodes["b"].Host(), 52)
	c.nodes["b"].Start()
	c.AwaitAllReady(t, 4)

	c.Run(t, "nodes", "roles", "a", "Controller", "worker")
	c.expectVoters(t, "a b")
	c.Shows(t, "without-a", "--node", "a", "kubectl", "get", "configmap", "without-a")
}
