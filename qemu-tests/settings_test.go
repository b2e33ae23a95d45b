//go:build qemu

package qemutests

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mdlayher/ndp"

	"github.com/keelson-os/keelson/cmd/keelson/clitest"
	"github.com/keelson-os/keelson/image"
	"github.com/keelson-os/keelson/localcluster"
	"github.com/keelson-os/keelson/qemu-tests/ledger"
	"github.com/keelson-os/keelson/qemu-tests/rig"
	"github.com/keelson-os/keelson/services/consensus/etcdtest"
	"github.com/keelson-os/keelson/services/graph/graphtest"
)

const busybox = "imported.test/busybox:1"

// configured is a cluster whose file grows. Each field holds the lines of one part of it.
type configured struct {
	*node
	cluster, kubernetes, controller, worker string
	// planted are secrets, beside those that begin with that word.
	planted []string
}

func (c *configured) apply(t *testing.T, flags ...string) string {
	t.Helper()
	return c.With(fmt.Sprintf("apiVersion: keelson/v1\nkind: Cluster\n%s\nkubernetes: {%s}\n---\napiVersion: keelson/v1\nkind: Node\nname: %s\n%s\n---\napiVersion: keelson/v1\nkind: Node\nname: %s\n%s\n",
		c.cluster, c.kubernetes, rig.Node, c.controller, worker, c.worker)).
		Run(t, append([]string{"config", "apply", "-"}, flags...)...)
}

// on runs a script on a node itself.
func (n *node) on(t *testing.T, name, script string) string {
	t.Helper()
	return strings.TrimSpace(n.Run(t, "--node", name, "debug", busybox, "--", "sh", "-c", script))
}

func (n *node) review(t *testing.T, want, token string) {
	t.Helper()
	n.With(`{"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": "`+strings.TrimSpace(token)+`"}}`).
		Await(t, want, "kubectl", "create", "--validate=false", "-f", "-", "-o", "jsonpath={.status.user.username} {.status.user.groups}")
}

func TestEverySettingTakesEffect(t *testing.T) {
	c := &configured{node: startPair(t)}
	containers := []string{"kubectl", "get", "pods", "left", "right", "other", "-o", "jsonpath={..containerID} {..state} {..podIP}"}
	before := c.Run(t, containers...)
	// The servers outlive the steps that configure them.
	registry := rig.NewRegistry(t, rig.Busybox(t), "busybox:1", "busybox:2")
	secure, trust := c.secured(t, 5443, rig.Registry)
	rig.Handle(t, secure, guarded("Authorization", "puller:planted-registry", registry))
	rig.Handle(t, rig.Listen(t, c.Home, 3128), guarded("Proxy-Authorization", "proxied:planted-proxy", registry))
	syslog, otlp := &collector{}, &collector{}
	go syslog.serve(rig.Listen(t, c.Home, 514))
	rig.Handle(t, rig.Listen(t, c.Home, 4318), otlp)
	provider, token := c.serveOIDC(t)
	clitest.InTurn(t, []clitest.Step{
		{Name: "WhatRestartsNothing", Run: func(t *testing.T) { c.whatRestartsNothing(t, trust, syslog, otlp) }},
		{Name: "AFileOutlivesItsAddon", Run: c.aFileOutlivesItsAddon},
		{Name: "Kubernetes", Run: func(t *testing.T) { c.kubernetesSettings(t, provider, token) }},
		{Name: "TheHost", Run: c.hostSettings},
		{Name: "PodsRanThroughout", Run: func(t *testing.T) {
			equal(t, "the containers", c.Run(t, containers...), before)
			c.awaitReach(t, "other", map[string]bool{c.addressesOf(t, "left")[0] + ":8080": true})
		}},
		{Name: "WithEtcdStopped", Run: c.withEtcdStopped},
	})
}

