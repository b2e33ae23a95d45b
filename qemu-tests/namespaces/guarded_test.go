package namespaces

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// A guarded cluster has the controllers a and b, the workers w and x, and a machine beside it that is nobody's.
// With two controllers, a reboot that is allowed is refused for the quorum's sake.
type guarded struct {
	*cluster
	stranger node
}

// scraped goes on from the field "kubernetes".
const scraped = `  extraArgs: {apiserver: {service-account-jwks-uri: "https://keys.keelson.test/planted-in-flag"}}
metrics: {token: a-token-for-the-scraper}
`

func TestClosedByDefault(t *testing.T) {
	busybox := rig.WithEscape(t, rig.Busybox(t)) // while it can still be downloaded
	if !apart(t) {
		return
	}
	c := &guarded{cluster: newCluster(t)}
	c.configure(t, scraped)
	for name, role := range map[string]string{"b": "controller", "w": "worker", "x": "worker"} {
		c.seed(t, name, role)
	}
	c.stranger, _ = c.blank(t)
	c.AwaitAllReady(t, 4)
	c.Run(t, "images", "import", rig.Archive(t, busybox, rig.BusyboxImage))
	c.CreatePod(t, rig.Pod{Name: "near", Node: "a", Script: "httpd -f -p 8080"})
	c.CreatePod(t, rig.Pod{Name: "web", Node: "w", Script: "httpd -f -p 8080"})
	c.AwaitPods(t, "near", "web")
	for _, step := range []clitest.Step{ // each stands by itself, but that the last removes x
		{Name: "AMachineWithNoIdentityDropsAllElse", Run: c.aMachineWithNoIdentityDropsAllElse},
		{Name: "NothingIsForwardedUnasked", Run: c.nothingIsForwardedUnasked},
		{Name: "ANewPodWaitsForItsPolicies", Run: c.aNewPodWaitsForItsPolicies},
		{Name: "PodsAreConfined", Run: c.podsAreConfined},
		{Name: "AKubeletHangsUpOnARevokedAdmin", Run: c.aKubeletHangsUpOnARevokedAdmin},
		{Name: "ARevokedAdminsTokensEnd", Run: c.aRevokedAdminsTokensEnd},
		{Name: "AReaderSeesNoFilesAndNoPasswords", Run: c.aReaderSeesNoFilesAndNoPasswords},
		{Name: "ChartsFindAndScrapeTheComponents", Run: c.chartsFindAndScrapeTheComponents},
		{Name: "PodsOnTheNodesNetworkOpenTheirPorts", Run: c.podsOnTheNodesNetworkOpenTheirPorts},
		{Name: "EveryPortAndCallAsEveryone", Run: c.everyPortAndCallAsEveryone},
	} {
		t.Run(step.Name, step.Run)
	}
}

// at returns a port at a node's address.
func (c *guarded) at(node string, port uint16) string {
	return netip.AddrPortFrom(c.nodes[node].Host.Addr(), port).String()
}

func (c *guarded) aMachineWithNoIdentityDropsAllElse(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), rig.SilenceMeansDropped)
	defer cancel()
	address := c.stranger.Host.Addr()
	// The error tells, and the context does not: the socket's deadline may pass just before the context's.
	_, err := c.nodes["w"].Inside().Dial(ctx, address.String()+":2380")
	if failure, ok := errors.AsType[net.Error](err); !ok || !failure.Timeout() {
		t.Errorf("a port that nothing listens on is not filtered: %v", err)
	}
	awaitReach(t, c.nodes["w"].Inside().Network(), map[string]bool{address.String() + ":7443": true})
}

// awaitReach waits until just those TCP ports take a connection that should.
func awaitReach(t *testing.T, from rig.Network, want map[string]bool) {
	t.Helper()
	graphtest.Eventually(t, time.Minute, func() error {
		var tries sync.WaitGroup
		wrong := make(chan error, len(want))
		for address, should := range want {
			tries.Go(func() {
				if from.Reaches(t.Context(), address) != should {
					wrong <- fmt.Errorf("%s is reached: %t", address, !should)
				}
			})
		}
		tries.Wait()
		var all []error
		for range len(wrong) {
			all = append(all, <-wrong)
		}
		return errors.Join(all...)
	})
}

