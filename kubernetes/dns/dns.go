// Package dns is cluster DNS, on a link-local address of each node.
//
// It keeps a copy of its zone in ephemeral storage, so that after a restart of
// the process it answers at once, long before the apiserver is back.
package dns

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/network/podnet"
	"github.com/keelson-os/keelson/network/ranges"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// Service is the service "dns". It is ready once it has resolved the apiserver's Service.
func Service(config kubelink.Config, api *graph.Value[component.APIServer]) graph.Service {
	own := podnet.DNSAddress(config.ClusterPodRanges)
	address := netip.AddrPortFrom(own, 53).String()
	s := &server{
		origin:    config.ClusterDomain + ".",
		upstreams: upstreams,
		clients: append(
			[]netip.Prefix{ranges.Single(config.Address), ranges.Single(own)},
			config.ClusterPodRanges...),
	}
	if !config.PodNetwork { // a CNI plugin may give pods addresses of its own choice
		s.clients = ranges.Parse([]string{"0.0.0.0/0", "::/0"})
	}
	listens := false
	return graph.Service{Name: kubelink.DNS, Watches: graph.Keys(api), Run: func(ctx context.Context) error {
		if !listens {
			s.recall()
			if err := s.listen(ctx, address); err != nil {
				return err
			}
			listens = true
		}
		go s.check(ctx, address)
		if _, err := api.Wait(ctx); err != nil {
			return err
		}
		return s.follow(ctx, config)
	}}
}

// recall takes up the zone that the last process left, if there is one.
func (s *server) recall() {
	if text, err := os.ReadFile(layout.DNSSnapshot); err == nil {
		if z, err := parseZone(s.origin, text); err == nil {
			s.zone.Store(&z)
		}
	}
}

// listen serves until the process ends, which may be seconds after its services were told to stop.
func (s *server) listen(ctx context.Context, address string) error {
	udp, err := new(net.ListenConfig).ListenPacket(ctx, "udp", address)
	if err != nil {
		return err
	}
	tcp, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return errors.Join(err, udp.Close())
	}
	for _, listener := range []*dns.Server{{PacketConn: udp, Handler: s}, {Listener: tcp, Handler: s}} {
		go func() { _ = listener.ActivateAndServe() }() // nothing closes its socket
	}
	return nil
}

// upstreams returns the node's own name servers, which DHCP may change at any time.
func upstreams() (addresses []string) {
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

// check makes the service ready once it answers, and from then on says whether there is a loop.
func (s *server) check(ctx context.Context, address string) {
	query := new(dns.Msg).SetQuestion("kubernetes.default.svc."+s.origin, dns.TypeSRV)
	for {
		if reply, err := dns.ExchangeContext(ctx, query, address); err == nil && len(reply.Answer) > 0 {
			break
		}
		if !graph.Sleep(ctx, 500*time.Millisecond) {
			return
		}
	}
	graph.Ready(ctx)
	for more := true; more; more = graph.Sleep(ctx, loopCheckEvery) {
		if looped := s.findLoops(); len(looped) > 0 {
			graph.Trouble(
				ctx,
				errors.New(
					"a forwarding loop: "+strings.Join(looped, ", ")+" sends queries back here, and is not asked",
				),
			)
		} else {
			graph.Ready(ctx)
		}
	}
}

func (s *server) follow(ctx context.Context, config kubelink.Config) error {
	client, err := component.Client(config, kubecerts.DNS)
	if err != nil {
		return err
	}
	all, headless := component.Informers(client, "", ""), component.Informers(client, corev1.IsHeadlessService, "")
	services, endpoints := all.Core().V1().Services(), headless.Discovery().V1().EndpointSlices()
	changed, err := component.Changes(services.Informer(), endpoints.Informer())
	if err != nil {
		return err
	}
	if !component.Sync(ctx, all, headless) {
		return nil
	}
	for ctx.Err() == nil {
		began := time.Now()
		serviceList, err1 := services.Lister().List(labels.Everything())
		endpointList, err2 := endpoints.Lister().List(labels.Everything())
		if err := errors.Join(err1, err2); err != nil {
			return fmt.Errorf("list Services: %w", err)
		}
		z := buildZone(s.origin, serviceList, endpointList)
		s.zone.Store(&z)
		if err := atomicfile.WriteFile(layout.DNSSnapshot, z.text(), 0o644); err != nil {
			graph.Log(ctx).Warn(err.Error())
		}
		// However large the zone, rebuilding it takes at most a fifth of a core.
		graph.Sleep(ctx, 4*time.Since(began))
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return nil
}
