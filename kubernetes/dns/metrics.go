package dns

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/miekg/dns"
	"github.com/prometheus/client_golang/prometheus"
)

// metrics have CoreDNS's names and labels, so that its dashboards and alerts work.
type metrics struct {
	registry *prometheus.Registry

	requests, responses *prometheus.CounterVec
	duration            prometheus.Histogram

	cacheRequests, cacheMisses prometheus.Counter
	cacheHits                  *prometheus.CounterVec
	cacheEntries               prometheus.Gauge

	forwards     *prometheus.HistogramVec
	failedChecks *prometheus.CounterVec
	rejected     prometheus.Counter
}

func newMetrics() metrics {
	const listener = "dns://:53"
	m := metrics{registry: prometheus.NewRegistry()}
	ofServer := prometheus.Labels{"server": listener, "zone": "."}
	ofCache := prometheus.Labels{"server": listener, "zones": "."}
	ofProxy := prometheus.Labels{"proxy_name": "forward"}
	counter := func(name, help string, fixed prometheus.Labels, labels ...string) *prometheus.CounterVec {
		c := prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help, ConstLabels: fixed}, labels)
		m.registry.MustRegister(c)
		return c
	}
	seconds := func(name, help string, fixed prometheus.Labels) prometheus.HistogramOpts {
		buckets := prometheus.ExponentialBuckets(0.00025, 2, 16)
		return prometheus.HistogramOpts{Name: name, Help: help, ConstLabels: fixed, Buckets: buckets}
	}
	m.requests = counter("coredns_dns_requests_total", "Queries.", ofServer, "proto", "family", "type")
	m.responses = counter("coredns_dns_responses_total", "Replies.", ofServer, "rcode")
	m.duration = prometheus.NewHistogram(
		seconds("coredns_dns_request_duration_seconds", "How long queries took.", ofServer))

	m.cacheRequests = counter("coredns_cache_requests_total", "Looks into the cache.", ofCache).WithLabelValues()
	m.cacheMisses = counter("coredns_cache_misses_total", "Replies not in the cache.", ofCache).WithLabelValues()
	m.cacheHits = counter("coredns_cache_hits_total", "Replies from the cache.", ofCache, "type")
	m.cacheEntries = prometheus.NewGauge(
		prometheus.GaugeOpts{Name: "coredns_cache_entries", Help: "Replies in the cache.", ConstLabels: ofCache})

	m.forwards = prometheus.NewHistogramVec(
		seconds("coredns_proxy_request_duration_seconds", "How long name servers took.", ofProxy),
		[]string{"to", "rcode"})
	m.failedChecks = counter("coredns_proxy_healthcheck_failures_total", "Checks with no reply.", ofProxy, "to")
	m.rejected = counter("coredns_forward_max_concurrent_rejects_total", "Queries over the limit.", nil).
		WithLabelValues()
	m.registry.MustRegister(m.duration, m.cacheEntries, m.forwards)
	return m
}

func (m metrics) count(reply *dns.Msg, network string, client netip.Addr, took time.Duration) {
	family := "2"
	if client.Is4() {
		family = "1"
	}
	// Pods choose the type, so only a few have series of their own.
	common := []uint16{
		dns.TypeA, dns.TypeAAAA, dns.TypeCNAME, dns.TypeHTTPS, dns.TypeMX,
		dns.TypeNS, dns.TypePTR, dns.TypeSOA, dns.TypeSRV, dns.TypeTXT,
	}
	kind := "other"
	if asked := reply.Question[0].Qtype; slices.Contains(common, asked) {
		kind = dns.TypeToString[asked]
	}
	m.requests.WithLabelValues(network, family, kind).Inc()
	m.responses.WithLabelValues(codeOf(reply)).Inc()
	m.duration.Observe(took.Seconds())
}

func (m metrics) countHit(reply *dns.Msg) {
	kind := "denial"
	if len(reply.Answer) > 0 {
		kind = "success"
	}
	m.cacheHits.WithLabelValues(kind).Inc()
}

func (m metrics) countForward(server string, reply *dns.Msg, took time.Duration) {
	m.forwards.WithLabelValues(server, codeOf(reply)).Observe(took.Seconds())
}

func codeOf(reply *dns.Msg) string { return cmp.Or(dns.RcodeToString[reply.Rcode], "other") }
