package namespaces

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/keelson-os/keelson/api/client"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/network/ranges"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// The nodes reach the balancer by its name, at the rack's gateway. The CLI reaches it at an address of the test's own
// network, where the first node also has an external address.
const (
	balancerName    = "balancer.keelson.test"
	balancerAddress = "203.0.113.1"
	externalAddress = "203.0.113.10"
)

// balanced is a cluster behind a TCP proxy, which gives each connection to the next controller that takes it.
type balanced struct {
	*cluster
	turn atomic.Int64

	mu       sync.Mutex
	backends []netip.Addr
	// closeExternal makes the first node's external address lead nowhere.
	closeExternal []func() error
}

func (b *balanced) addBackend(name string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.backends = append(b.backends, b.nodes[name].Host.Addr())
}

func (b *balanced) balance(port uint16) func(context.Context) (net.Conn, error) {
	return func(ctx context.Context) (net.Conn, error) {
		b.mu.Lock()
		backends := b.backends
		b.mu.Unlock()
		for range backends {
			next := backends[int(b.turn.Add(1))%len(backends)]
			attempt, cancel := context.WithTimeout(ctx, 2*time.Second)
			conn, err := b.Network.Dial(attempt, netip.AddrPortFrom(next, port))
			cancel()
			if err == nil {
				return conn, nil
			}
		}
		return nil, errors.New("no backend answers")
	}
}

// listenOutside opens a port at a further address of the test's own network.
func listenOutside(t *testing.T, address string, port uint16) net.Listener {
	t.Helper()
	at := netip.MustParseAddr(address)
	loopback := must[netlink.Link](t)(netlink.LinkByName("lo"))
	if err := netlink.AddrReplace(loopback, &netlink.Addr{IPNet: ranges.ToIPNet(ranges.Single(at))}); err != nil {
		t.Fatal(err)
	}
	hostPort := netip.AddrPortFrom(at, port).String()
	listener := must[net.Listener](t)(new(net.ListenConfig).Listen(t.Context(), "tcp", hostPort))
	t.Cleanup(func() { listener.Close() })
	return listener
}

func withEndpoint(t *testing.T, endpoint string) string {
	t.Helper()
	const format = "apiVersion: keelson/v1\nkind: Cluster\nendpoint: %s\nkubernetes: {podNetwork: routed}\n"
	return rig.File(t, "cluster.yaml", fmt.Sprintf(format, endpoint))
}

// joinByName starts a machine whose seed has only the first of the places that the cluster has put in it.
func (b *balanced) joinByName(t *testing.T, name, roles string) {
	t.Helper()
	s := must[seed.Seed](t)(seed.Parse([]byte(b.Run(t, "tokens", "create", "--roles", roles, "--name", name))))
	if s.Controllers[0] != balancerName || len(s.Controllers) < 2 {
		t.Fatalf("the seed names %v", s.Controllers)
	}
	s.Controllers = s.Controllers[:1]
	b.nodes[name] = b.machine(t, string(must[[]byte](t)(json.Marshal(s))))
	b.nodes[name].On(t)
}

func TestLongControllersBehindALoadBalancer(t *testing.T) {
	if !apart(t) {
		return
	}
	b := &balanced{cluster: emptyCluster(t)}
	a, code := b.blank(t)
	b.nodes["a"] = a
	b.addBackend("a")
	go rig.Forward(t.Context(), b.Listen(t, layout.PeerPort), b.balance(layout.PeerPort))
	for _, port := range []uint16{client.Port, layout.APIServerPort} {
		go rig.Forward(t.Context(), listenOutside(t, balancerAddress, port), b.balance(port))
		external := listenOutside(t, externalAddress, port)
		b.closeExternal = append(b.closeExternal, external.Close)
		go rig.Forward(t.Context(), external, b.Dialer(t, netip.AddrPortFrom(a.Host.Addr(), port).String()))
	}
	b.Run(t, "adopt", externalAddress, code, "--name", "a", "--config", withEndpoint(t, balancerName))

	b.joinByName(t, "w", "worker")
	b.AwaitAllReady(t, 2)
	b.nodes["w"].Off(t) // It knows no controller but a.
	b.joinByName(t, "b", "controller,worker")
	b.AwaitMember(t, "b", "connected")
	b.addBackend("b")
	b.joinByName(t, "c", "controller")
	b.AwaitMember(t, "c", "connected")
	b.addBackend("c")
	b.AwaitNodeReady(t, "b")
	b.AwaitNodeReady(t, "c")
	b.expectVoters(t, "a b c")

	t.Run("the home keeps the external address", b.keepsExternalAddress)
	t.Run("health checks pass and are not logged", b.healthChecksPass)
	t.Run("the CLI needs only the endpoint", b.needsOnlyEndpoint)
	t.Run("a worker finds new controllers", b.workerFindsNewControllers)
}

