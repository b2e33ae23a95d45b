package namespaces

import (
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mdlayher/ndp"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/qemu-tests/ledger"
	"github.com/keelson-os/keelson/qemu-tests/rig"
	"github.com/keelson-os/keelson/services/cluster/etcd/etcdtest"
)

// growingSettings is a cluster whose file grows. Each of the four texts holds the lines of one part of it.
type growingSettings struct {
	rig.Cluster
	cluster, kubernetes, controller, worker string
	// planted are secrets, beside those that begin with that word.
	planted []string
}

func (c *growingSettings) apply(t *testing.T, flags ...string) string {
	t.Helper()
	const node = "---\napiVersion: keelson/v1\nkind: Node\nname: %s\n%s\n"
	file := fmt.Sprintf("apiVersion: keelson/v1\nkind: Cluster\n%s\nkubernetes: {%s}\n", c.cluster, c.kubernetes) +
		fmt.Sprintf(node, rig.Node, c.controller) + fmt.Sprintf(node, rig.Worker, c.worker)
	return c.With(file).Run(t, append([]string{"config", "apply", "-"}, flags...)...)
}

// The settings that need a kernel or a clock of the node's own are tried under QEMU.
func TestLongEverySettingTakesEffect(t *testing.T) {
	c := &growingSettings{Cluster: rig.New(t, localcluster.Namespaces)}
	c.StartPair(t)
	containers := []string{"get", "pods", "left", "right", "other", "-ojsonpath={..containerID} {..state} {..podIP}"}
	before := c.Kubectl(t, containers...)
	// The servers outlive the steps that configure them.
	registry := rig.NewRegistry(t, rig.Busybox(t), "busybox:1", "busybox:2")
	secure, trust := c.ListenTLS(t, 5443, rig.Registry)
	rig.Handle(t, secure, rig.Guarded("Authorization", "puller:planted-registry", registry))
	rig.Handle(t, rig.Listen(t, c.Home, 3128), rig.Guarded("Proxy-Authorization", "proxied:planted-proxy", registry))
	syslog, otlp := &rig.Collector{}, &rig.Collector{}
	go syslog.Serve(rig.Listen(t, c.Home, 514))
	rig.Handle(t, rig.Listen(t, c.Home, 4318), otlp)
	provider, token := c.ServeOIDC(t)
	clitest.InTurn(t, []clitest.Step{
		{Name: "WhatRestartsNothing", Run: func(t *testing.T) {
			c.whatRestartsNothing(t, trust)
			syslog.Await(t, " worker-1 kubelet ")
			otlp.Await(t, "kubelet is running")
		}},
		{Name: "AFileOutlivesItsAddon", Run: c.aFileOutlivesItsAddon},
		{Name: "Kubernetes", Run: func(t *testing.T) { c.kubernetesSettings(t, provider, token) }},
		{Name: "TheNetwork", Run: c.networkSettings},
		{Name: "PodsRanThroughout", Run: func(t *testing.T) {
			rig.Equal(t, "the containers", c.Kubectl(t, containers...), before)
			c.AwaitReach(t, "other", map[string]bool{c.PodAddresses(t, "left")[0] + ":8080": true})
		}},
		{Name: "WithEtcdStopped", Run: c.withEtcdStopped},
	})
}

