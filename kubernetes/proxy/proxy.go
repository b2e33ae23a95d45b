// Package proxy programs Services into nftables, with kube-proxy's proxier.
//
// kube-proxy's own Run ignores cancellation and exits when the Node changes, so
// the proxier is driven directly. Its rules stay in the kernel when it stops.
package proxy

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/events"
	"k8s.io/kube-proxy/config/v1alpha1"
	"k8s.io/kubernetes/pkg/proxy"
	"k8s.io/kubernetes/pkg/proxy/apis"
	proxyconfig "k8s.io/kubernetes/pkg/proxy/apis/config"
	"k8s.io/kubernetes/pkg/proxy/apis/config/scheme"
	"k8s.io/kubernetes/pkg/proxy/config"
	"k8s.io/kubernetes/pkg/proxy/conntrack"
	"k8s.io/kubernetes/pkg/proxy/healthcheck"
	"k8s.io/kubernetes/pkg/proxy/metrics"
	"k8s.io/kubernetes/pkg/proxy/nftables"
	proxyutil "k8s.io/kubernetes/pkg/proxy/util"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/base/sideport"
	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/network/ranges"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// A RangeHandler is told the ranges of the ServiceCIDR objects, whenever they change.
type RangeHandler func([]netip.Prefix)

// OnServiceCIDRsChanged implements [config.ServiceCIDRHandler].
func (h RangeHandler) OnServiceCIDRsChanged(all []string) { h(ranges.Parse(all)) }

// Service returns the service "proxy".
func Service(node kubelink.Config, api *graph.Value[component.APIServer], report RangeHandler) graph.Service {
	return graph.Service{
		Name:    kubelink.Proxy,
		Reason:  reason.ServiceProxyFailed,
		Watches: graph.Keys(api),
		Run: func(ctx context.Context) error {
			go sideport.Serve(ctx, layout.ProxyMetricsPort, metricsHandler(), graph.Log(ctx))
			if _, err := api.Wait(ctx); err != nil {
				return err
			}
			health, err := start(ctx, node, report)
			if err != nil {
				return err
			}
			go serveHealth(ctx, health) // Not before now, because it calls a proxier with no rules healthy.
			reportHealth(ctx, health)
			return nil
		},
	}
}

func reportHealth(ctx context.Context, health *healthcheck.ProxyHealthServer) {
	if ctx.Err() != nil {
		return // The start was cut short, so no rules may have been written.
	}
	for range retry.Poll(ctx, 30*time.Second) {
		if health.Health().Healthy {
			graph.Ready(ctx)
		} else {
			graph.Trouble(ctx, reason.ServiceRulesStale.New("changes to Services are not reaching nftables"))
		}
	}
}

func settings(node kubelink.Config) (*proxyconfig.KubeProxyConfiguration, error) {
	// The node's own IPv6 address need not be on the LAN, so in that family NodePorts are open on all addresses.
	external := &v1alpha1.KubeProxyConfiguration{
		Mode:              v1alpha1.ProxyMode(proxyconfig.ProxyModeNFTables),
		NodePortAddresses: []string{node.Address.String() + "/32", "::/0"},
	}
	scheme.Scheme.Default(external)
	internal := &proxyconfig.KubeProxyConfiguration{}
	return internal, scheme.Scheme.Convert(external, internal, nil)
}

func newProxier(
	ctx context.Context,
	node kubelink.Config,
	c *proxyconfig.KubeProxyConfiguration,
	recorder events.EventRecorder,
	health *healthcheck.ProxyHealthServer,
) (proxy.Provider, error) {
	detectors := map[corev1.IPFamily]proxyutil.LocalTrafficDetector{}
	addresses := map[corev1.IPFamily]net.IP{}
	var family corev1.IPFamily
	for i, address := range node.NodeAddresses {
		family = component.Family(address)
		detectors[family] = proxyutil.NewDetectLocalByCIDR(node.ClusterPodRanges[i].String())
		addresses[family] = address.AsSlice()
	}
	if len(addresses) == 2 {
		return nftables.NewDualStackProxier(ctx, c, detectors, node.NodeName, addresses, recorder, health, false)
	}
	detector, address := detectors[family], addresses[family]
	return nftables.NewProxier(ctx, c, family, detector, node.NodeName, address, recorder, health, false)
}

