package dns

import (
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const origin = "cluster.local."

func exampleZone() zone {
	service := func(name string, spec corev1.ServiceSpec) *corev1.Service {
		return &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: "shop"}, Spec: spec}
	}
	return buildZone(origin, []*corev1.Service{
		service(
			"web",
			corev1.ServiceSpec{
				ClusterIPs: []string{"10.96.0.7"},
				Ports:      []corev1.ServicePort{{Name: "http", Protocol: "TCP", Port: 80}},
			},
		),
		service("db", corev1.ServiceSpec{ClusterIP: "None"}),
		service("mail", corev1.ServiceSpec{Type: "ExternalName", ExternalName: "mail.example"}),
		service("loop", corev1.ServiceSpec{Type: "ExternalName", ExternalName: "loop.shop.svc.cluster.local"}),
	}, []*discoveryv1.EndpointSlice{{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Labels: map[string]string{discoveryv1.LabelServiceName: "db"}},
		Endpoints: []discoveryv1.Endpoint{
			{Addresses: []string{"10.244.0.2"}, Hostname: new("db-0")}, {Addresses: []string{"10.244.0.3"}},
			{Addresses: []string{"10.244.0.4"}, Conditions: discoveryv1.EndpointConditions{Ready: new(false)}},
		},
	}})
}

func serve(t *testing.T, handler dns.Handler) string {
	t.Helper()
	conn, err := new(net.ListenConfig).ListenPacket(t.Context(), "udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	go func() { _ = dns.ActivateAndServe(nil, conn, handler) }()
	return conn.LocalAddr().String()
}

// ask returns the reply's code and the data of its records.
func ask(t *testing.T, address, question string) string {
	t.Helper()
	kind, name, _ := strings.Cut(question, " ")
	reply, err := dns.Exchange(new(dns.Msg).SetQuestion(name, dns.StringToType[kind]), address)
	if err != nil {
		t.Fatal(err)
	}
	var data []string
	for _, r := range reply.Answer {
		data = append(data, strings.TrimPrefix(r.String(), r.Header().String()))
	}
	slices.Sort(data)
	return strings.Join(append([]string{dns.RcodeToString[reply.Rcode]}, slices.Compact(data)...), " ")
}

func TestAnswersAreTheSameFromTheAPIAndFromTheSnapshot(t *testing.T) {
	upstream := serve(t, dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		reply := new(dns.Msg).SetReply(query)
		reply.Answer = []dns.RR{addressRecord(query.Question[0].Name, netip.MustParseAddr("203.0.113.1"))}
		_ = w.WriteMsg(reply)
	}))
	restored, err := parseZone(origin, exampleZone().text())
	if err != nil {
		t.Fatal(err)
	}
	for _, z := range []zone{exampleZone(), restored} {
		s := &server{
			origin:    origin,
			clients:   []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")},
			upstreams: func() []string { return []string{upstream} },
		}
		s.zone.Store(&z)
		address := serve(t, s)
		for question, want := range map[string]string{
			"A WEB.shop.svc.cluster.local.":              "NOERROR 10.96.0.7",
			"AAAA web.shop.svc.cluster.local.":           "NOERROR",
			"SRV _http._tcp.web.shop.svc.cluster.local.": "NOERROR 0 100 80 web.shop.svc.cluster.local.",
			"PTR 7.0.96.10.in-addr.arpa.":                "NOERROR web.shop.svc.cluster.local.",
			"A db.shop.svc.cluster.local.":               "NOERROR 10.244.0.2 10.244.0.3",
			"A db-0.db.shop.svc.cluster.local.":          "NOERROR 10.244.0.2",
			"A mail.shop.svc.cluster.local.":             "NOERROR 203.0.113.1 mail.example.",
			"A loop.shop.svc.cluster.local.":             "NOERROR loop.shop.svc.cluster.local.",
			"A 10-244-0-9.shop.pod.cluster.local.":       "NOERROR 10.244.0.9",
			"A shop.svc.cluster.local.":                  "NOERROR",
			"A gone.shop.svc.cluster.local.":             "NXDOMAIN",
			"A outside.example.":                         "NOERROR 203.0.113.1",
		} {
			if got := ask(t, address, question); got != want {
				t.Errorf("%s: got %q, want %q", question, got, want)
			}
		}
	}
}

func TestStrangersAreRefusedAndAnUnknownZoneDeniesNoName(t *testing.T) {
	for clients, want := range map[string]string{"10.244.0.0/16": "REFUSED", "127.0.0.0/8": "SERVFAIL"} {
		s := &server{origin: origin, clients: []netip.Prefix{netip.MustParsePrefix(clients)}}
		if got := ask(t, serve(t, s), "A web.shop.svc.cluster.local."); got != want {
			t.Errorf("for the clients %s: got %s, want %s", clients, got, want)
		}
	}
}

func TestAnUpstreamThatForwardsBackIsFoundAndLeftOut(t *testing.T) {
	local := []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")}
	var upstreams atomic.Pointer[[]string]
	s := &server{origin: origin, clients: local, upstreams: func() []string { return *upstreams.Load() }}
	address := serve(t, s)
	honest := &server{origin: origin, clients: local, upstreams: func() []string { return nil }}
	honest.zone.Store(
		&zone{"outside.example.": {addressRecord("outside.example.", netip.MustParseAddr("203.0.113.1"))}},
	)
	backHere := func() []string { return []string{address} }
	looping := serve(t, &server{origin: origin, clients: local, upstreams: backHere})
	upstreams.Store(&[]string{looping, serve(t, honest)})
	if got := s.findLoops(); !slices.Equal(got, []string{looping}) {
		t.Fatalf("the loops are %v, and should be %s", got, looping)
	}
	if got := ask(t, address, "A outside.example."); got != "NOERROR 203.0.113.1" {
		t.Errorf("got %s", got)
	}
}
