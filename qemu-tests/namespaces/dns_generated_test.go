package namespaces

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"unicode"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const clusterZone = "cluster.local."

// A dnsWorld is what cluster DNS answers from.
type dnsWorld struct {
	namespaces []string
	services   []corev1.Service
	slices     []discoveryv1.EndpointSlice
}

// A dnsGenerator makes objects that an apiserver accepts, with Services in 10.96.0.0/16 and fd00:96::/112.
type dnsGenerator struct {
	*rand.Rand
	dnsWorld
}

func pickOne[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func generateDNSWorld(r *rand.Rand) dnsWorld {
	g := &dnsGenerator{Rand: r}
	g.namespaces = []string{"shop", "svc", "pod", "empty"}
	for i := range 48 {
		name, namespace := fmt.Sprint("s", i), pickOne(r, g.namespaces[:3]...)
		switch i % 8 {
		case 0, 1:
			g.addService(name, namespace, g.withClusterIPs(i))
		case 2, 3, 4:
			g.addService(name, namespace, corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone, Ports: g.ports(0)})
		case 5, 6:
			g.addAlias(name, namespace, g.aliasTarget())
		default: // Its slices have no Service.
		}
		for range r.IntN(4) {
			g.addSlice(name, namespace, pickOne(r, discoveryv1.AddressTypeIPv4, discoveryv1.AddressTypeIPv6), r.IntN(5))
		}
	}
	g.addOddities()
	return g.dnsWorld
}

// addOddities adds what chance would seldom make.
func (g *dnsGenerator) addOddities() {
	headless := corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone}
	for _, size := range []int{30, 120} { // for truncation
		name := fmt.Sprint("large", size)
		g.addService(name, "shop", headless)
		g.addSlice(name, "shop", discoveryv1.AddressTypeIPv4, size)
		g.addSlice(name, "shop", discoveryv1.AddressTypeIPv6, size)
	}
	inShop := func(name string) string { return name + ".shop.svc." + clusterZone }
	for _, alias := range [][2]string{
		{"self", inShop("self")}, {"ping", inShop("pong")}, {"pong", inShop("ping")},
		{"address", "198.51.100.7"}, {"far", "far.keelson.test"}, {"gone", "gone.example."},
		{"resolver", "kube-dns.kube-system.svc.cluster.local"}, {"link0", inShop("far")},
	} {
		g.addAlias(alias[0], "shop", alias[1])
	}
	for i := 1; i < 14; i++ { // longer than is followed
		g.addAlias(fmt.Sprint("link", i), "shop", inShop(fmt.Sprint("link", i-1)))
	}
	g.addService("named", "shop", headless)
	named := g.addSlice("named", "shop", discoveryv1.AddressTypeFQDN, 0)
	named.Ports = []discoveryv1.EndpointPort{{Name: new("sql"), Port: new(int32(5432))}}
	named.Endpoints = []discoveryv1.Endpoint{{Addresses: []string{"db.keelson.test", "large30.shop.svc.cluster.local"}}}
}

func (g *dnsGenerator) addService(name, namespace string, spec corev1.ServiceSpec) {
	g.services = append(g.services, corev1.Service{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Service"},
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: namespace},
		Spec:       spec,
	})
}

func (g *dnsGenerator) addAlias(name, namespace, alias string) {
	spec := corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: alias, Ports: g.ports(0)}
	g.addService(name, namespace, spec)
}

func (g *dnsGenerator) aliasTarget() string {
	other := pickOne(g.Rand, g.services...)
	inside := other.Name + "." + other.Namespace + ".svc.cluster.local"
	return pickOne(g.Rand, inside, inside, inside+".", "db-0."+inside, "10-1-2-3.shop.pod.cluster.local",
		"missing.shop.svc.cluster.local", "alias.keelson.test", "alias.example")
}

func (g *dnsGenerator) withClusterIPs(i int) corev1.ServiceSpec {
	four, six := fmt.Sprint("10.96.1.", i+1), fmt.Sprintf("fd00:96::%x", 0x100+i)
	addresses := pickOne(g.Rand, []string{four}, []string{six}, []string{four, six}, []string{six, four})
	spec := corev1.ServiceSpec{ClusterIP: addresses[0], ClusterIPs: addresses, Ports: g.ports(1)}
	if len(addresses) == 2 {
		spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyRequireDualStack)
	}
	return spec
}

func (g *dnsGenerator) ports(atLeast int) []corev1.ServicePort {
	all := []corev1.ServicePort{
		{Name: "http", Protocol: corev1.ProtocolTCP, Port: 80},
		{Name: "quic", Protocol: corev1.ProtocolUDP, Port: 80},
		{Name: "sql", Protocol: corev1.ProtocolTCP, Port: 5432},
		{Name: "signal", Protocol: corev1.ProtocolSCTP, Port: 2905},
	}
	g.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	all = all[:atLeast+g.IntN(len(all)-atLeast)]
	if len(all) == 1 && g.IntN(2) == 0 {
		all[0].Name = ""
	}
	return all
}

