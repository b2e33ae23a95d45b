package namespaces

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

const (
	top = "apiVersion: keelson/v1\nkind: Cluster\n"
	// badFile passes validation, and then keeps the apiserver from starting.
	badFile = "extraArgs: {apiserver: {audit-policy-file: /run/keelson/files/policy, audit-log-path: '-'}}, " +
		"files: {policy: 'rules: [planted-nonsense]'}"
)

func apply(t *testing.T, c clitest.CLI, text string, flags ...string) string {
	t.Helper()
	return c.With(text).Run(t, append([]string{"config", "apply", "-"}, flags...)...)
}

// staticNetwork is a Node document that takes a node off DHCP.
func staticNetwork(name string, n node, addresses string) string {
	return fmt.Sprintf("---\n{apiVersion: keelson/v1, kind: Node, name: %s, "+
		"network: {interfaces: [{match: {mac: '%s'}, addresses: [%s]}]}}\n", name, n.Host.MAC(), addresses)
}

func TestConfiguringALoneNode(t *testing.T) {
	if !apart(t) {
		return
	}
	n := bootstrapped(t)
	clitest.InTurn(t, []clitest.Step{
		{Name: "ChangesAreTransactions", Run: n.changesAreTransactions},
		{Name: "AddonsAreKept", Run: n.addonsAreKept},
		{Name: "AFailingSettingIsUndone", Run: func(t *testing.T) {
			n.With(top+"sysctls: {net.ipv4.no_such: 1}").
				Refuses(t, "controller-1 undid it: tuning: open /proc/sys/net/ipv4/no_such", "config", "apply", "-")
			n.AwaitReady(t)
		}},
		{Name: "ANetworkChangeNeedsTheCLI", Run: n.aNetworkChangeNeedsTheCLI},
	})
}

func (n node) changesAreTransactions(t *testing.T) {
	const first = top + "registries: {r.example: {username: u, password: planted-password}}\n" +
		"sysctls: {net.ipv4.tcp_syn_retries: 3}\n"
	const parameter = "/proc/sys/net/ipv4/tcp_syn_retries"
	before := n.Run(t, "inspect", "file", parameter)
	plan := apply(t, n.CLI, first, "--dry-run")
	clitest.Mentions(t, plan, "+    password: (hidden ", "controller-1 will restart: tuning\n")
	if strings.Contains(plan, "planted") {
		t.Error(plan)
	}
	n.With(first+"name: other\n").
		Refuses(t, `name cannot change once the cluster exists: it is "keelson"`, "config", "apply", "-")
	n.With(first+"nami: other\n").Refuses(t, "-:5: unknown field", "config", "apply", "-")
	n.Shows(t, "# revision 1\n", "config", "get")

	// Of two at once, one is refused.
	outcomes := make(chan error)
	for _, text := range []string{first, first + "# the same\n"} {
		go func() {
			_, err := n.With(text).Try(t.Context(), "config", "apply", "-", "--if-revision=1")
			outcomes <- err
		}()
	}
	if a, b := <-outcomes, <-outcomes; (a == nil) == (b == nil) {
		t.Fatalf("the two ended with %v and %v", a, b)
	}
	rig.Equal(t, parameter, n.Run(t, "inspect", "file", parameter), "3\n")
	n.With(top).Refuses(t, "revision 2 is in force, not 1", "config", "apply", "-", "--if-revision=1")

	// What "get" prints can be edited and applied, and keeps its secrets.
	shown := n.Run(t, "config", "get")
	changed := apply(t, n.CLI, shown+"labels: {a: b}\n")
	if strings.Contains(shown, "planted") || strings.Contains(changed, "-    password") {
		t.Error(shown, changed)
	}
	if kept, err := os.ReadFile(n.stored(layout.Settings)); !strings.Contains(string(kept), "planted-password") {
		t.Errorf("the node has %s, %v", kept, err)
	}
	n.With(top+"metrics: {token: (hidden 000000000000)}").Refuses(t, "holds no secret for", "config", "apply", "-")
	n.Shows(t, "-  a: b\n", "config", "rollback")
	n.Run(t, "config", "rollback", "--to=1")
	rig.Equal(t, parameter, n.Run(t, "inspect", "file", parameter), before)
	n.Shows(t, "applied  in force", "config", "history")
	n.Shows(t, "# revision 5\n", "config", "get")
}