func (c *guarded) nothingIsForwardedUnasked(t *testing.T) {
	c.Apply(t, `
{apiVersion: networking.k8s.io/v1, kind: ServiceCIDR, metadata: {name: further}, spec: {cidrs: [10.97.0.0/24]}}
---
apiVersion: v1
kind: Service
metadata: {name: near}
spec: {type: NodePort, clusterIP: 10.96.0.80, selector: {app: near}, ports: [{port: 8080, nodePort: 30080}]}
---
apiVersion: v1
kind: Service
metadata: {name: further}
spec: {clusterIP: 10.97.0.80, selector: {app: near}, ports: [{port: 8080}]}
`)
	router, worker, stranger := c.nodes["a"].Inside().
		Network(),
		c.nodes["w"].Inside().
			Network(),
		c.stranger.Inside().
			Network()
	stranger.Route(t, c.nodes["a"].Host.Addr(), "10.0.0.0/8")
	// Until this ends, the stranger is also on a second LAN, from which the worker can be reached only through the
	// controller.
	rig.Cable(t, map[rig.Network]string{router: "203.0.113.1/24", stranger: "203.0.113.2/24"})
	awaitReach(t, stranger, map[string]bool{"203.0.113.1:7443": true})
	worker.Route(t, c.nodes["a"].Host.Addr(), "203.0.113.0/24")
	stranger.Route(t, netip.MustParseAddr("203.0.113.1"), c.nodes["w"].Host.Addr().String()+"/32")

	pod, services := c.PodAddresses(t, "near")[0]+":8080", []string{
		"10.96.0.80:8080",
		"10.97.0.80:8080",
		"10.96.0.1:443",
	}
	reach := func(pods, clusterIPs, otherLAN bool) map[string]bool {
		want := map[string]bool{pod: pods, c.at("w", 7443): otherLAN, c.at("a", 30080): true, c.at("b", 30080): true}
		for _, address := range services {
			want[address] = clusterIPs
		}
		return want
	}
	awaitReach(t, c.nodes["w"].Inside().PodNetwork(t, "web"), reach(true, true, true))
	awaitReach(t, worker, reach(true, true, true))
	awaitReach(t, stranger, reach(false, false, false))
	// Masqueraded, a controller's pod would pass for a controller.
	awaitReach(t, c.nodes["a"].Inside().PodNetwork(t, "near"),
		map[string]bool{c.at("b", 2380): false, c.at("b", 6443): true})

	c.configure(t, scraped+"firewall: {forward: [{from: [192.0.2.0/24], to: [pods]}]}\n")
	awaitReach(t, stranger, reach(true, false, false))
	c.configure(t, scraped+"firewall: {forward: [{to: [services]}, {from: [203.0.113.2], to: [192.0.2.0/24]}]}\n")
	awaitReach(t, stranger, reach(false, true, true))
	c.configure(t, scraped)
}

func (c *guarded) aNewPodWaitsForItsPolicies(t *testing.T) {
	// The node's enforcer now hears of no policy, as at a boot, and its kubelet still hears of pods.
	const binding = "keelson:network"
	c.Kubectl(t, "delete", "clusterrolebinding", binding)
	c.Run(t, "--node", "w", "services", "restart", "network-policy")
	c.Apply(t, `{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: closed},
		spec: {podSelector: {matchLabels: {app: eager}}, policyTypes: [Egress]}}`)
	near := c.PodAddresses(t, "near")[0]
	c.CreatePod(t, rig.Pod{Name: "eager", Node: "w",
		Script: "nc -w 3 " + near + " 8080 -e echo 2>/dev/null && echo open || echo closed; sleep 9999"})
	graphtest.Eventually(t, patience, func() error {
		events := c.Kubectl(t, "get", "events", "--field-selector", "involvedObject.name=eager")
		if !strings.Contains(events, "NetworkPolicies") && !strings.Contains(events, "Started") {
			return errors.New("the pod has neither started nor been held back")
		}
		return nil
	})
	awaitReach(t, c.nodes["w"].Inside().PodNetwork(t, "web"), map[string]bool{near + ":8080": true})

	c.Kubectl(t, "create", "clusterrolebinding", binding, "--clusterrole", binding, "--user", binding)
	c.Run(t, "--node", "w", "services", "restart", "network-policy")
	var first string
	graphtest.Eventually(t, patience, func() (err error) {
		if first, err = c.Try(t.Context(), "kubectl", "logs", "eager"); first == "" {
			return errors.Join(errors.New("the pod has printed nothing"), err)
		}
		return nil
	})
	rig.Equal(t, "the pod's first connection", first, "closed\n")
}

func (c *guarded) podsAreConfined(t *testing.T) {
	rig.Equal(t, "the seccomp mode", c.Shell(t, "web", "grep Seccomp: /proc/self/status"), "Seccomp:\t2")
	rig.Equal(t, "an escape from a quota", c.Shell(t, "web", "/escape /dev/shm/out"), rig.NoEscape)
}

