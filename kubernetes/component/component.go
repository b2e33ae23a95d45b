// Package component holds what upstream's components need in order to share one process: the settings that are global
// to it, each component's client, and the routing of their logs.
package component

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/util/compatibility"
	"k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/transport"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/capabilities"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/logs"
	"github.com/keelson-os/keelson/kubernetes/direct"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// APIServer is the graph value which says that an apiserver is ready.
type APIServer struct{}

// SetUpProcess sets what upstream keeps once per process. Call it first.
func SetUpProcess(config kubelink.Config, out *logs.Writer) error {
	klog.SetSlogLogger(sortedByCaller(out))
	rest.SetDefaultWarningHandler(rest.NoWarnings{})
	// A certificate may last only ten minutes.
	transport.CertCallbackRefreshDuration = time.Minute
	// The first caller wins. CSI drivers and CNIs need privileged containers.
	capabilities.Initialize(capabilities.Capabilities{AllowPrivileged: true})
	feature.DefaultMutableFeatureGate.AddMetrics()
	if err := feature.DefaultMutableFeatureGate.SetFromMap(config.FeatureGates); err != nil {
		return reason.KubernetesSettingsInvalid.Wrap(fmt.Errorf("set the feature gates: %w", err))
	}
	if err := compatibility.DefaultComponentGlobalsRegistry.Set(); err != nil {
		return reason.KubernetesSettingsInvalid.Wrap(fmt.Errorf("set the feature gates: %w", err))
	}
	return writeFiles(config)
}

// GoDirect writes the kubeconfigs that [Kubeconfig] names, whose clients reach the apiserver through local. It does
// nothing on a worker, which has no apiserver in its process.
func GoDirect(config kubelink.Config, local *direct.Server) error {
	if config.ControlPlane == nil {
		return nil
	}
	if err := local.Register(); err != nil {
		return err
	}
	for _, holder := range kubecerts.Clients() {
		if err := direct.Kubeconfig(config.Credentials.Kubeconfig(holder), Kubeconfig(config, holder)); err != nil {
			return err
		}
	}
	return nil
}

// Kubeconfig returns the path of the kubeconfig that a component of this process uses.
func Kubeconfig(config kubelink.Config, holder kubecerts.Component) string {
	if config.ControlPlane == nil {
		return config.Credentials.Kubeconfig(holder)
	}
	return config.Credentials.Kubeconfig(holder) + ".direct"
}

// Client returns a client with the identity of one component.
func Client(config kubelink.Config, holder kubecerts.Component) (*kubernetes.Clientset, error) {
	settings, err := Settings(config, holder)
	if err != nil {
		return nil, err
	}
	return kubernetes.NewForConfig(settings)
}

// Settings returns the settings from which [Client] makes a client.
func Settings(config kubelink.Config, holder kubecerts.Component) (*rest.Config, error) {
	settings, err := clientcmd.BuildConfigFromFlags("", Kubeconfig(config, holder))
	if err != nil {
		return nil, err
	}
	settings.ContentType = runtime.ContentTypeProtobuf
	settings.DisableCompression = true
	settings.QPS, settings.Burst = 20, 30
	return rest.AddUserAgent(settings, string(holder)), nil
}