func (b *balanced) keepsExternalAddress(t *testing.T) {
	b.Shows(t, "node/c", "--node", "a", "kubectl", "get", "nodes", "-o", "name")
	known := must[state.Cluster](t)(state.Home(b.Home).Cluster())
	if len(known.Nodes) != 1 || known.Nodes[0].NodeAPI != externalAddress+":7443" {
		t.Errorf("the home has %+v", known.Nodes)
	}
	b.Shows(t, "server: https://"+balancerName+":6443", "kubeconfig")
}

// healthChecksPass asks from the gateway, which is no member.
func (b *balanced) healthChecksPass(t *testing.T) {
	at := func(port uint16) func(context.Context) (net.Conn, error) {
		return b.Dialer(t, netip.AddrPortFrom(b.nodes["b"].Host.Addr(), port).String())
	}
	const probes = 30
	for range probes {
		for _, port := range []uint16{client.Port, layout.PeerPort, layout.APIServerPort, layout.ProxyHealthPort} {
			must[net.Conn](t)(at(port)(t.Context())).Close()
		}
	}
	must[string](t)(rig.GetThrough(t.Context(), at(layout.ProxyHealthPort), "http://node/healthz"))

	// Like a balancer's, this client has no credentials, and does not check the certificate.
	prober := &http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		TLSClientConfig:   &tls.Config{InsecureSkipVerify: true},
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return at(layout.APIServerPort)(ctx)
		},
	}}
	request := must[*http.Request](t)(http.NewRequestWithContext(t.Context(), http.MethodGet, "https://b/readyz", nil))
	answer, err := prober.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer answer.Body.Close()
	rig.Equal(t, "the answer to /readyz", string(must[[]byte](t)(io.ReadAll(answer.Body))), "ok")

	for _, service := range []string{"node-api", "peer-api", "kubernetes", "apiserver"} {
		logged := b.Run(t, "--node", "b", "logs", service)
		if strings.Count(strings.ToLower(logged), "handshake") >= probes/2 {
			t.Errorf("%s logs the probes:\n%s", service, logged)
		}
	}
}

func (b *balanced) needsOnlyEndpoint(t *testing.T) {
	b.Run(t, "config", "apply", "--yes", withEndpoint(t, balancerAddress))
	b.AwaitNodeReady(t, "a")
	for _, stop := range b.closeExternal {
		_ = stop() // If it fails, so does the first check.
	}
	b.Refuses(t, "refused", "--node", "a", "kubectl", "get", "nodes")
	for _, name := range []string{"a", "b", "c"} {
		answered := clitest.Rows[clitest.Status](t, b.CLI, "--node", name, "status")[0].Name
		rig.Equal(t, "the node that answers", answered, name)
	}
	b.Shows(t, "node/c", "kubectl", "get", "nodes", "-o", "name")

	// Some clients ignore a kubeconfig's tls-server-name. Three connections in a row reach each controller.
	b.Shows(t, "server: https://"+balancerAddress+":6443", "kubeconfig")
	credential := b.Credential(t)
	credential.ServerName = balancerAddress
	for range 3 {
		if err := rig.AskHTTPS(t.Context(), credential, balancerAddress+":6443", "/version"); err != nil {
			t.Error(err)
		}
	}

	before := clitest.Rows[clitest.Status](t, b.CLI, "--node", "c", "status")[0].BootID
	b.Run(t, "reboot", "--node", "c", "--yes")
	if clitest.Rows[clitest.Status](t, b.CLI, "--node", "c", "status")[0].BootID == before {
		t.Error("c has not restarted")
	}
}

func (b *balanced) workerFindsNewControllers(t *testing.T) {
	b.nodes["a"].Off(t)
	b.AwaitMember(t, "a", "disconnected")
	awaitSuccess(t, b.CLI, "nodes", "remove", "a", "--yes")
	b.move(t, b.nodes["w"], 60) // So the controllers cannot find it either.
	b.nodes["w"].On(t)
	b.AwaitAllReady(t, 3)
	b.Shows(t, "endpoint="+balancerName, "--node", "w", "logs", "follower")
}
