package namespaces

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/qemu-tests/ledger"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// workerKeys is a controller and a worker, with copies of the worker's credentials.
type workerKeys struct {
	rig.Cluster
	kubelet, own tls.Certificate
}

func TestAWorkerIsTrustedWithLittleAndOnlyUntilItIsRemoved(t *testing.T) {
	t.Parallel()
	c := workerKeys{Cluster: rig.New(t, localcluster.Namespaces)}
	c.StartPair(t)
	c.kubelet = c.keyPair(t, rig.Worker, layout.KubeCredentials+"/kubelet.pem")
	var identity struct{ Content struct{ Credential []byte } }
	stored := rig.Must[[]byte](t)(os.ReadFile(c.Inside(t, rig.Worker).Stored(layout.Identity)))
	if err := json.Unmarshal(stored, &identity); err != nil {
		t.Fatal(err)
	}
	c.own = rig.Must[tls.Certificate](t)(tls.X509KeyPair(identity.Content.Credential, identity.Content.Credential))
	clitest.InTurn(t, []clitest.Step{
		{Name: "AWorkerHoldsNothingOfTheControllers", Run: c.holdsNothingOfTheControllers},
		{Name: "EtcdRefusesItsKeys", Run: c.etcdRefusesItsKeys},
		{Name: "ARemovedNodeStopsItsPods", Run: c.aRemovedNodeStopsItsPods},
	})
}

// keyPair reads a file of a node that has a certificate and its key.
func (c workerKeys) keyPair(t *testing.T, node, file string) tls.Certificate {
	t.Helper()
	path := c.Inside(t, node).Path(file)
	return rig.Must[tls.Certificate](t)(tls.LoadX509KeyPair(path, path))
}

// files returns the names in one of the worker's directories.
func (c workerKeys) files(t *testing.T, dir string) string {
	t.Helper()
	var names []string
	for _, entry := range rig.Must[[]os.DirEntry](t)(os.ReadDir(c.Inside(t, rig.Worker).Path(dir))) {
		names = append(names, entry.Name())
	}
	return strings.Join(names, " ")
}

// getAsKubelet asks the controller's apiserver.
func (c workerKeys) getAsKubelet(t *testing.T, path string) error {
	client := ledger.NewClient(rig.Presenting(c.kubelet), c.Patience, c.NodeDialer(t, rig.Node, layout.APIServerPort))
	defer client.CloseIdleConnections()
	_, err := client.Call(t.Context(), http.MethodGet, path, "")
	return err
}

// askController makes one call of the nodes' own protocol, with the worker's key.
func (c workerKeys) askController(t *testing.T, request string) string {
	t.Helper()
	raw := rig.Must[net.Conn](t)(c.NodeDialer(t, rig.Node, layout.PeerPort)(t.Context()))
	conn := tls.Client(raw, rig.Presenting(c.own))
	defer conn.Close()
	rig.Must[int](t)(fmt.Fprintln(conn, request))
	return rig.Must[string](t)(bufio.NewReader(conn).ReadString('\n'))
}

func (c workerKeys) holdsNothingOfTheControllers(t *testing.T) {
	const want = "identity.json images.json leases.json roster.json settings.json"
	rig.Equal(t, "its state", c.files(t, layout.State), want)
	if files := c.files(t, layout.KubeCredentials); strings.Contains(files, ".key") || strings.Contains(files, "etcd") {
		t.Errorf("its credentials are %s", files)
	}
	if err := c.getAsKubelet(t, "/api/v1/nodes/"+rig.Worker); err != nil {
		t.Error(err)
	}
	boot := currentBootOf(t, c.Cluster, rig.Worker)
	call := func(call, name string) string {
		return c.askController(t, fmt.Sprintf(`{"call": %q, "name": %q, "bootID": %q}`, call, name, boot))
	}
	clitest.Mentions(t, call("secrets", rig.Worker), "worker-1 is not a controller")
	clitest.Mentions(t, call("credentials", rig.Node), "this key is not a member's")
	clitest.Mentions(t, call("credentials", rig.Worker),
		"the call came from 192.0.2.1, which worker-1 has not announced as its address")
}

// etcdRefusesItsKeys tries them from the controller itself, where the firewall does not stand in the way.
func (c workerKeys) etcdRefusesItsKeys(t *testing.T) {
	controller := c.Inside(t, rig.Node)
	expose := func(port int) string {
		listener := rig.Must[net.Listener](t)(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
		t.Cleanup(func() { listener.Close() })
		go rig.Forward(t.Context(), listener, func(ctx context.Context) (net.Conn, error) {
			return controller.Dial(ctx, fmt.Sprint("127.0.0.1:", port))
		})
		return listener.Addr().String()
	}
	clientPort, peerPort := expose(layout.EtcdClientPort), expose(layout.EtcdPeerPort)
	for _, try := range []struct {
		key    tls.Certificate
		served bool
	}{
		{c.keyPair(t, rig.Node, layout.EtcdCredentials+"/member.pem"), true},
		{c.kubelet, false},
		{c.own, false},
	} {
		asClient := rig.AskEtcd(t.Context(), rig.Presenting(try.key), clientPort)
		asPeer := rig.AskHTTPS(t.Context(), rig.Presenting(try.key), peerPort, "/version")
		if (asClient == nil) != try.served || (asPeer == nil) != try.served {
			t.Errorf("%s, as etcd's client: %v; as its peer: %v", try.key.Leaf.Subject, asClient, asPeer)
		}
	}
}

func (c workerKeys) aRemovedNodeStopsItsPods(t *testing.T) {
	hostPort := c.NodeDialer(t, rig.Worker, 8088)
	c.AwaitPage(t, hostPort)

	c.Run(t, "nodes", "remove", rig.Worker, "--force", "--yes")
	c.Refuses(t, "not found", "kubectl", "get", "node", rig.Worker)
	c.Await(t, "the cluster no longer accepts this node", "vm", "console", rig.Worker)
	graphtest.Eventually(t, c.Patience, func() error {
		if _, err := rig.GetThrough(t.Context(), hostPort, "http://page.test/"); err == nil {
			return errors.New("its pod still serves")
		}
		return nil
	})
	clitest.Mentions(t, fmt.Sprint(c.getAsKubelet(t, "/api/v1/services")), "401 Unauthorized")
	clitest.Mentions(t, c.askController(t, `{"call": "follow", "name": "worker-1"}`), `"kind":"removed"`)
}