func (c *growingSettings) whatRestartsNothing(t *testing.T, trust string) {
	registries := fmt.Sprintf(`registries:
  far.example: {mirrors: [http://far.example]}
  private.example: {mirrors: ["https://%s:5443"], authorities: %q}
`, rig.Registry, trust)
	c.cluster = registries
	c.apply(t)
	c.Refuses(t, "401", "debug", "private.example/busybox:1", "--", "hostname")
	c.cluster = registries + `  "` + rig.Registry + `:5443": {username: puller, password: planted-registry}
pki: {leafLifetime: 2h}
metrics: {token: planted-metrics-token}
logs:
  syslog: "tcp://logs.keelson.test:514"
  otlp: "http://logs.keelson.test:4318/v1/logs"
  authorization: planted-collector
labels: {from: cluster, site: lab}
groups: {edge: {labels: {from: group}, taints: [{key: edge, effect: PreferNoSchedule}]}}
addons:
  - name: second
    needs: [first]
    manifest: "{apiVersion: v1, kind: Secret, metadata: {name: second}, stringData: {key: planted-addon}}"
  - name: first
    manifest: |
      {apiVersion: apps/v1, kind: Deployment, metadata: {name: first}, spec: {selector: {matchLabels: {a: b}},
       template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: "keelson.internal/pause:1"}]}}}}
`
	c.kubernetes = "extraSANs: [api.example], virtualIP: 192.0.2.200, "
	c.controller, c.worker = "labels: {from: node}\n", "group: edge\n"
	clitest.Mentions(t, c.apply(t), "Nothing will restart")

	c.Shows(t, rig.Node, "debug", "private.example/busybox:1", "--", "hostname")
	c.AwaitJSONPath(t, "node/lab/ group/lab/edge",
		"{range .items[*]}{..labels.from}/{..labels.site}/{..taints[*].key} {end}", "nodes")
	type addon struct{ Name, State string }
	clitest.AwaitRow(t, c.CLI, func(s struct{ Addons []addon }) bool {
		return slices.Equal(s.Addons, []addon{{"first", "applied"}, {"second", "applied"}})
	}, "status")
	ready := c.Kubectl(t, "get", "deployment", "first", "-o", "jsonpath={.status.readyReplicas}")
	rig.Equal(t, "the ready pods of the add-on that the other needs", ready, "1")
	credential := c.Credential(t)
	credential.ServerName = "api.example"
	api := ledger.NewClient(credential, c.Patience, c.Dialer(t, "192.0.2.200:6443"))
	if _, err := api.Call(t.Context(), http.MethodGet, "/readyz", ""); err != nil {
		t.Error(err)
	}
	type expiry struct{ Time, CertificatesExpire time.Time }
	clitest.AwaitRows(t, c.CLI, func(nodes []expiry) bool {
		return len(nodes) == 2 && !slices.ContainsFunc(nodes, func(n expiry) bool {
			left := n.CertificatesExpire.Sub(n.Time)
			return left < time.Hour || left > 2*time.Hour
		})
	}, "status")
}

// aFileOutlivesItsAddon needs the cluster's part of the file to end with its list of add-ons.
func (c *growingSettings) aFileOutlivesItsAddon(t *testing.T) {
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
       containers: [{name: c, image: "` + rig.BusyboxImage + `", command: [sleep, "99999"],
        volumeMounts: [{name: data, mountPath: /data}]}]}}
`
	inPod := func(script string) []string {
		return []string{"kubectl", "-n", "shop", "exec", "till", "--", "sh", "-c", script}
	}
	c.cluster = with
	c.apply(t)
	c.AwaitOutput(t, "written", inPod("echo apples >/data/note && echo written")...)

	c.cluster = without
	clitest.Mentions(t, c.apply(t, "--yes"), "Pod shop/till will be deleted",
		"Namespace shop will be released", "PersistentVolumeClaim shop/stock will be released")
	c.AwaitJSONPath(t, "", "{.items[*].metadata.name}", "-n", "shop", "pods")

	c.cluster = with
	c.apply(t)
	c.AwaitOutput(t, "apples", inPod("cat /data/note")...)
}

func (c *growingSettings) kubernetesSettings(t *testing.T, provider, token string) {
	c.Kubectl(t, "get", "--raw", "/flagz")
	old := strings.TrimSpace(c.Kubectl(t, "create", "token", "default"))
	c.planted = append(c.planted, token, old)
	c.kubernetes += fmt.Sprintf(`nodePortRange: 31000-31099,
  featureGates: {ComponentFlagz: false},
  serviceAccountIssuers: [https://issuer.example],
  oidc: {issuer: %q, clientID: lab, groupsClaim: teams, authorities: %q},
  admission: {enable: [DenyServiceExternalIPs], configuration: {PodSecurity: {
    apiVersion: pod-security.admission.config.k8s.io/v1, kind: PodSecurityConfiguration,
    defaults: {enforce: restricted}, exemptions: {namespaces: [default]}}}},
  kubelet: {maxPods: 50},
  extraArgs: {
    apiserver: {token-auth-file: /run/keelson/files/tokens, oidc-signing-algs: ES256},
    controllerManager: {controllers: "*,tokencleaner"},
    scheduler: {config: /run/keelson/files/scheduler},
    kubelet: {seccomp-default: true}},
  files: {
    tokens: "planted-static-token,robot,1",
    scheduler: "---\n{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration,
      profiles: [{schedulerName: default-scheduler}, {schedulerName: second}]}"}`, rig.Issuer, provider)
	c.worker += "kubelet: {maxPods: 60}\n"
	c.apply(t)

	c.Shows(t, "port 310",
		"kubectl", "create", "service", "nodeport", "low", "--tcp=80", "-o", "jsonpath=port {..nodePort}")
	c.Refuses(t, "NotFound", "kubectl", "get", "--raw", "/flagz")
	for token, want := range map[string]string{
		token:                  "oidc:ada oidc:staff",
		"planted-static-token": "robot system:authenticated",
		old:                    "system:serviceaccount:default:default system:serviceaccounts",
	} {
		reviewer, review := tokenReviewOf(c.Cluster, token, "{.status.user.username} {.status.user.groups[0]}")
		reviewer.AwaitOutput(t, want, review...)
	}
	c.Shows(t, `"issuer":"https://issuer.example"`, "kubectl", "get", "--raw", "/.well-known/openid-configuration")
	c.Refuses(t, "Use of external IPs is denied",
		"kubectl", "patch", "service", "low", "-p", `{"spec": {"externalIPs": ["192.0.2.99"]}}`)
	c.Refuses(t, "violates PodSecurity", "kubectl", "-n", "kube-public", "run", "loose", "--image="+rig.BusyboxImage)
	c.AwaitJSONPath(t, "50 60", "{..capacity.pods}", "nodes")
	c.Kubectl(t, "-n", "kube-system", "create", "secret", "generic", "bootstrap-token-abcdef",
		"--type=bootstrap.kubernetes.io/token", "--from-literal=expiration=2020-01-01T00:00:00Z")
	c.AwaitJSONPath(t, "", "{..name}", "-n", "kube-system", "secrets")
	c.Kubectl(t, "run", "placed", "--image="+rig.BusyboxImage,
		`--overrides={"spec": {"schedulerName": "second", "nodeSelector": {"from": "group"}}}`,
		"--", "sh", "-c", "grep Seccomp: /proc/self/status; sleep 9999")
	c.AwaitOutput(t, "Seccomp:\t2", "kubectl", "logs", "placed")
}