func (c *guarded) aKubeletHangsUpOnARevokedAdmin(t *testing.T) {
	ada := caller{
		network:    c.nodes["a"].Inside().PodNetwork(t, "near"),
		kubernetes: certificateOf(t, c.AddUser(t, "ada", "admin")),
	}
	exec := func() (*http.Response, net.Conn) {
		conn := must[net.Conn](t)(ada.network.Dial(t.Context(), "tcp", c.at("w", layout.KubeletPort)))
		t.Cleanup(func() { conn.Close() })
		header := http.Header{
			"Connection": {"Upgrade"}, "Upgrade": {"websocket"}, "Sec-Websocket-Version": {"13"},
			"Sec-Websocket-Key": {"a2VlbHNvbi10ZXN0LWtleQ=="}, "Sec-Websocket-Protocol": {"v4.channel.k8s.io"},
		}
		response, err := ada.request(t.Context(), conn, "/exec/default/web/main?command=sleep&command=9999&output=1",
			header)
		if err != nil {
			t.Fatal(err)
		}
		return response, conn
	}
	first, open := exec()
	defer first.Body.Close()
	rig.Equal(t, "the answer to an admin's exec", first.StatusCode, http.StatusSwitchingProtocols)
	c.Run(t, "users", "revoke", "ada")
	if err := open.SetDeadline(time.Now().Add(time.Minute)); err != nil {
		t.Fatal(err)
	}
	if _, err := io.Copy(io.Discard, open); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Error("the exec has stayed open")
	}
	second, _ := exec()
	defer second.Body.Close()
	rig.Equal(t, "the answer to a revoked admin's", second.StatusCode, http.StatusUnauthorized)
}

func (c *guarded) aRevokedAdminsTokensEnd(t *testing.T) {
	bob := c.AddUser(t, "bob", "admin")
	bob.AddUser(t, "friend", "admin").AddUser(t, "friends-friend", "reader")
	idOf := func(token string) string { return strings.Split(token, ".")[1] }
	his, ours := idOf(bob.Run(t, "tokens", "create")), idOf(c.Run(t, "tokens", "create"))
	out, err := c.Command(t.Context(), "users", "revoke", "bob").CombinedOutput()
	if clitest.Mentions(t, string(out), his, "certs rotate", "\nfriend ", "\nfriends-friend "); err != nil {
		t.Error(err)
	}
	type token struct{ ID, State string }
	tokens := clitest.Rows[token](t, c.CLI, "tokens", "list")
	if !slices.Contains(tokens, token{his, "revoked"}) || !slices.Contains(tokens, token{ours, "valid"}) {
		t.Errorf("%s should be revoked and %s valid: %v", his, ours, tokens)
	}
}

const withPasswords = `addons:
  - name: shop
    manifest: |
      apiVersion: v1
      kind: PodTemplate
      metadata: {name: shop}
      template: {spec: {containers: [{name: a, image: a, env: [{name: PASSWORD, value: planted-in-env}]}]}}
  - name: mistaken
    manifest: |
      apiVersion: v1
      kind: PodTemplate
      metadata: {name: mistaken}
      template: {spec: {containers: [{name: a, image: a, env: [{name: PIN, value: 73194628}]}]}}
groups:
  unused: {kubelet: {staticPodURLHeader: {Authorization: [planted-in-kubelet]}}}
`

func (c *guarded) aReaderSeesNoFilesAndNoPasswords(t *testing.T) {
	reader := c.AddUser(t, "rob", "reader")
	reader.Refuses(t, "needs the role admin", "inspect", "files", layout.State)
	c.Shows(t, "identity.json", "inspect", "files", layout.State)

	c.configure(t, scraped+withPasswords)
	c.Await(t, "put quotes around a number", "status")
	c.Shows(t, "planted-in-env", "config", "get")
	seen := map[string]string{"config get": reader.Run(t, "config", "get"), "status": reader.Run(t, "status")}
	clitest.Mentions(t, seen["config get"], "# PodTemplate shop", virtualIP)
	c.With(seen["config get"]).Refuses(t, "(hidden)", "config", "apply", "-", "--yes")
	seen["an admin's support archive"] = supportText(t, c.CLI)
	for where, text := range seen {
		if found := regexp.MustCompile(`.*(planted|73194628).*`).FindAllString(text, 5); found != nil {
			t.Errorf("a password is in %s: %.500q", where, found)
		}
	}
}

// supportText returns all that is in the support archive of the node a.
func supportText(t *testing.T, cli clitest.CLI) string {
	path := filepath.Join(t.TempDir(), "support.tar.gz")
	cli.Run(t, "--node", "a", "support", "--file", path)
	file := must[*os.File](t)(os.Open(path))
	defer file.Close()
	text := string(must[[]byte](t)(io.ReadAll(must[*gzip.Reader](t)(gzip.NewReader(file)))))
	clitest.Mentions(t, text, "config.yaml", virtualIP)
	return text
}
