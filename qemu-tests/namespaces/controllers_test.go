package namespaces

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/localcluster/lan"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

func TestThreeControllers(t *testing.T) {
	if !apart(t) {
		return
	}
	c := grown(t)
	clitest.InTurn(t, []clitest.Step{
		{Name: "NodesCarryTheirRoles", Run: c.nodesCarryTheirRoles},
		{Name: "AnyControllerWillDo", Run: c.anyControllerWillDo},
		{Name: "TheLeaderIsRebooted", Run: func(t *testing.T) { expectShortGaps(t, c.rebootLeader(t)) }},
		{Name: "TheLeadersPowerIsCut", Run: func(t *testing.T) { expectShortGaps(t, c.loseLeader(t, gently, false)) }},
		{Name: "TheLeaderIsPartitioned", Run: func(t *testing.T) { expectShortGaps(t, c.loseLeader(t, gently, true)) }},
		{Name: "TheVirtualIPIsWonBack", Run: c.theVirtualIPIsWonBack},
		{Name: "AllReturnInAnyOrderOneElsewhere", Run: c.allReturnOneElsewhere},
		{Name: "AllAddressesChange", Run: c.allAddressesChange},
		{Name: "ADeadControllerIsReplaced", Run: c.aDeadControllerIsReplaced},
		{Name: "BackToOneAndUpAgain", Run: c.backToOneAndUpAgain},
	})
}

// awaitRoles waits until "kubectl get node" shows exactly these roles.
func (c *cluster) awaitRoles(t *testing.T, name, want string) {
	t.Helper()
	graphtest.Eventually(t, patience, func() error {
		row, err := c.Try(t.Context(), "kubectl", "get", "node", name, "--no-headers")
		if cells := strings.Fields(row); err == nil && (len(cells) < 3 || cells[2] != want) {
			return fmt.Errorf("the roles should be %s: %s", want, row)
		}
		return err
	})
}

func (c *cluster) nodesCarryTheirRoles(t *testing.T) {
	for name, want := range map[string]string{"a": "control-plane,worker", "c": "control-plane", "w": "worker"} {
		c.awaitRoles(t, name, want)
	}
	const taint = `{.spec.taints[?(@.key=="node-role.kubernetes.io/control-plane")].effect}`
	c.AwaitJSONPath(t, "a= b= c=NoSchedule w=", "{range .items[*]}{.metadata.name}="+taint+" {end}", "nodes")
}

// reviewToken returns the user that a controller takes a token for, or "" if it refuses it.
func (c *cluster) reviewToken(t *testing.T, controller, token string) string {
	t.Helper()
	review := `{"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": "` + token + `"}}`
	return c.With(review).Run(t, "--node", controller, "kubectl", "create", "--validate=false", "-f", "-",
		"-o", "jsonpath={.status.user.username}")
}

func (c *cluster) anyControllerWillDo(t *testing.T) {
	token := strings.TrimSpace(c.Run(t, "--node", "a", "kubectl", "create", "token", "default"))
	for _, name := range []string{"b", "c"} {
		rig.Equal(t, "the token's user", c.reviewToken(t, name, token), "system:serviceaccount:default:default")
	}
	c.nodes["a"].Off(t)
	c.Shows(t, "this node is not a controller", "--node", "w", "services") // through b or c
	awaitConfigMap(t, c.CLI, "", "without-a")
	clitest.AwaitRow(t, c.CLI, func(s clitest.Status) bool { return s.Warns("the controller a is disconnected") },
		"--node", "b", "status")
	c.Refuses(t, "1 of 3 members would be left, and a quorum is 2; down: a", "--node", "b", "reboot")
	c.Refuses(t, "etcd would lose its quorum", "nodes", "remove", "b", "--yes")
	c.Refuses(t, "etcd would lose its quorum", "nodes", "roles", "b", "worker")
	c.nodes["a"].On(t)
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
	c.cutAll(t)
	c.move(t, c.nodes["b"], 51)
	for _, name := range []string{"w", "b", "c"} { // b and c have to find each other for there to be a quorum
		c.nodes[name].On(t)
		c.nodes[name].AwaitConsole(t, "follower is running")
	}
	c.AwaitJSONPath(t, uid, "{.metadata.uid}", "node", "b")
	c.nodes["a"].On(t)
	c.AwaitAllReady(t, 4)
	c.expectVoters(t, "a b c")
	c.awaitSAN(t, "b", 51)
	c.awaitEndpoints(t, "a", "192.0.2.10 192.0.2.12 192.0.2.51")
}