func (n node) addonsAreKept(t *testing.T) {
	const addons = top + `addons:
  - name: late
    needs: [slow]
    manifest: "{apiVersion: v1, kind: ConfigMap, metadata: {name: late}}"
  - name: slow
    manifest: |
      {apiVersion: apps/v1, kind: Deployment, metadata: {name: slow},
       spec: {replicas: 1, selector: {matchLabels: {a: b}},
       template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}]}}}}
  - name: shop
    force: false
    manifest: |
      {apiVersion: shop.test/v1, kind: Shelf, metadata: {name: top, namespace: shop}, spec: {size: 1}}
      ---
      {apiVersion: v1, kind: Namespace, metadata: {name: shop}}
      ---
      {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: shelves.shop.test},
       spec: {group: shop.test, scope: Namespaced, names: {kind: Shelf, plural: shelves},
       versions: [{name: v1, served: true, storage: true,
       schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}
`
	size := []string{"kubectl", "-n", "shop", "get", "shelves", "top", "-o", "jsonpath=size {.spec.size}"}
	apply(t, n.CLI, addons)
	n.awaitAddon(t, "slow", "waiting", "Deployment slow is not available yet")
	n.awaitAddon(t, "shop", "applied", "")
	n.awaitAddon(t, "late", "waiting", "it needs slow")
	n.Refuses(t, "not found", "kubectl", "get", "configmap", "late")
	n.Run(t, "kubectl", "-n", "shop", "delete", "shelves", "top")
	n.AwaitOutput(t, "size 1", size...)

	n.Run(t, "kubectl", "-n", "shop", "patch", "shelves", "top", "--type=merge", "-p", `{"spec": {"size": 2}}`)
	n.Await(t, "set force to take it back", "status")
	n.Shows(t, "size 2", size...)
	apply(t, n.CLI, strings.NewReplacer("force: false", "force: true", "replicas: 1", "replicas: 0").Replace(addons))
	n.awaitAddon(t, "late", "applied", "")
	n.Shows(t, "size 1", size...)

	apply(t, n.CLI, top, "--yes")
	n.AwaitJSONPath(t, "[]", "[{..name}]", "configmaps,deployments,crds,namespaces", "-l", layout.AddonLabel)
}

func (n node) aNetworkChangeNeedsTheCLI(t *testing.T) {
	n.With(top+staticNetwork("controller-1", n, "198.51.100.5/24")).
		Refuses(t, "the CLI did not reach it within 30s", "config", "apply", "-")
	n.AwaitReady(t)

	apply(t, n.CLI, top+staticNetwork("controller-1", n, "198.51.100.6/24"), "--no-wait")
	n.AwaitConsole(t, "address is running: 198.51.100.6")
	n.On(t)
	clitest.AwaitRow(t, n.CLI, func(r struct{ State, Cause string }) bool {
		return r.State == "undone" && strings.HasPrefix(r.Cause, "controller-1 undid it: the node restarted before")
	}, "config", "history")
	n.AwaitReady(t)

	apply(t, n.CLI, top+staticNetwork("controller-1", n, "192.0.2.10/24, 192.0.2.77/24"))
	n.On(t)
	n.AwaitConsole(t, `== controller-1 \| 192.0.2.10/24 192.0.2.77/24 \| ready ==`)
}