// advertise does what an IPv6 router would.
func advertise(t *testing.T, c rig.Cluster, prefix netip.Prefix) {
	t.Helper()
	from, to := netip.MustParseAddr("fe80::1"), netip.IPv6LinkLocalAllNodes()
	advertisement := &ndp.RouterAdvertisement{Options: []ndp.Option{&ndp.PrefixInformation{
		Prefix:                         prefix.Addr(),
		PrefixLength:                   uint8(prefix.Bits()),
		OnLink:                         true,
		AutonomousAddressConfiguration: true,
		ValidLifetime:                  time.Hour,
		PreferredLifetime:              time.Hour,
	}}}
	message := rig.Must[[]byte](t)(ndp.MarshalMessageChecksum(advertisement, from, to))
	ethernet := []byte{0x33, 0x33, 0, 0, 0, 1, 2, 0, 0, 0, 0, 1, 0x86, 0xdd}
	ipv6 := slices.Concat([]byte{0x60, 0, 0, 0, 0, byte(len(message)), 58, 255}, from.AsSlice(), to.AsSlice())
	if err := c.Local(t).Send(slices.Concat(ethernet, ipv6, message)); err != nil {
		t.Fatal(err)
	}
}

func (c *growingSettings) networkSettings(t *testing.T) {
	pull := []string{"--node", rig.Worker, "debug", "far.example/busybox:2", "--", "hostname"}
	c.Refuses(t, "no such host", pull...)
	c.controller += fmt.Sprintf("network: {interfaces: [{match: {mac: %q}, slaac: false}]}\n", c.Machine(t).Host.MAC())
	c.worker += fmt.Sprintf(`
httpProxy: {url: "http://proxy.keelson.test:3128", username: proxied, password: planted-proxy}
network:
  nameservers: [169.254.20.10, 192.0.2.1]
  search: [default.svc.cluster.local]
  interfaces: [{match: {mac: %q}, addresses: [192.0.2.11/24, 192.0.2.77/24], gateway: 192.0.2.1}]
`, c.Named(t, rig.Worker).Host.MAC())
	c.apply(t)

	c.AwaitPage(t, c.Dialer(t, "192.0.2.77:8088"))
	c.OnNode(t, rig.Worker, "nslookup -type=a kubernetes.default.svc.cluster.local | grep -x 'Address: 10.96.0.1'")
	rig.Equal(t, "a short name", c.OnNode(t, rig.Worker, "nc kubernetes 443 </dev/null && echo found"), "found")
	c.Shows(t, rig.Worker, pull...)

	advertise(t, c.Cluster, netip.MustParsePrefix("2001:db8:7::/64"))
	clitest.AwaitRow(t, c.CLI, func(s clitest.Status) bool {
		return slices.ContainsFunc(s.Addresses, func(a string) bool { return strings.HasPrefix(a, "2001:db8:7:") })
	}, "--node", rig.Worker, "status")
	if links := c.Run(t, "--node", rig.Node, "inspect", "links"); strings.Contains(links, "2001:db8:7:") {
		t.Errorf("the controller took the advertisement:\n%s", links)
	}
}