func (c *cluster) allAddressesChange(t *testing.T) {
	locate := []string{"nodes", "locate"}
	c.cutAll(t)
	for _, n := range c.nodes {
		c.move(t, n, n.Host+100)
		n.On(t)
		n.AwaitConsole(t, "follower is running")
		n.AwaitConsole(t, "address is running")
		locate = append(locate, n.api)
	}
	c.Run(t, locate...)
	c.introduce(t, "a", "b", "c", "w")
	c.AwaitAllReady(t, 4)
}

func (c *cluster) aDeadControllerIsReplaced(t *testing.T) {
	address := netip.MustParseAddr(c.AwaitMember(t, "c", "connected").Address)
	etcdOnC := netip.AddrPortFrom(address, layout.EtcdPeerPort)
	idle := must[net.Conn](t)(c.nodes["a"].Inside().Dial(t.Context(), etcdOnC.String()))
	defer idle.Close()
	c.nodes["c"].Off(t)
	c.AwaitMember(t, "c", "disconnected")
	c.Refuses(t, "pass --yes", "nodes", "remove", "c")
	c.Run(t, "nodes", "remove", "c", "--yes")
	c.expectVoters(t, "a b")
	c.Refuses(t, "not found", "kubectl", "get", "node", "c")
	// etcd has such connections too, and would send the new c its snapshot on one.
	graphtest.Eventually(t, patience, func() error {
		if _, err := idle.Write([]byte{0}); !errors.Is(err, syscall.ECONNRESET) && !errors.Is(err, syscall.EPIPE) {
			return errors.Join(errors.New("a connection to the dead controller's etcd has not been reset"), err)
		}
		return nil
	})
	old := c.nodes["c"]
	c.adopt(t, "c", "--roles", "controller")
	c.expectVoters(t, "a b c")

	old.On(t)
	old.AwaitConsole(t, "the cluster no longer accepts this node")
	awaitGone(t, old.stored(layout.ControllerSecrets), old.stored(layout.EtcdData))
	old.Off(t)
}

func (c *cluster) backToOneAndUpAgain(t *testing.T) {
	firstController := c.nodes["a"]
	held := []string{
		firstController.stored(layout.ControllerSecrets),
		firstController.stored(layout.PKICache),
		firstController.stored(layout.EtcdData),
		firstController.Inside().Path(layout.KubeCredentials + "/kubernetes-ca.key"),
	}
	for _, path := range held {
		must[os.FileInfo](t)(os.Stat(path))
	}
	c.Run(t, "nodes", "roles", "a", "worker")
	c.Run(t, "nodes", "roles", "c", "worker")
	c.expectVoters(t, "b")
	c.Refuses(t, "b is the last controller", "nodes", "roles", "b", "worker")
	awaitGone(t, held...)
	c.awaitRoles(t, "a", "worker")

	// The only controller moves, so it has to find its workers.
	c.nodes["b"].Off(t)
	c.move(t, c.nodes["b"], 52)
	c.nodes["b"].On(t)
	c.AwaitAllReady(t, 4)

	c.Run(t, "nodes", "roles", "a", "Controller", "worker")
	c.expectVoters(t, "a b")
	c.Run(t, "--node", "a", "kubectl", "get", "configmap", "without-a")
}
