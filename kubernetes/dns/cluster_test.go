package dns

import (
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// TestLongDNSAnswersAsCoreDNSDoes, in qemu-tests/namespaces, compares far more of these answers with the real thing.

const origin = "cluster.local."

var ownAddress = netip.MustParseAddr("169.254.20.10")

func serviceIn(name string, spec corev1.ServiceSpec) *corev1.Service {
	return &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: "shop"}, Spec: spec}
}

func sliceFor(service string, endpoints ...discoveryv1.Endpoint) *discoveryv1.EndpointSlice {
	labels := map[string]string{discoveryv1.LabelServiceName: service}
	meta := metav1.ObjectMeta{Namespace: "shop", Labels: labels}
	return &discoveryv1.EndpointSlice{ObjectMeta: meta, Endpoints: endpoints}
}

func exampleDirectory() *directory {
	kubeDNS := KubeDNS()
	kubeDNS.Spec.ClusterIPs = []string{"10.96.0.10"}
	d := newDirectory(ownAddress, []*corev1.Service{
		kubeDNS,
		serviceIn("web", corev1.ServiceSpec{
			ClusterIPs: []string{"10.96.0.7"},
			Ports:      []corev1.ServicePort{{Name: "http", Protocol: "TCP", Port: 80}},
		}),
		serviceIn("db", corev1.ServiceSpec{ClusterIP: "None"}),
		serviceIn("mail", corev1.ServiceSpec{Type: "ExternalName", ExternalName: "mail.example"}),
		serviceIn("loop", corev1.ServiceSpec{Type: "ExternalName", ExternalName: "loop.shop.svc.cluster.local"}),
		serviceIn("long", corev1.ServiceSpec{Type: "ExternalName", ExternalName: strings.Repeat("a", 64)}),
	}, []*discoveryv1.EndpointSlice{
		sliceFor("db",
			discoveryv1.Endpoint{Addresses: []string{"10.244.0.2"}, Hostname: new("db-0")},
			discoveryv1.Endpoint{Addresses: []string{"10.244.0.3", "fd00:1::"}},
			discoveryv1.Endpoint{
				Addresses:  []string{"10.244.0.4"},
				Conditions: discoveryv1.EndpointConditions{Ready: new(false)},
			}),
		sliceFor("web", discoveryv1.Endpoint{Addresses: []string{"10.244.0.8"}}),
		sliceFor("no..name", discoveryv1.Endpoint{Addresses: []string{"10.244.0.8"}}),
	})
	d.Namespaces = map[string]bool{"shop": true, "empty": true, "kube-system": true}
	return d
}

func testServer(nameservers ...string) *server {
	local := []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")}
	return newServer(origin, ownAddress, local, func() []string { return nameservers })
}

