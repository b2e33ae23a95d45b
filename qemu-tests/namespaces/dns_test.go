package namespaces

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"text/template"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/cli/localcluster/lan"
	"github.com/keelson-os/keelson/image/builder"
	"github.com/keelson-os/keelson/image/container"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// kubeDNSAddress is the ClusterIP of kube-dns in the default range.
const kubeDNSAddress = "10.96.0.10"

// awaitAddress waits until a pod gets exactly one IPv4 address for a name, from its own resolver or from the server.
func awaitAddress(t *testing.T, c rig.Cluster, pod, name, server, want string) {
	t.Helper()
	// The server's own address is printed too, before the name.
	script := fmt.Sprintf("echo found $(nslookup -type=a %s %s | grep -A1 ^Name: | grep ^Address:) only", name, server)
	c.AwaitShell(t, pod, script, "found Address: "+want+" only")
}

func (n *podHost) podsResolveWhatChartsExpect(t *testing.T) {
	text := string(must[[]byte](t)(os.ReadFile(rig.Testdata("dns-names.yaml"))))
	manifest := strings.ReplaceAll(text, "IMAGE", rig.BusyboxImage)
	n.Apply(t, manifest)
	n.AwaitPods(t, "peer")
	own := n.PodAddresses(t, "peer")[0]
	resolver := strings.TrimPrefix(n.Shell(t, "peer", "grep ^nameserver /etc/resolv.conf"), "nameserver ")
	awaitAddress(t, n.Cluster, "peer", "db.default.svc.cluster.local", "", "192.0.2.50")
	awaitAddress(t, n.Cluster, "peer", strings.ReplaceAll(own, ".", "-")+".peers.default.svc.cluster.local", "", own)
	awaitAddress(t, n.Cluster, "peer", "kube-dns.kube-system.svc.cluster.local", "", resolver)

	// A chart may look the Service up, and take its ClusterIP for a resolver.
	n.AwaitJSONPath(t, kubeDNSAddress, "{.spec.clusterIP}", "--namespace=kube-system", "service", "kube-dns")
	awaitAddress(t, n.Cluster, "peer", "db.default.svc.cluster.local", kubeDNSAddress, "192.0.2.50")
	n.With(manifest).Run(t, "kubectl", "delete", "--grace-period=1", "-f", "-")
}

const coreDNSImage = "imported.test/coredns:1"

// A dnsPair is a cluster that runs CoreDNS beside its own DNS, as kubeadm would deploy it.
type dnsPair struct {
	rig.Cluster
	// asker is a pod's network.
	asker   rig.Network
	coreDNS string
}

func TestLongDNSAnswersAsCoreDNSDoes(t *testing.T) {
	t.Parallel()
	manifest, version := kubeadmsCoreDNS(t)
	image := buildCoreDNS(t, version)
	c := &dnsPair{Cluster: rig.New(t, localcluster.Namespaces,
		`podCIDRs: [10.244.0.0/16, "fd00:10::/48"]`, `serviceCIDRs: [10.96.0.0/16, "fd00:96::/112"]`)}
	c.Run(t, c.Up()...)
	c.Run(t, "images", "import", rig.Archive(t, image, coreDNSImage))
	c.ImportBusybox(t)
	c.Apply(t, manifest)
	c.RunPod(t, rig.Pod{Name: "asker"})
	c.asker = c.Inside(t, rig.Node).PodNetwork(t, "asker")
	c.Kubectl(t, "--namespace=kube-system", "rollout", "status", "deployment/coredns", "--timeout=3m")
	c.coreDNS = c.Kubectl(t, "--namespace=kube-system", "get", "pods", "-l", "k8s-app=kube-dns",
		"-o", "jsonpath={.items[0].status.podIP}")

	random := rand.New(rand.NewPCG(1, 2))
	generated := generateDNSWorld(random)
	c.create(t, generated)
	questions := c.read(t, generated.namespaces).questions(random)
	t.Run("AboutEveryObject", func(t *testing.T) { c.compare(t, questions) })

	t.Run("OnceSomeAreDeleted", func(t *testing.T) {
		c.Kubectl(t, "delete", "services", "--namespace=svc", "--all", "--wait=false")
		c.Kubectl(t, "delete", "endpointslices", "--namespace=pod", "--all", "--wait=false")
		c.catchUp(t, "deleted")
		// CoreDNS would answer the others from its cache.
		c.compare(t, slices.DeleteFunc(questions, func(q dnsQuestion) bool {
			return !dns.IsSubDomain(clusterZone, q.query.Question[0].Name)
		}))
	})
	t.Run("SettingsTakeEffectWithNoRestart", c.settingsTakeEffectWithNoRestart)
}