func TestLongConfiguringACluster(t *testing.T) {
	if !apart(t) {
		return
	}
	c := grown(t)
	kubernetes := func(fields string) string {
		return top + "kubernetes: {virtualIP: " + virtualIP + ", extraSANs: [api.keelson.test], " + fields + "}\n"
	}
	clitest.InTurn(t, []clitest.Step{
		{Name: "ABadSettingNeverReachesTheSecondController", Run: func(t *testing.T) {
			others := c.kubernetesPIDs(t, "b", "c")
			c.With(kubernetes(badFile)).Refuses(t, "a undid it: kubernetes: ", "config", "apply", "-")
			if now := c.kubernetesPIDs(t, "b", "c"); now != others {
				t.Errorf("the others' processes were %s, and are %s", others, now)
			}
			c.AwaitAllReady(t, 4)
		}},
		{Name: "ControllersRestartInTurn", Run: func(t *testing.T) {
			writers := c.writers(t, gently)
			awaitWrites(t, writers)
			apply(t, c.CLI, kubernetes("nodePortRange: 20000-20010"))
			expectShortGaps(t, c.closeAndCheck(t, writers))
			for _, name := range []string{"a", "b", "c"} {
				port := c.Run(t, "--node", name, "kubectl", "create", "service", "nodeport", name, "--tcp=80",
					"-o", "jsonpath={..nodePort}")
				if number := must[int](t)(strconv.Atoi(port)); number < 20000 || number > 20010 {
					t.Errorf("%s gave out the port %d", name, number)
				}
			}
		}},
		{Name: "ACutOffWorkerComesBack", Run: func(t *testing.T) {
			// It takes the others to be on its LAN, so its routes to their pods hold. They have no way back to it.
			c.With(kubernetes("nodePortRange: 20000-20010")+staticNetwork("w", c.nodes["w"], "192.0.3.5/23")).
				Refuses(t, "w undid it: it was cut off from all other nodes for 1m0s", "config", "apply", "-")
			c.AwaitAllReady(t, 4)
		}},
		{Name: "AControllerMovesLive", Run: func(t *testing.T) {
			apply(t, c.CLI, kubernetes("nodePortRange: 20000-20010")+staticNetwork("a", c.nodes["a"], "192.0.2.60/24"))
			c.awaitEndpoints(t, "b", "192.0.2.11 192.0.2.12 192.0.2.60")
			c.Run(t, "config", "rollback")
			c.AwaitAllReady(t, 4)
		}},
		{Name: "TokensAndClaimsPlaceAMachine", Run: func(t *testing.T) {
			c.tokensAndClaimsPlaceAMachine(t, kubernetes("nodePortRange: 20000-20010, files: {a: planted}"))
		}},
		{Name: "AWorkerAloneUsesWhatItStored", Run: c.aWorkerAloneUsesWhatItStored},
	})
}

func (c *cluster) kubernetesPIDs(t *testing.T, names ...string) (pids string) {
	for _, name := range names {
		for _, s := range clitest.Rows[clitest.Service](t, c.CLI, "--node", name, "services") {
			if s.Name == "kubernetes" {
				pids += fmt.Sprint(s.PID, " ")
			}
		}
	}
	return pids
}

func (c *cluster) tokensAndClaimsPlaceAMachine(t *testing.T, base string) {
	c.Refuses(t, "has no group edge", "tokens", "create", "--group=edge")
	n := c.machine(t, "")
	claim := fmt.Sprintf("match: {mac: '%s'}, roles: [controller], network:", n.Host.MAC())
	text := base + "groups: {edge: {labels: {place: edge}, sysctls: {net.ipv4.tcp_syn_retries: 2}}}\n" +
		strings.Replace(staticNetwork("claimed", n, "192.0.2.78/24"), "network:", claim, 1)
	apply(t, c.CLI, text)
	n.Plant(t, c.Run(t, "tokens", "create", "--seed", "--group=edge"))
	n.On(t)
	n.AwaitConsole(t, "has the role controller, which the token .* does not grant")
	apply(t, c.CLI, strings.Replace(text, "[controller]", "[worker]", 1))
	n.AwaitConsole(t, `== claimed \| 192.0.2.78/24 \| ready ==`)
	c.nodes["claimed"] = n
	c.AwaitJSONPath(t, "edge", "{.metadata.labels.place}", "node", "claimed")
	retries := c.Run(t, "--node", "claimed", "inspect", "file", "/proc/sys/net/ipv4/tcp_syn_retries")
	rig.Equal(t, "tcp_syn_retries", retries, "2\n")
	for _, file := range []string{layout.Settings, layout.Identity} {
		if kept, err := os.ReadFile(n.stored(file)); err != nil || strings.Contains(string(kept), "planted") {
			t.Errorf("a worker has the control plane's files: %s, %v", kept, err)
		}
	}
}

func (c *cluster) aWorkerAloneUsesWhatItStored(t *testing.T) {
	c.cutAll(t)
	n := c.nodes["claimed"]
	n.On(t)
	n.AwaitConsole(t, `== claimed \| 192.0.2.78/24 \| not ready: .*controller`)
	n.AwaitConsole(t, `using the stored revision \d+, and waiting for a controller: no controller is reachable`)
}