func listenUDP(t *testing.T) net.PacketConn {
	t.Helper()
	conn, err := new(net.ListenConfig).ListenPacket(t.Context(), "udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

func serve(t *testing.T, handler dns.Handler) string {
	t.Helper()
	conn := listenUDP(t)
	go func() { _ = dns.ActivateAndServe(nil, conn, handler) }()
	return conn.LocalAddr().String()
}

// queryOf takes a type and a name.
func queryOf(question string) *dns.Msg {
	kind, name, _ := strings.Cut(question, " ")
	return new(dns.Msg).SetQuestion(name, dns.StringToType[kind])
}

// summary returns the reply's code and the data of its records.
func summary(reply *dns.Msg) string {
	var data []string
	for _, r := range reply.Answer {
		data = append(data, strings.TrimPrefix(r.String(), r.Header().String()))
	}
	slices.Sort(data)
	return strings.Join(append([]string{dns.RcodeToString[reply.Rcode]}, data...), " ")
}

func expectAnswers(t *testing.T, address string, wanted map[string]string) {
	t.Helper()
	for question, want := range wanted {
		reply, err := dns.Exchange(queryOf(question), address)
		if err != nil {
			t.Fatalf("%s: %v", question, err)
		}
		if got := summary(reply); got != want {
			t.Errorf("%s: got %q, want %q", question, got, want)
		}
	}
}

func TestAnswersAreTheSameFromTheAPIAndFromTheSnapshot(t *testing.T) {
	snapshot := filepath.Join(t.TempDir(), "snapshot")
	if err := exampleDirectory().save(snapshot); err != nil {
		t.Fatal(err)
	}
	for _, d := range []*directory{exampleDirectory(), loadDirectory(snapshot)} {
		s := testServer(newUpstream(t, "203.0.113.1").address)
		s.directory.Store(d)
		expectAnswers(t, serve(t, s), map[string]string{
			"A WEB.shop.svc.cluster.local.":              "NOERROR 10.96.0.7",
			"AAAA web.shop.svc.cluster.local.":           "NOERROR",
			"SRV _http._tcp.web.shop.svc.cluster.local.": "NOERROR 0 100 80 web.shop.svc.cluster.local.",
			"A 10-244-0-8.web.shop.svc.cluster.local.":   "NOERROR 10.244.0.8",
			"PTR 7.0.96.10.in-addr.arpa.":                "NOERROR web.shop.svc.cluster.local.",
			"PTR 8.0.244.10.in-addr.arpa.":               "NOERROR 10-244-0-8.web.shop.svc.cluster.local.",
			"A db.shop.svc.cluster.local.":               "NOERROR 10.244.0.2 10.244.0.3",
			"A db-0.db.shop.svc.cluster.local.":          "NOERROR 10.244.0.2",
			"AAAA fd00-1--0.db.shop.svc.cluster.local.":  "NOERROR fd00:1::",
			"A mail.shop.svc.cluster.local.":             "NOERROR 203.0.113.1 mail.example.",
			"A loop.shop.svc.cluster.local.":             "NOERROR",
			"A long.shop.svc.cluster.local.":             "NXDOMAIN",
			"A 10-244-0-9.shop.pod.cluster.local.":       "NOERROR 10.244.0.9",
			"A 10-244-0-9.absent.pod.cluster.local.":     "NXDOMAIN",
			"A empty.svc.cluster.local.":                 "NOERROR",
			"A gone.shop.svc.cluster.local.":             "NXDOMAIN",
			"TXT dns-version.cluster.local.":             "NOERROR \"1.1.0\"",
			"NS cluster.local.":                          "NOERROR kube-dns.kube-system.svc.cluster.local.",
			"A kube-dns.kube-system.svc.cluster.local.":  "NOERROR 169.254.20.10",
			"PTR 10.20.254.169.in-addr.arpa.":            "NOERROR kube-dns.kube-system.svc.cluster.local.",
			"PTR 10.0.96.10.in-addr.arpa.":               "NOERROR kube-dns.kube-system.svc.cluster.local.",
			"A outside.example.":                         "NOERROR 203.0.113.1",
		})
	}
}

func TestKubeDNSIsTheResolverUnlessAUserHasMadeTheService(t *testing.T) {
	theirs := KubeDNS()
	theirs.Labels, theirs.Spec.ClusterIPs = nil, []string{"10.96.0.53"}
	for want, services := range map[string][]*corev1.Service{"169.254.20.10": nil, "10.96.0.53": {theirs}} {
		s := testServer()
		s.directory.Store(newDirectory(ownAddress, services, nil))
		expectAnswers(t, serve(t, s), map[string]string{"A kube-dns.kube-system.svc.cluster.local.": "NOERROR " + want})
	}
}

func TestStrangersAreRefusedAndAnUnknownDirectoryDeniesNoName(t *testing.T) {
	for clients, want := range map[string]string{"10.244.0.0/16": "REFUSED", "127.0.0.0/8": "SERVFAIL"} {
		s := newServer(origin, ownAddress, []netip.Prefix{netip.MustParsePrefix(clients)}, nil)
		expectAnswers(t, serve(t, s), map[string]string{"A web.shop.svc.cluster.local.": want})
	}
}

func TestAliasesThatFanOutCostOnlySoManyQueries(t *testing.T) {
	var names []string
	for i := range 100 {
		names = append(names, fmt.Sprintf("host%d.example", i))
	}
	upstream := newUpstream(t, "203.0.113.1")
	s := testServer(upstream.address)
	s.directory.Store(newDirectory(ownAddress,
		[]*corev1.Service{serviceIn("many", corev1.ServiceSpec{ClusterIP: "None"})},
		[]*discoveryv1.EndpointSlice{sliceFor("many", discoveryv1.Endpoint{Addresses: names})}))
	reply := s.respond(queryOf("A many.shop.svc.cluster.local."), "udp")
	if asked := upstream.asked.Load(); asked != maxAliases || reply.Answer[0].Header().Rrtype != dns.TypeCNAME {
		t.Errorf("after %d queries the reply is %v", asked, reply)
	}
}

// A panic would end the process, with the kubelet and the control plane in it.
func FuzzEveryQueryGetsAReplyThatCanBeSent(f *testing.F) {
	for _, question := range []string{
		"A .", "SRV _._.db.shop.svc.cluster.local.", `NS a\.cluster.local.`, `PTR 1\.2.3.4.5.in-addr.arpa.`,
		"A mail.shop.svc.cluster.local.", `A \255.CLUSTER.local.`, "SRV fe80--1%a.shop.pod.cluster.local.",
	} {
		packed, err := queryOf(question).SetEdns0(1, true).Pack()
		if err != nil {
			f.Fatal(err)
		}
		f.Add(packed)
	}
	s := testServer()
	s.directory.Store(exampleDirectory())
	f.Fuzz(func(t *testing.T, packed []byte) {
		query := new(dns.Msg)
		if query.Unpack(packed) != nil || len(query.Question) != 1 {
			return
		}
		if _, err := query.Pack(); err != nil { // It has an option that cannot be echoed.
			return
		}
		if _, err := s.respond(query, "udp").Pack(); err != nil {
			t.Errorf("%v, in the reply to %v", err, query)
		}
	})
}