// ownNode tells the health server about the Node.
type ownNode func() *corev1.Node

func (f ownNode) Node() *corev1.Node { return f() }

// start returns once the first rules have been written. The proxier then runs until the process ends.
func start(ctx context.Context, node kubelink.Config, report RangeHandler) (*healthcheck.ProxyHealthServer, error) {
	client, err := component.Client(node, kubecerts.Proxy)
	if err != nil {
		return nil, err
	}
	c, err := settings(node)
	if err != nil {
		return nil, err
	}
	if node.InNamespaces { // the size of the table is the host's to set
		c.Linux.Conntrack.MaxPerCore = nil
	}
	if err := conntrack.SetSysctls(ctx, &c.Linux.Conntrack); err != nil {
		return nil, err
	}
	metrics.RegisterMetrics(c.Mode)
	watched := newSources(client, node.NodeName)

	// The health server also answers for Services' health-check ports.
	address := fmt.Sprintf(":%d", layout.ProxyHealthPort)
	health := healthcheck.NewProxyHealthServer(address, 2*c.SyncPeriod.Duration, ownNode(func() *corev1.Node {
		own, _ := watched.nodes.Core().V1().Nodes().Lister().Get(node.NodeName) // nil until it is registered
		return own
	}))
	broadcaster := events.NewEventBroadcasterAdapterWithContext(ctx, client)
	broadcaster.StartRecordingToSink(ctx.Done())
	proxier, err := newProxier(ctx, node, c, broadcaster.NewRecorder("kube-proxy"), health)
	if err != nil {
		return nil, err
	}
	watched.feed(ctx, proxier, report, c.ConfigSyncPeriod.Duration)
	go proxier.SyncLoop()
	return health, nil
}

// sources are the informers of the objects that the rules depend on.
type sources struct {
	services, slices, cidrs, nodes informers.SharedInformerFactory
}

func newSources(client kubernetes.Interface, node string) sources {
	return sources{
		services: component.Informers(client, "!"+apis.LabelServiceProxyName, "spec.clusterIP!=None"),
		slices:   component.Informers(client, "!"+corev1.IsHeadlessService, ""),
		cidrs:    component.Informers(client, "", ""),
		nodes:    component.Informers(client, "", "metadata.name="+node),
	}
}

// feed passes every change to the proxier. It returns once the first lists have been delivered.
func (s sources) feed(ctx context.Context, proxier proxy.Provider, report RangeHandler, resync time.Duration) {
	serviceEvents := config.NewServiceConfig(ctx, s.services.Core().V1().Services(), resync)
	serviceEvents.RegisterEventHandler(proxier)
	sliceEvents := config.NewEndpointSliceConfig(ctx, s.slices.Discovery().V1().EndpointSlices(), resync)
	sliceEvents.RegisterEventHandler(proxier)
	rangeEvents := config.NewServiceCIDRConfig(ctx, s.cidrs.Networking().V1().ServiceCIDRs(), resync)
	rangeEvents.RegisterEventHandler(report)
	rangeEvents.RegisterEventHandler(proxier)
	config.NewNodeTopologyConfig(ctx, s.nodes.Core().V1().Nodes(), resync).RegisterEventHandler(proxier)
	for _, factory := range []informers.SharedInformerFactory{s.services, s.slices, s.cidrs, s.nodes} {
		factory.Start(ctx.Done())
	}
	// Each returns once its first list is delivered, and the last writes the rules.
	rangeEvents.Run(ctx.Done())
	serviceEvents.Run(ctx.Done())
	sliceEvents.Run(ctx.Done())
}
