//go:build qemu

package qemutests

import (
	"bufio"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/cmd/keelson/clitest"
	"github.com/keelson-os/keelson/image"
	"github.com/keelson-os/keelson/layout"
	"github.com/keelson-os/keelson/localcluster"
	"github.com/keelson-os/keelson/qemu-tests/ledger"
	"github.com/keelson-os/keelson/qemu-tests/rig"
	"github.com/keelson-os/keelson/services/graph/graphtest"
)

// keysOfTheWorker returns its kubelet's credential and its own.
func (n *node) keysOfTheWorker(t *testing.T) (kubelet, own tls.Certificate) {
	t.Helper()
	read := func(path string) []byte { return []byte(n.shell(t, "other", "cat /proc/1/root"+path)) }
	var identity struct{ Content struct{ Credential []byte } }
	leaf, err1 := read(layout.KubeCredentials+"/kubelet.pem"), json.Unmarshal(read(layout.Identity), &identity)
	kubelet, err2 := tls.X509KeyPair(leaf, leaf)
	own, err3 := tls.X509KeyPair(identity.Content.Credential, identity.Content.Credential)
	if err := errors.Join(err1, err2, err3); err != nil {
		t.Fatal(err)
	}
	return kubelet, own
}

// as returns a client of the controller's apiserver.
func (n *node) as(t *testing.T, key tls.Certificate) *ledger.Client {
	return ledger.NewClient(presenting(key), n.Patience, n.Dialer(t, fmt.Sprint("192.0.2.10:", layout.APIServerPort)))
}

// askController makes one call of the nodes' own protocol.
func (n *node) askController(t *testing.T, key tls.Certificate, request string) string {
	t.Helper()
	raw, err := n.Dialer(t, fmt.Sprint("192.0.2.10:", layout.PeerPort))(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	conn := tls.Client(raw, &tls.Config{InsecureSkipVerify: true, Certificates: []tls.Certificate{key}})
	defer conn.Close()
	fmt.Fprintln(conn, request)
	answer, err := bufio.NewReader(conn).ReadString('\n')
	if err != nil {
		t.Fatal(err)
	}
	return answer
}

func contains(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("want %q, got %q", want, got)
	}
}

func (n *node) aWorkerHoldsNothingOfTheControllers(t *testing.T) {
	equal(t, "its state", strings.Join(strings.Fields(n.shell(t, "other", "ls /proc/1/root"+layout.State)), " "), "identity.json images.json lost+found roster.json settings.json")
	if files := n.shell(t, "other", "ls /proc/1/root"+layout.KubeCredentials); strings.Contains(files, ".key") || strings.Contains(files, "etcd") {
		t.Errorf("its credentials are %s", files)
	}
	kubelet, own := n.keysOfTheWorker(t)
	if _, err := n.as(t, kubelet).Call(t.Context(), http.MethodGet, "/api/v1/nodes/"+worker, ""); err != nil {
		t.Error(err)
	}
	n.etcdRefuses(t, kubelet, own)
	boot := clitest.Rows[clitest.Status](t, n.CLI, "--node", worker, "status")[0].BootID
	call := func(call, name string) string {
		return n.askController(t, own, fmt.Sprintf(`{"call": %q, "name": %q, "bootID": %q}`, call, name, boot))
	}
	contains(t, call("secrets", worker), "worker-1 is not a controller")
	contains(t, call("credentials", rig.Node), "this key is not a member's")
	contains(t, call("credentials", worker), "the call came from 192.0.2.1, which worker-1 has not told to be its address")
}

// etcdRefuses tries each key from the controller itself, where the firewall does not stand in the way.
func (n *node) etcdRefuses(t *testing.T, keys ...tls.Certificate) {
	n.kubectl(t, "run", "inside", "--image="+busybox, `--overrides={"spec": {"nodeName": "`+rig.Node+`", "hostNetwork": true}}`, "--", "sleep", "9999")
	defer n.kubectl(t, "delete", "pod", "inside", "--now", "--wait=false")
	n.awaitPods(t, "inside")
	memberPEM := []byte(n.on(t, rig.Node, "cat /host"+layout.EtcdCredentials+"/member.pem"))
	member := must[tls.Certificate](t)(tls.X509KeyPair(memberPEM, memberPEM))
	for i, key := range append([]tls.Certificate{member}, keys...) {
		config := presenting(key)
		asClient, asPeer := askEtcd(t, config, n.forward(t, "inside", layout.EtcdClientPort)), fetch(t, config, n.forward(t, "inside", layout.EtcdPeerPort), "/version")
		if served := i == 0; (asClient == nil) != served || (asPeer == nil) != served {
			t.Errorf("%s, as etcd's client: %v; as its peer: %v", key.Leaf.Subject, asClient, asPeer)
		}
	}
}

func (n *node) aRemovedNodeStopsItsPods(t *testing.T) {
	n.Await(t, "up", "kubectl", "exec", "other", "--", "sh", "-c", "echo up")
	hostPort := n.Dialer(t, n.Named(t, worker).Host.Addr().String()+":8088")
	n.awaitPage(t, hostPort)
	kubelet, own := n.keysOfTheWorker(t)

	n.Run(t, "nodes", "remove", worker, "--force", "--yes")
	n.Refuses(t, "not found", "kubectl", "get", "node", worker)
	n.Await(t, "the cluster no longer accepts this node", "vm", "console", worker)
	graphtest.Eventually(t, n.Patience, func() error {
		if _, err := rig.GetThrough(t.Context(), hostPort, "http://page.test/"); err == nil {
			return errors.New("its pod still serves")
		}
		return nil
	})
	_, err := n.as(t, kubelet).Call(t.Context(), http.MethodGet, "/api/v1/services", "")
	contains(t, fmt.Sprint(err), "401")
	contains(t, n.askController(t, own, `{"call": "follow", "name": "worker-1"}`), `"kind":"removed"`)
}

func TestBadTokensAreRefusedWithTheirCause(t *testing.T) {
	n, elsewhere := &node{Cluster: rig.New(t, localcluster.QEMU)}, rig.New(t, localcluster.QEMU)
	elsewhere.Run(t, elsewhere.Up()...)
	foreign := elsewhere.Run(t, "tokens", "create", "--seed") // its controller has the same address, on a LAN of its own
	elsewhere.Run(t, "down", "--delete", "--yes")
	n.Run(t, n.Up()...)
	expired, revoked, once := n.Run(t, "tokens", "create", "--seed", "--ttl=1s"), n.Run(t, "tokens", "create", "--seed"), n.Run(t, "tokens", "create", "--seed")
	n.Run(t, "tokens", "revoke", regexp.MustCompile(`keelson1[\w.]+`).FindString(revoked))
	for _, try := range [][2]string{
		{foreign, "the token is for another cluster"}, {expired, " expired at "}, {revoked, " was revoked"}, {once, "identity is running"}, {once, " is used up"},
	} {
		if err := n.Local(t).Add(t.Context(), localcluster.Plan{Name: "applicant", Image: rig.Out(image.DiskFile), Seed: []byte(try[0])}); err != nil {
			t.Fatal(err)
		}
		n.Run(t, "vm", "start", "applicant")
		n.Await(t, try[1], "vm", "console", "applicant")
		n.Run(t, "vm", "delete", "applicant", "--yes")
	}
}