func (c *configured) whatRestartsNothing(t *testing.T, trust string, syslog, otlp *collector) {
	registries := fmt.Sprintf(`registries:
  far.example: {mirrors: [http://far.example]}
  private.example: {mirrors: ["https://%s:5443"], authorities: %q}
`, rig.Registry, trust)
	c.cluster = registries
	c.apply(t)
	c.Refuses(t, "401", "debug", "private.example/busybox:1", "--", "hostname")
	c.cluster = registries + `  "` + rig.Registry + `:5443": {username: puller, password: planted-registry}
time: {servers: [time.keelson.test]}
pki: {leafLifetime: 2h}
metrics: {token: planted-metrics-token}
logs: {syslog: "tcp://logs.keelson.test:514", otlp: "http://logs.keelson.test:4318/v1/logs", authorization: planted-collector}
labels: {from: cluster, site: lab}
groups: {edge: {labels: {from: group}, taints: [{key: edge, effect: PreferNoSchedule}]}}
addons:
  - {name: second, needs: [first], manifest: "{apiVersion: v1, kind: Secret, metadata: {name: second}, stringData: {key: planted-addon}}"}
  - name: first
    manifest: |
      {apiVersion: apps/v1, kind: Deployment, metadata: {name: first}, spec: {selector: {matchLabels: {a: b}},
       template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: "keelson.internal/pause:1"}]}}}}
`
	c.kubernetes, c.controller, c.worker = "extraSANs: [api.example], virtualIP: 192.0.2.200, ", "labels: {from: node}\n", "group: edge\n"
	contains(t, c.apply(t), "Nothing will restart")
	c.Shows(t, rig.Node, "debug", "private.example/busybox:1", "--", "hostname")
	c.AwaitService(t, "clock", func(s clitest.Service) bool { return s.Detail == "follows time.keelson.test" })
	c.Await(t, "node/lab/ group/lab/edge ", "kubectl", "get", "nodes", "-o", "jsonpath={range .items[*]}{..labels.from}/{..labels.site}/{..taints[*].key} {end}")
	c.Await(t, "add-on first: applied\nadd-on second: applied", "status")
	c.Shows(t, "1/1", "kubectl", "get", "deployment", "first")
	syslog.await(t, " worker-1 kernel - - - [0.000000] Linux version")
	otlp.await(t, "Linux version")
	credential := c.Credential(t)
	credential.ServerName = "api.example"
	if _, err := ledger.NewClient(credential, c.Patience, c.Dialer(t, "192.0.2.200:6443")).Call(t.Context(), http.MethodGet, "/readyz", ""); err != nil {
		t.Error(err)
	}
	graphtest.Eventually(t, c.Patience, func() error {
		for _, row := range clitest.Rows[struct{ Time, CertificatesExpire time.Time }](t, c.CLI, "status") {
			if left := row.CertificatesExpire.Sub(row.Time); left < time.Hour || left > 2*time.Hour {
				return fmt.Errorf("certificates have %s left", left)
			}
		}
		return nil
	})
}

// aFileOutlivesItsAddon needs the cluster's part of the file to end with its list of add-ons.
func (c *configured) aFileOutlivesItsAddon(t *testing.T) {
	without := c.cluster
	with := without + `  - name: shop
    manifest: |
      {apiVersion: v1, kind: Namespace, metadata: {name: shop}}
      ---
      {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: stock, namespace: shop},
       spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 8Mi}}}}
      ---
      {apiVersion: v1, kind: Pod, metadata: {name: till, namespace: shop}, spec: {terminationGracePeriodSeconds: 1,
       volumes: [{name: data, persistentVolumeClaim: {claimName: stock}}],
       containers: [{name: c, image: "` + busybox + `", command: [sleep, "99999"],
        volumeMounts: [{name: data, mountPath: /data}]}]}}
`
	inPod := func(script string) []string {
		return []string{"kubectl", "-n", "shop", "exec", "till", "--", "sh", "-c", script}
	}
	c.cluster = with
	c.apply(t)
	c.Await(t, "written", inPod("echo apples >/data/note && sync && echo written")...)

	c.cluster = without
	clitest.Mentions(t, c.apply(t, "--yes"), "Pod shop/till will be deleted",
		"Namespace shop will be released", "PersistentVolumeClaim shop/stock will be released")
	c.Await(t, "[]", "kubectl", "-n", "shop", "get", "pods", "-o", "jsonpath=[{.items[*].metadata.name}]")

	c.cluster = with
	c.apply(t)
	c.Await(t, "apples", inPod("cat /data/note")...)
}