func (g *dnsGenerator) addSlice(
	service, namespace string, family discoveryv1.AddressType, size int,
) *discoveryv1.EndpointSlice {
	slice := discoveryv1.EndpointSlice{
		TypeMeta: metav1.TypeMeta{APIVersion: "discovery.k8s.io/v1", Kind: "EndpointSlice"},
		ObjectMeta: metav1.ObjectMeta{
			Name:      fmt.Sprint(service, "-", len(g.slices)),
			Namespace: namespace,
			Labels:    map[string]string{discoveryv1.LabelServiceName: service},
		},
		AddressType: family,
	}
	for _, p := range g.ports(0) {
		number := pickOne(g.Rand, &p.Port, &p.Port, new(p.Port+8000), nil)
		slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{Name: &p.Name, Protocol: &p.Protocol, Port: number})
	}
	for range size {
		e := discoveryv1.Endpoint{Hostname: pickOne(g.Rand, nil, nil, nil, new("db-0"), new("db-1"))}
		e.Conditions.Ready = pickOne(g.Rand, nil, new(true), new(true), new(false))
		for range pickOne(g.Rand, 1, 1, 1, 2) {
			e.Addresses = append(e.Addresses, g.endpointAddress(family))
		}
		e.Addresses = slices.Compact(e.Addresses)
		slice.Endpoints = append(slice.Endpoints, e)
	}
	g.slices = append(g.slices, slice)
	return &g.slices[len(g.slices)-1]
}

// endpointAddress picks from so few that some are in several slices, and some are also a Service's.
func (g *dnsGenerator) endpointAddress(family discoveryv1.AddressType) string {
	n := 1 + g.IntN(200)
	if family == discoveryv1.AddressTypeIPv4 {
		return fmt.Sprint(pickOne(g.Rand, "198.51.100.", "203.0.113.", "10.96.1."), n)
	}
	return fmt.Sprintf(pickOne(g.Rand, "2001:db8::%x", "2001:db8:%x::", "2001:db8:1:2:3:4:5:%x"), n)
}

