// Package kubelet runs upstream's kubelet, and follows its Node.
package kubelet

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/util/feature"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/cmd/kubelet/app"
	"k8s.io/kubernetes/cmd/kubelet/app/options"
	"k8s.io/kubernetes/pkg/kubelet"
	kubeletconfig "k8s.io/kubernetes/pkg/kubelet/apis/config"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/kubernetes/certcheck"
	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/kubernetes/kubelet/gate"
	"github.com/keelson-os/keelson/network/podnet"
	"github.com/keelson-os/keelson/network/ranges"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
	"github.com/keelson-os/keelson/services/workload/reserved"
)

// Service is the service "kubelet". Once started, it rides out the loss of
// the apiserver or of containerd. It calls containerd through the gate, and
// reports the order in which its pods are to stop whenever that changes.
func Service(
	node kubelink.Config, api *graph.Value[component.APIServer], containerd *graph.Value[string],
	cluster *graph.Value[kubelink.Cluster], toRuntime *gate.Gate, report func(kubelink.StopOrder),
) graph.Service {
	return graph.Service{
		Name:    kubelink.Kubelet,
		Watches: graph.Keys(api, containerd, cluster),
		Run: func(ctx context.Context) error {
			if _, err := api.Wait(ctx); err != nil {
				return err
			}
			socket, err := containerd.Wait(ctx)
			if err != nil {
				return err
			}
			server, err := configure(node, socket)
			if err != nil {
				return err
			}
			if err := discardCheckpoints(
				klog.FromContext(ctx),
				server.RootDirectory,
				&server.KubeletConfiguration,
			); err != nil {
				return err
			}
			dependencies, err := app.UnsecuredDependencies(ctx, server, feature.DefaultFeatureGate)
			if err != nil {
				return err
			}
			client, err := component.Client(node, kubecerts.Kubelet)
			if err != nil {
				return err
			}
			if err := gate.FollowStopOrder(ctx, client, node.NodeName, report); err != nil {
				return err
			}
			checker := &certcheck.Checker{}
			go checker.Follow(ctx, cluster)
			interpose(toRuntime, checker, dependencies)
			go awaitListener(ctx)
			return app.Run(ctx, server, dependencies, feature.DefaultFeatureGate)
		},
	}
}

// interpose puts the gate before the kubelet's CRI client, and the checker before its authenticator. app.Run makes
// both itself. Its last step before it builds the kubelet around them is to call the OOM adjuster.
func interpose(toRuntime *gate.Gate, checker *certcheck.Checker, dependencies *kubelet.Dependencies) {
	adjust := dependencies.OOMAdjuster.ApplyOOMScoreAdj
	dependencies.OOMAdjuster.ApplyOOMScoreAdj = func(pid, score int) error {
		dependencies.RemoteRuntimeService = toRuntime.Around(dependencies.RemoteRuntimeService)
		dependencies.Auth = checkedAuth{dependencies.Auth, checker}
		return adjust(pid, score)
	}
}

func awaitListener(ctx context.Context) {
	for graph.Sleep(ctx, 250*time.Millisecond) {
		if conn, err := new(
			net.Dialer,
		).DialContext(ctx, "tcp", fmt.Sprintf("127.0.0.1:%d", layout.KubeletPort)); err == nil {
			conn.Close()
			graph.Ready(ctx)
			return
		}
	}
}

// clusterDNS is ours, or else where by custom another's Service is: the tenth address of the range.
func clusterDNS(node kubelink.Config) netip.Addr {
	if node.DNS {
		return podnet.DNSAddress(node.ClusterPodRanges)
	}
	address := node.ServiceRanges[0].Addr()
	for range 10 {
		address = address.Next()
	}
	return address
}

func configure(node kubelink.Config, socket string) (*options.KubeletServer, error) {
	server, err := options.NewKubeletServer()
	if err != nil {
		return nil, err
	}
	machine, err := reserved.Measure()
	if err != nil {
		return nil, err
	}
	server.KubeConfig = component.Kubeconfig(node, kubecerts.Kubelet)
	server.HostnameOverride, server.NodeIP = node.NodeName, strings.Join(ranges.Strings(node.NodeAddresses), ",")
	server.RootDirectory = layout.KubeletRoot
	server.RuntimeCgroups = layout.RuntimeCgroup

	c := &server.KubeletConfiguration
	c.ContainerRuntimeEndpoint = "unix://" + socket
	c.ClusterDNS, c.ClusterDomain = []string{clusterDNS(node).String()}, node.ClusterDomain
	if !node.Worker {
		c.RegisterWithTaints = []corev1.Taint{component.NoPodsTaint()}
	}
	c.VolumePluginDir = filepath.Join(layout.KubeletRoot, "volumeplugins")
	c.EvictionHard = evictionLimits(machine)
	c.MakeIPTablesUtilChains = false
	c.SeccompDefault = true
	c.NodeLeaseDurationSeconds *= int32(node.Slowdown)
	c.NodeStatusUpdateFrequency.Duration *= time.Duration(node.Slowdown)

	// The defaults without a configuration file are the open ones of old.
	c.Port, c.ReadOnlyPort, c.HealthzPort = layout.KubeletPort, 0, 0
	c.TLSCertFile, c.TLSPrivateKeyFile = node.Credentials.Certificate(
		kubecerts.KubeletServing,
	), node.Credentials.Certificate(
		kubecerts.KubeletServing,
	)
	c.Authentication.Anonymous.Enabled, c.Authentication.Webhook.Enabled = false, true
	c.Authentication.X509.ClientCAFile = node.Credentials.Bundle(pki.Kubernetes)
	c.Authorization.Mode = kubeletconfig.KubeletAuthorizationModeWebhook
	if err := overlay(server, node); err != nil {
		return nil, err
	}
	if node.InNamespaces {
		withoutCgroups(server)
	} else {
		keepBack(c, machine.System(node.ControlPlane != nil))
	}
	if err := options.ValidateKubeletServer(server); err != nil {
		return nil, err
	}
	return server, os.MkdirAll(c.VolumePluginDir, 0o755)
}