func (c *configured) kubernetesSettings(t *testing.T, provider, token string) {
	c.kubectl(t, "get", "--raw", "/flagz")
	old := c.kubectl(t, "create", "token", "default")
	c.planted = append(c.planted, token, strings.TrimSpace(old))
	c.kubernetes += fmt.Sprintf(`nodePortRange: 31000-31099, featureGates: {ComponentFlagz: false}, serviceAccountIssuers: [https://issuer.example],
  oidc: {issuer: %q, clientID: lab, groupsClaim: teams, authorities: %q},
  admission: {enable: [DenyServiceExternalIPs], configuration: {PodSecurity: {apiVersion: pod-security.admission.config.k8s.io/v1, kind: PodSecurityConfiguration,
    defaults: {enforce: restricted}, exemptions: {namespaces: [default]}}}},
  kubelet: {maxPods: 50},
  extraArgs: {apiserver: {token-auth-file: /run/keelson/files/tokens, oidc-signing-algs: ES256}, controllerManager: {controllers: "*,tokencleaner"},
    scheduler: {config: /run/keelson/files/scheduler}, kubelet: {seccomp-default: true}},
  files: {tokens: "planted-static-token,robot,1", scheduler: "---\n{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration,
    profiles: [{schedulerName: default-scheduler}, {schedulerName: second}]}"}`, issuer, provider)
	c.worker += "kubelet: {maxPods: 60}\n"
	c.apply(t)
	c.Shows(t, "port 310", "kubectl", "create", "service", "nodeport", "low", "--tcp=80", "-o", "jsonpath=port {..nodePort}")
	c.Refuses(t, "NotFound", "kubectl", "get", "--raw", "/flagz")
	c.review(t, `oidc:ada ["oidc:staff"`, token)
	c.review(t, "robot", "planted-static-token")
	c.review(t, "system:serviceaccount:default:default", old)
	c.Shows(t, `"issuer":"https://issuer.example"`, "kubectl", "get", "--raw", "/.well-known/openid-configuration")
	c.Refuses(t, "Use of external IPs is denied", "kubectl", "patch", "service", "low", "-p", `{"spec": {"externalIPs": ["192.0.2.99"]}}`)
	c.Refuses(t, "violates PodSecurity", "kubectl", "-n", "kube-public", "run", "loose", "--image="+busybox)
	c.Await(t, "50 60", "kubectl", "get", "nodes", "-o", "jsonpath={..capacity.pods}")
	c.kubectl(t, "-n", "kube-system", "create", "secret", "generic", "bootstrap-token-abcdef", "--type=bootstrap.kubernetes.io/token", "--from-literal=expiration=2020-01-01T00:00:00Z")
	c.Await(t, "[]", "kubectl", "-n", "kube-system", "get", "secrets", "-o", "jsonpath=[{..name}]")
	c.kubectl(t, "run", "placed", "--image="+busybox, `--overrides={"spec": {"schedulerName": "second", "nodeSelector": {"from": "group"}}}`, "--", "sh", "-c", "grep Seccomp: /proc/self/status; sleep 9999")
	c.Await(t, "Seccomp:\t2", "kubectl", "logs", "placed")
}

// advertise does what an IPv6 router would.
func (n *node) advertise(t *testing.T, prefix string) {
	from, to := netip.MustParseAddr("fe80::1"), netip.IPv6LinkLocalAllNodes()
	message := must[[]byte](t)(ndp.MarshalMessageChecksum(&ndp.RouterAdvertisement{Options: []ndp.Option{&ndp.PrefixInformation{
		Prefix: netip.MustParseAddr(prefix), PrefixLength: 64, OnLink: true, AutonomousAddressConfiguration: true, ValidLifetime: time.Hour, PreferredLifetime: time.Hour,
	}}}, from, to))
	headers := []byte{0x33, 0x33, 0, 0, 0, 1, 2, 0, 0, 0, 0, 1, 0x86, 0xdd, 0x60, 0, 0, 0, 0, byte(len(message)), 58, 255}
	if err := n.Local(t).Send(slices.Concat(headers, from.AsSlice(), to.AsSlice(), message)); err != nil {
		t.Fatal(err)
	}
}