// names returns those that exist, and those that nearly do.
func (w dnsWorld) names() []string {
	inZone := []string{
		"", "svc.", "pod.", "dns.", "ns.dns.", "x.ns.dns.", "apex.dns.", "dns-version.", "x.dns-version.", "other.",
		"ns.dns.cluster.local.default.svc.", "*.shop.svc.", "any.any.svc.", `a\.b.shop.svc.`,
	}
	for _, namespace := range append([]string{"absent"}, w.namespaces...) {
		inZone = append(inZone, namespace+".svc.", namespace+".pod.", namespace+".", "absent."+namespace+".svc.")
		for pod := range strings.FieldsSeq("10-1-2-3 x.10-1-2-3 _a._b.10-1-2-3 a.b.c.10-1-2-3 10-1-2 10-1-2-300 " +
			"010-1-2-3 10.1.2.3 fd00--1 fd00-1-2-- fd00-1--2 --ffff-a01-203 1-2-3-4-5-6-7-8 name") {
			inZone = append(inZone, pod+"."+namespace+".pod.")
		}
	}
	addresses := []string{"198.51.100.250", "2001:db8::ffff"}
	for _, s := range w.services {
		for prefix := range strings.SplitSeq(" _http._tcp. _http._udp. _quic._udp. _sql._tcp. _signal._sctp. "+
			"_dns._udp. _tcp. http.tcp. _._tcp. _._. db-0. absent. _sql._tcp.db-0.", " ") {
			inZone = append(inZone, prefix+s.Name+"."+s.Namespace+".svc.")
		}
		addresses = append(addresses, s.Spec.ClusterIPs...)
	}
	for _, s := range w.slices {
		service := s.Labels[discoveryv1.LabelServiceName] + "." + s.Namespace + ".svc."
		inZone = append(inZone, service)
		for _, e := range s.Endpoints[:min(len(s.Endpoints), 5)] {
			if e.Hostname != nil {
				inZone = append(inZone, *e.Hostname+"."+service)
			}
			for _, address := range e.Addresses {
				dashed := strings.NewReplacer(".", "-", ":", "-").Replace(address)
				inZone = append(inZone, dashed+"."+service, dashed+"0."+service)
			}
			addresses = append(addresses, e.Addresses...)
		}
	}
	names := strings.Fields("in-addr.arpa. ip6.arpa. 96.10.in-addr.arpa. 8.b.d.0.1.0.0.2.ip6.arpa. " +
		"x.1.96.10.in-addr.arpa. svc.in-addr.arpa. shop.svc.ip6.arpa. " +
		"local. xcluster.local. outside.keelson.test. outside.example.")
	for _, name := range inZone {
		names = append(names, name+clusterZone)
	}
	for _, address := range addresses {
		if _, err := netip.ParseAddr(address); err == nil {
			reverse, _ := dns.ReverseAddr(address)
			names = append(names, reverse)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// A dnsQuestion is a query, and the way that it is sent.
type dnsQuestion struct {
	query   *dns.Msg
	network string
}

// questions asks each name for each type once, so that no reply comes from a cache unless an alias leads there.
func (w dnsWorld) questions(r *rand.Rand) (all []dnsQuestion) {
	kinds := []uint16{
		dns.TypeA, dns.TypeAAAA, dns.TypeSRV, dns.TypePTR, dns.TypeCNAME, dns.TypeTXT,
		dns.TypeSOA, dns.TypeNS, dns.TypeMX, dns.TypeHTTPS, dns.TypeANY,
	}
	for _, name := range w.names() {
		for _, kind := range kinds {
			all = append(all, varyQuestion(r, name, kind))
		}
	}
	for range 20 { // in every case and size
		for _, kind := range kinds {
			for _, name := range []string{"", "ns.dns.", "dns-version.", "large30.shop.svc.", "large120.shop.svc."} {
				all = append(all, varyQuestion(r, name+clusterZone, kind))
			}
		}
	}
	transfer := varyQuestion(r, clusterZone, dns.TypeAXFR)
	for _, name := range []string{"version.bind.", "dns-version." + clusterZone} {
		chaos := varyQuestion(r, name, dns.TypeTXT)
		chaos.query.Question[0].Qclass = dns.ClassCHAOS
		all = append(all, chaos)
	}
	future := dnsQuestion{new(dns.Msg).SetQuestion(clusterZone, dns.TypeSOA).SetEdns0(1232, false), "udp"}
	future.query.IsEdns0().SetVersion(1)
	return append(all, transfer, future)
}

func varyQuestion(r *rand.Rand, name string, kind uint16) dnsQuestion {
	if r.IntN(5) == 0 {
		name = strings.Map(func(c rune) rune { return pickOne(r, c, unicode.ToUpper(c)) }, name)
	}
	query := new(dns.Msg).SetQuestion(name, kind)
	query.RecursionDesired, query.CheckingDisabled = r.IntN(9) > 0, r.IntN(9) == 0
	query.AuthenticatedData = r.IntN(2) == 0
	if r.IntN(2) == 0 {
		query.SetEdns0(pickOne[uint16](r, 100, 512, 1232, 4096), r.IntN(4) == 0)
		if r.IntN(4) == 0 {
			query.IsEdns0().Option = []dns.EDNS0{
				&dns.EDNS0_COOKIE{Code: dns.EDNS0COOKIE, Cookie: "0123456789abcdef"},
				&dns.EDNS0_LOCAL{Code: dns.EDNS0LOCALSTART, Data: []byte("unknown")},
			}
		}
	}
	return dnsQuestion{query, pickOne(r, "udp", "udp", "udp", "udp", "udp", "tcp")}
}

// describeReply returns all that two servers must agree on. That leaves out the order of records, which of them a
// truncated reply holds, the zone's serial, which is a time, and the TTL where a cache may have counted it down.
func describeReply(reply *dns.Msg) string {
	header := reply.MsgHdr
	header.Id = 0
	lines := []string{fmt.Sprintf("%+v %v", header, reply.Question)}
	if options := reply.IsEdns0(); options != nil {
		lines = append(lines, options.String())
	}
	if reply.Truncated {
		return strings.Join(lines, "\n")
	}
	leavesCluster := slices.ContainsFunc(reply.Answer, func(r dns.RR) bool {
		alias, ok := r.(*dns.CNAME)
		return ok && reply.Question[0].Qtype != dns.TypeCNAME && !dns.IsSubDomain(clusterZone, alias.Target)
	})
	for i, section := range [][]dns.RR{reply.Answer, reply.Ns, reply.Extra} {
		var records []string
		for _, r := range section {
			if soa, ok := r.(*dns.SOA); ok {
				soa.Serial = 0
			}
			if r.Header().Rrtype == dns.TypeOPT {
				continue
			}
			if leavesCluster {
				r.Header().Ttl = 0
			}
			records = append(records, fmt.Sprint("section ", i, ": ", r))
		}
		slices.Sort(records)
		lines = append(lines, records...)
	}
	return strings.Join(lines, "\n")
}
