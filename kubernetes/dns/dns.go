// Package dns is cluster DNS, on a link-local address of each node. It answers as CoreDNS does with kubeadm's
// configuration, down to the oddities, since programs have come to depend on which names exist.
//
// A query goes to the static hosts, then to the cluster's [directory], then to the cache, and last to the name servers
// of a stub domain or of the node.
//
// It keeps a copy of the directory in ephemeral storage, so that after a restart of
// the process it answers at once, long before the apiserver is back.
package dns

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/miekg/dns"
	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/base/sideport"
	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/network/podnet"
	"github.com/keelson-os/keelson/network/ranges"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// probeEvery is how often it looks for loops and dead name servers, beside what queries show.
const probeEvery = time.Minute

type runner struct {
	*server
	config   kubelink.Config
	api      *graph.Value[component.APIServer]
	settings *graph.Value[nodeconfig.DNS]
	// listening has the addresses that it serves. The sockets outlive a restart of the service.
	listening map[string]bool
}

// Service returns the service "dns". It is ready once it has resolved the apiserver's Service.
func Service(
	config kubelink.Config, api *graph.Value[component.APIServer], settings *graph.Value[nodeconfig.DNS],
) graph.Service {
	own := podnet.DNSAddress(config.ClusterPodRanges)
	clients := append([]netip.Prefix{ranges.Single(config.Address), ranges.Single(own)}, config.ClusterPodRanges...)
	if !config.PodNetwork { // A CNI plugin may give pods addresses of its own choice.
		clients = ranges.Parse([]string{"0.0.0.0/0", "::/0"})
	}
	s := newServer(config.ClusterDomain+".", own, clients, nameservers)
	legacyregistry.RawMustRegister(s.metrics.registry) // for the node's own endpoint
	r := runner{server: s, config: config, api: api, settings: settings, listening: map[string]bool{}}
	return graph.Service{
		Name:    kubelink.DNS,
		Reason:  reason.ClusterDNSFailed,
		Watches: graph.Keys(api, settings),
		Run:     r.run,
	}
}

func (r runner) run(ctx context.Context) error {
	// Without the settings, names of a stub domain would go to the wrong servers.
	settings, err := r.settings.Wait(ctx)
	if err != nil {
		return err
	}
	r.configure(settings)
	if r.directory.Load() == nil {
		r.directory.Store(loadDirectory(layout.DNSSnapshot))
	}
	address := netip.AddrPortFrom(r.own, 53).String()
	if err := r.listen(ctx, address); err != nil {
		return err
	}
	if err := r.listen(ctx, fmt.Sprint(":", layout.DNSServicePort)); err != nil { // Pods do not need it.
		graph.Log(ctx).Warn("the ClusterIP of kube-dns will not answer on this node: " + err.Error())
	}
	go sideport.Serve(ctx, layout.DNSMetricsPort, sideport.Metrics(r.metrics.registry), graph.Log(ctx))
	go r.followSettings(ctx, address)
	if _, err := r.api.Wait(ctx); err != nil {
		return err
	}
	client, err := component.Client(r.config, kubecerts.DNS)
	if err != nil {
		return err
	}
	return r.followCluster(ctx, client, layout.DNSSnapshot)
}

// listen serves until the process ends, which may be seconds after its services were told to stop.
func (r runner) listen(ctx context.Context, address string) error {
	if r.listening[address] {
		return nil
	}
	udp, err := new(net.ListenConfig).ListenPacket(ctx, "udp", address)
	if err != nil {
		return err
	}
	tcp, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return errors.Join(err, udp.Close())
	}
	r.serve(udp, tcp)
	r.listening[address] = true
	return nil
}

// nameservers returns the node's own, which DHCP may change at any time.
func nameservers() (addresses []string) {
	config, err := dns.ClientConfigFromFile(layout.ResolvConf)
	if err != nil {
		return nil
	}
	for _, server := range config.Servers {
		if server != layout.DNSAddress && server != layout.DNSAddress6 {
			addresses = append(addresses, net.JoinHostPort(server, "53"))
		}
	}
	return addresses
}

// followSettings puts each change in force, and has [runner.watchUpstreams] begin again for it.
func (r runner) followSettings(ctx context.Context, address string) {
	stop := func() {}
	for settings, known := range r.settings.Watch(ctx) {
		if !known {
			continue
		}
		stop()
		r.configure(settings)
		watching, cancel := context.WithCancel(ctx)
		stop = cancel
		go r.watchUpstreams(watching, address)
	}
	stop()
}

// watchUpstreams makes the service ready once it answers, and from then on says what is wrong with the name servers.
func (r runner) watchUpstreams(ctx context.Context, address string) {
	if !r.awaitAnswer(ctx, address) {
		return
	}
	graph.Ready(ctx)
	for range retry.Poll(ctx, probeEvery) {
		looped, dead := r.forwarder.probe(r.routes())
		if ctx.Err() != nil {
			return
		}
		remark := ""
		if len(dead) > 0 {
			remark = "no answer from " + strings.Join(dead, ", ")
		}
		graph.Describe(ctx, remark)
		if len(looped) == 0 {
			graph.Ready(ctx)
			continue
		}
		text := "a forwarding loop: " + strings.Join(looped, ", ") + " sends queries back here, and is not asked"
		graph.Trouble(ctx, reason.DNSForwardingLoop.New(text))
	}
}

// awaitAnswer reports whether the server resolved the apiserver's Service before ctx ended.
func (s *server) awaitAnswer(ctx context.Context, address string) bool {
	query := new(dns.Msg).SetQuestion("kubernetes.default.svc."+s.origin, dns.TypeSRV)
	for range retry.Poll(ctx, 500*time.Millisecond) {
		reply, err := dns.ExchangeContext(ctx, query, address)
		if err == nil && len(reply.Answer) > 0 {
			return true
		}
	}
	return false
}