func (c *growingSettings) withEtcdStopped(t *testing.T) {
	c.planted = append(c.planted, "planted", strings.TrimSpace(c.Run(t, "tokens", "create")))
	c.Kubectl(t, "run", "careless", "--image="+rig.BusyboxImage, "--env=PASSWORD=planted-variable",
		`--overrides={"spec": {"nodeName": "controller-1"}}`,
		"--", "sh", "-c", "echo hello planted-argument; sleep 9999")
	c.AwaitPods(t, "careless")
	// Every key and secret that the controller or the CLI holds, as any long run of characters in their files.
	keys := c.OnNode(t, rig.Node, fmt.Sprintf(
		`cd /host; cat .%s .%s .%s/*.key .%[3]s/kubelet.pem; grep -o '"secret":"[^"]*' .%s`,
		layout.ControllerSecrets, layout.PKICache, layout.KubeCredentials, layout.Identity))
	keys += string(rig.Must[[]byte](t)(os.ReadFile(filepath.Join(c.Home, "keys/admin.pem"))))
	c.planted = append(c.planted, regexp.MustCompile(`[\w+/]{24,}`).FindAllString(keys, -1)...)
	support := func() map[string]string {
		return rig.SearchForSecrets(t, c.Run(t, "support", "--file", "-"), c.planted)
	}
	clitest.Mentions(t, support()["config.yaml"], rig.Registry+":5443", "username: (hidden)")

	const cause = "not a directory"
	c.OnNode(t, rig.Node, fmt.Sprintf("cd /host%s; mv etcd etcd.away; echo >etcd; kill -9 %d",
		layout.State, c.Services(t)["consensus"].PID))
	clitest.AwaitRow(t, c.CLI, func(s clitest.Status) bool { return s.HasProblem(cause) }, "--node", rig.Node, "status")
	c.AwaitService(t, "consensus", func(s clitest.Service) bool { return strings.Contains(s.LastError, cause) })
	c.Shows(t, cause, "logs", "consensus", "--severity=error")
	c.Shows(t, "hello", "logs", "pod/default/careless")
	c.Shows(t, "careless", "inspect", "containers")
	files := support()
	clitest.Mentions(t, files["status.json"], cause)
	clitest.Mentions(t, files[rig.Worker+"/links.json"], "192.0.2.77")
	clitest.Mentions(t, files["missing.txt"], "config.yaml")

	c.OnNode(t, rig.Node, "cd /host"+layout.State+"; mv etcd etcd.file; mv etcd.away etcd")
	c.AwaitAllReady(t, 2)
}

func TestLongSettingsAtBootstrap(t *testing.T) {
	outside := etcdtest.Alone(t)
	address, caBundle, credential := outside.Access()
	c := rig.New(t, localcluster.Namespaces,
		"clusterDomain: lab.test", "serviceCIDRs: [10.9.0.0/20]", "podCIDRs: [10.8.0.0/16]",
		fmt.Sprintf("etcd: {endpoints: ['https://etcd.keelson.test:2379'], authorities: %q, "+
			"certificate: %q, key: %[2]q}", caBundle, credential))
	c.Add(t, `cloudProvider: external
taints: [{key: new, effect: NoSchedule}]
---
{apiVersion: keelson/v1, kind: Node, name: controller-1, providerID: 'lab://1'}
`)
	c.Refuses(t, "not ready after", c.Up("--timeout=5s")...)
	clitest.AwaitRow(t, c.CLI, func(s clitest.Status) bool {
		return s.HasProblem("etcd at https://etcd.keelson.test:2379 does not answer")
	}, "status")
	c.ForwardTo(t, 2379, address)
	c.Run(t, c.Up()...)
	if reply, err := outside.Dial().Get(t.Context(), "/registry/minions/"+rig.Node); err != nil || reply.Count != 1 {
		t.Errorf("the other etcd has %v: %v", reply, err)
	}
	clitest.Mentions(t, c.Kubectl(t, "get", "node", rig.Node, "-o", "jsonpath={.spec}"),
		`"lab://1"`, `"node.cloudprovider.kubernetes.io/uninitialized"`, `"key":"new"`)

	c.ImportBusybox(t)
	c.Apply(t, `
apiVersion: v1
kind: Pod
metadata: {name: asker}
spec:
  tolerations: [{operator: Exists}]
  containers: [{name: idle, image: "`+rig.BusyboxImage+`", command: [sleep, "9999"]}]
`)
	c.AwaitPods(t, "asker")
	if address := c.PodAddresses(t, "asker")[0]; !strings.HasPrefix(address, "10.8.0.") {
		t.Errorf("the pod's address is %s", address)
	}
	c.AwaitShell(t, "asker", "nslookup -type=a kubernetes.default.svc.lab.test | grep -x 'Address: 10.9.0.1'",
		"Address: 10.9.0.1")
	clitest.Mentions(t, c.Shell(t, "asker", "cat /etc/resolv.conf"), "default.svc.lab.test")
}
