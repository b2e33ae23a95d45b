package kubelet

import (
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/kubernetes/cmd/kubelet/app/options"
	kubeletconfig "k8s.io/kubernetes/pkg/kubelet/apis/config"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/network/podnet"
	"github.com/keelson-os/keelson/network/ranges"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
	"github.com/keelson-os/keelson/services/workload/reserved"
)

// configure returns the kubelet's options: upstream's defaults, then ours, then the operator's.
func configure(node kubelink.Config, socket string) (*options.KubeletServer, error) {
	server, err := options.NewKubeletServer()
	if err != nil {
		return nil, err
	}
	machine, err := reserved.Measure()
	if err != nil {
		return nil, err
	}
	c := &server.KubeletConfiguration
	setDefaults(server, node, socket)
	c.EvictionHard = evictionLimits(machine)
	secure(c, node)
	if err := overlay(server, node); err != nil {
		return nil, reason.KubernetesSettingsInvalid.Wrap(err)
	}
	if node.InNamespaces {
		withoutCgroups(server)
	} else {
		reserve(c, machine.System(node.ControlPlane != nil))
	}
	if err := options.ValidateKubeletServer(server); err != nil {
		return nil, reason.KubernetesSettingsInvalid.Wrap(err)
	}
	return server, os.MkdirAll(c.VolumePluginDir, 0o755)
}

func setDefaults(server *options.KubeletServer, node kubelink.Config, socket string) {
	server.KubeConfig = component.Kubeconfig(node, kubecerts.Kubelet)
	server.HostnameOverride = node.NodeName
	server.NodeIP = strings.Join(ranges.Strings(addressesOf(node)), ",")
	server.RootDirectory = layout.KubeletRoot
	server.RuntimeCgroups = layout.RuntimeCgroup

	c := &server.KubeletConfiguration
	c.ContainerRuntimeEndpoint = "unix://" + socket
	c.ClusterDNS = []string{clusterDNS(node).String()}
	c.ClusterDomain = node.ClusterDomain
	if !node.Worker {
		c.RegisterWithTaints = []corev1.Taint{component.NoPodsTaint()}
	}
	c.VolumePluginDir = filepath.Join(layout.KubeletRoot, "volumeplugins")
	c.MakeIPTablesUtilChains = false
	c.SeccompDefault = true
	c.NodeLeaseDurationSeconds *= int32(node.Slowdown)
	c.NodeStatusUpdateFrequency.Duration *= time.Duration(node.Slowdown)
}

// secure closes the kubelet's API. Without a configuration file, upstream's defaults leave it open to anybody.
func secure(c *kubeletconfig.KubeletConfiguration, node kubelink.Config) {
	c.Port = layout.KubeletPort
	c.ReadOnlyPort = 0
	c.HealthzPort = 0
	c.TLSCertFile = node.Credentials.Certificate(kubecerts.KubeletServing)
	c.TLSPrivateKeyFile = c.TLSCertFile
	c.Authentication.Anonymous.Enabled = false
	c.Authentication.Webhook.Enabled = true
	c.Authentication.X509.ClientCAFile = node.Credentials.Bundle(pki.Kubernetes)
	c.Authorization.Mode = kubeletconfig.KubeletAuthorizationModeWebhook
}

// clusterDNS returns the address of our DNS server. If that is off, it returns the tenth address of the Services'
// range, which by convention is that of another cluster DNS.
func clusterDNS(node kubelink.Config) netip.Addr {
	if node.DNS {
		return podnet.DNSAddress(node.ClusterPodRanges)
	}
	return node.UsualDNSAddress()
}