// kubeadmsCoreDNS returns the objects with which kubeadm deploys CoreDNS, but for the Service, and the version.
func kubeadmsCoreDNS(t *testing.T) (manifest, version string) {
	module := must[string](t)(builder.Go(t.Context(), nil, "list", "-m", "-f", "{{.Dir}}", "k8s.io/kubernetes"))
	constant := func(file, name string) string {
		source := must[[]byte](t)(os.ReadFile(filepath.Join(module, "cmd/kubeadm/app", file)))
		match := regexp.MustCompile(`\b` + name + " = (?:`([^`]*)`|\"(.*)\")").FindSubmatch(source)
		if match == nil {
			t.Fatalf("kubeadm's %s has no %s", file, name)
		}
		return string(match[1]) + string(match[2])
	}
	var text strings.Builder
	for object := range strings.FieldsSeq("ServiceAccount ClusterRole ClusterRoleBinding ConfigMap Deployment") {
		form := "\n---" + constant("phases/addons/dns/manifests.go", "CoreDNS"+object)
		err := template.Must(template.New(object).Parse(form)).Execute(&text, map[string]string{
			"DeploymentName":       "coredns",
			"Replicas":             "1",
			"Image":                coreDNSImage,
			"ControlPlaneTaintKey": "node-role.kubernetes.io/control-plane",
			"DNSDomain":            strings.TrimSuffix(clusterZone, "."),
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	return text.String(), constant("constants/constants.go", "CoreDNSVersion")
}

func buildCoreDNS(t *testing.T, version string) container.Spec {
	inModule := func(args ...string) string {
		return must[string](t)(builder.Go(t.Context(), nil, append([]string{"-C", "testdata/coredns"}, args...)...))
	}
	pinned := inModule("list", "-m", "-f", "{{.Version}}", "github.com/coredns/coredns")
	rig.Equal(t, "the version of CoreDNS in testdata/coredns/go.mod", pinned, version)
	inModule("build", "-ldflags=-s -w", "-o", rig.Out("cache/coredns"), ".")
	return container.Spec{
		Programs: map[string][]byte{"coredns": must[[]byte](t)(os.ReadFile(rig.Out("cache/coredns")))},
		Config:   v1.Config{Entrypoint: []string{"/coredns"}},
	}
}

// create also makes a Service of a real pod, whose slices Kubernetes writes.
func (c *dnsPair) create(t *testing.T, w dnsWorld) {
	for _, name := range w.namespaces {
		c.Kubectl(t, "create", "namespace", name)
	}
	var manifest strings.Builder
	out := json.NewEncoder(&manifest)
	for _, s := range w.services {
		if err := out.Encode(s); err != nil {
			t.Fatal(err)
		}
	}
	for _, s := range w.slices {
		if err := out.Encode(s); err != nil {
			t.Fatal(err)
		}
	}
	c.With(manifest.String()).Run(t, "kubectl", "create", "--validate=false", "-f", "-")
	c.Kubectl(t, "expose", "pod", "asker", "--port=80", "--cluster-ip=None")
	c.awaitAnswers(t, "asker.default.svc.")
	c.awaitAnswers(t, strings.ReplaceAll(c.coreDNS, ".", "-")+".kube-dns.kube-system.svc.")
	c.catchUp(t, "created")
}

// catchUp waits until both servers know all that has been written, by way of a further Service and slice.
func (c *dnsPair) catchUp(t *testing.T, name string) {
	c.Apply(t, strings.ReplaceAll(`
apiVersion: v1
kind: Service
metadata: {name: NAME}
spec: {clusterIP: None}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: NAME, labels: {kubernetes.io/service-name: NAME}}
addressType: IPv4
endpoints: [{addresses: [192.0.2.99]}]
`, "NAME", name))
	c.awaitAnswers(t, name+".default.svc.")
}

func (c *dnsPair) awaitAnswers(t *testing.T, name string) {
	t.Helper()
	for _, server := range []string{layout.DNSAddress, c.coreDNS} {
		graphtest.Eventually(t, c.Patience, func() error {
			reply := c.ask(t, server, dnsQuestion{new(dns.Msg).SetQuestion(name+clusterZone, dns.TypeA), "udp"})
			if len(reply.Answer) == 0 {
				return fmt.Errorf("%s does not know %s", server, name)
			}
			return nil
		})
	}
}

// read returns the objects as the apiserver has them, with the cluster's own.
func (c *dnsPair) read(t *testing.T, namespaces []string) dnsWorld {
	return dnsWorld{
		namespaces: namespaces,
		services:   everyObject[corev1.Service](t, c.Cluster, "services"),
		slices:     everyObject[discoveryv1.EndpointSlice](t, c.Cluster, "endpointslices"),
	}
}

func everyObject[T any](t *testing.T, c rig.Cluster, resource string) []T {
	var list struct{ Items []T }
	if err := json.Unmarshal([]byte(c.Kubectl(t, "get", resource, "-A", "-o", "json")), &list); err != nil {
		t.Fatal(err)
	}
	return list.Items
}

func (c *dnsPair) ask(t *testing.T, server string, q dnsQuestion) *dns.Msg {
	t.Helper()
	conn := must[net.Conn](t)(c.asker.Dial(t.Context(), q.network, net.JoinHostPort(server, "53")))
	defer conn.Close()
	// A reply that is larger than the query allows is cut off here, and then cannot be read.
	reply, _, err := (&dns.Client{Timeout: time.Minute}).ExchangeWithConn(q.query, &dns.Conn{Conn: conn})
	if err != nil {
		t.Fatalf("ask %s by %s: %v\n%s", server, q.network, err, q.query)
	}
	return reply
}

func (c *dnsPair) compare(t *testing.T, questions []dnsQuestion) {
	const maxShown = 10
	differences, kinds := 0, map[string]int{}
	for i := 0; i < len(questions); i++ {
		q := questions[i]
		theirs := c.ask(t, c.coreDNS, q)
		want := describeReply(theirs)
		got := strings.ReplaceAll(describeReply(c.ask(t, layout.DNSAddress, q)), layout.DNSAddress, kubeDNSAddress)
		if got != want {
			if differences++; differences <= maxShown {
				t.Errorf("by %s, Keelson answers\n%s\nand CoreDNS\n%s", q.network, got, want)
			}
		}
		kinds[kindOfReply(theirs)]++
		if theirs.Truncated && q.network == "udp" && dns.IsSubDomain(clusterZone, q.query.Question[0].Name) {
			questions = append(slices.Clip(questions), dnsQuestion{q.query, "tcp"})
		}
	}
	t.Logf("%d of %d replies differ; CoreDNS gave %v", differences, len(questions), kinds)
	for _, kind := range []string{"A", "AAAA", "SRV", "CNAME", "NOERROR", "NXDOMAIN"} {
		if kinds[kind] == 0 {
			t.Errorf("no reply was of the kind %s, so the comparison shows little", kind)
		}
	}
}

func kindOfReply(reply *dns.Msg) string {
	switch {
	case reply.Truncated:
		return "truncated"
	case len(reply.Answer) > 0:
		return dns.TypeToString[reply.Answer[0].Header().Rrtype]
	}
	return dns.RcodeToString[reply.Rcode]
}

// The stub domain's first server is dead, and its second is a DNS server in a pod of its own, CoreDNS.
func (c *dnsPair) settingsTakeEffectWithNoRestart(t *testing.T) {
	before := c.Services(t)
	settings := fmt.Sprintf("kubernetes:\n  staticHosts: {NAS.example: [192.0.2.9]}\n"+
		"  stubDomains: {stub.%s: [\"%s:54\", %s]}\n", lan.Domain, c.coreDNS, c.coreDNS)
	apply(t, c.CLI, strings.Replace(c.Run(t, "config", "get"), "kubernetes:\n", settings, 1), "--yes")
	awaitAddress(t, c.Cluster, "asker", "nas.example", "", "192.0.2.9")
	awaitAddress(t, c.Cluster, "asker", "www.stub."+lan.Domain, "", lan.Gateway.Addr().String())
	c.Await(t, "no answer from "+c.coreDNS+":54", "services")
	c.Shows(t, `rcode="NOERROR",to="`+c.coreDNS+`:53"}`, "metrics")
	after := c.Services(t)
	for _, name := range []string{"kubernetes", "dns"} {
		rig.Equal(t, "the restarts of "+name, after[name].Restarts, before[name].Restarts)
	}
}