func (c *configured) hostSettings(t *testing.T) {
	type link struct{ Name, BusPath string }
	links := clitest.Rows[link](t, c.CLI, "--node", worker, "inspect", "links")
	c.Refuses(t, "no such host", "--node", worker, "debug", "far.example/busybox:2", "--", "hostname")
	c.controller += fmt.Sprintf("network: {interfaces: [{match: {mac: %q}, slaac: false, vlans: [{id: 7, addresses: [198.51.100.1/24, 203.0.113.9/32]}]}]}\n", c.Machine(t).Host.MAC())
	c.worker += fmt.Sprintf(`sysctls: {vm.swappiness: 7}
modules: [nbd]
httpProxy: {url: "http://proxy.keelson.test:3128", username: proxied, password: planted-proxy}
network:
  nameservers: [169.254.20.10, 192.0.2.1]
  search: [default.svc.cluster.local]
  bonds:
    - {name: bond0, members: [{busPath: %q}], addresses: [192.0.2.11/24, 192.0.2.77/24], gateway: 192.0.2.1,
       vlans: [{id: 7, mtu: 1400, addresses: [198.51.100.2/24], routes: [{to: 203.0.113.0/24, via: 198.51.100.1}]}]}
`, links[slices.IndexFunc(links, func(l link) bool { return l.Name == "eth0" })].BusPath)
	c.apply(t)
	equal(t, "the kernel's state", c.on(t, worker, "cat /proc/sys/vm/swappiness /host/sys/class/net/vlan7/mtu /host/sys/class/net/bond0/bonding/active_slave; ls /host/dev/nbd0"), "7\n1400\neth0\n/host/dev/nbd0")
	c.awaitPage(t, c.Dialer(t, "192.0.2.77:8088"))
	contains(t, c.on(t, worker, "nslookup -type=a kubernetes.default.svc.cluster.local; cat /etc/resolv.conf"), "10.96.0.1")
	contains(t, c.on(t, worker, "nc kubernetes 443 </dev/null && echo found"), "found")
	frames := c.capture(t, func() { c.on(t, worker, "ping -c 1 -W 20 203.0.113.9") })
	if !slices.ContainsFunc(frames, func(f []byte) bool {
		return len(f) > 38 && string(f[12:18]) == "\x81\x00\x00\x07\x08\x00" && f[34] == 203
	}) {
		t.Error("the ping was not seen in VLAN 7")
	}
	c.Shows(t, worker, "--node", worker, "debug", "far.example/busybox:2", "--", "hostname")
	c.advertise(t, "2001:db8:7::")
	c.Await(t, "2001:db8:7:", "--node", worker, "status")
	if links := c.Run(t, "inspect", "links"); strings.Contains(links, "2001:db8:7:") {
		t.Errorf("the controller took the advertisement:\n%s", links)
	}
}

func TestSettingsAtFounding(t *testing.T) {
	n, outside := &node{}, etcdtest.Alone(t)
	address, authorities, credential := outside.Access()
	n.Cluster = rig.New(t, localcluster.QEMU, "clusterDomain: lab.test", "serviceCIDRs: [10.9.0.0/20]", "podCIDRs: [10.8.0.0/16]",
		fmt.Sprintf("etcd: {endpoints: ['https://etcd.keelson.test:2379'], authorities: %q, certificate: %q, key: %[2]q}", authorities, credential))
	n.Add(t, "cloudProvider: external\ntaints: [{key: new, effect: NoSchedule}]\n---\n{apiVersion: keelson/v1, kind: Node, name: controller-1, providerID: 'lab://1'}\n"+
		"---\n{apiVersion: keelson/v1, kind: Node, name: claimed, match: {serial: applicant, uuid: 4B65656C-736F-4E00-8000-000000000011}}\n")
	n.Refuses(t, "not ready after", n.Up("--timeout=5s")...)
	n.Await(t, "etcd at https://etcd.keelson.test:2379 does not answer", "status")
	n.leadTo(t, 2379, address)
	n.Run(t, n.Up()...)
	if reply, err := outside.Dial().Get(t.Context(), "/registry/minions/"+rig.Node); err != nil || reply.Count != 1 {
		t.Errorf("the other etcd has %v: %v", reply, err)
	}
	node := n.kubectl(t, "get", "node", rig.Node, "-o", "jsonpath={.spec}")
	for _, want := range []string{`"lab://1"`, `"node.cloudprovider.kubernetes.io/uninitialized"`, `"key":"new"`} {
		contains(t, node, want)
	}
	n.Run(t, "images", "import", rig.Archive(t, rig.Busybox(t), busybox))
	n.Await(t, "created", "kubectl", "run", "asker", "--image="+busybox, `--overrides={"spec": {"tolerations": [{"operator": "Exists"}]}}`, "--", "sleep", "9999")
	n.awaitPods(t, "asker")
	contains(t, n.addressesOf(t, "asker")[0], "10.8.0.")
	contains(t, n.shell(t, "asker", "nslookup -type=a kubernetes.default.svc.lab.test"), "10.9.0.1")
	contains(t, n.shell(t, "asker", "cat /etc/resolv.conf"), "default.svc.lab.test")

	if err := n.Local(t).Add(t.Context(), localcluster.Plan{Name: "applicant", Image: rig.Out(image.DiskFile), Seed: []byte(n.Run(t, "tokens", "create", "--seed"))}); err != nil {
		t.Fatal(err)
	}
	n.Run(t, "vm", "start", "applicant")
	n.Await(t, "identity is running: claimed", "vm", "console", "applicant")
}
