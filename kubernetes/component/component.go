// Package component holds what upstream's components need in order to share a process.
package component

import (
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/util/compatibility"
	"k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/transport"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/capabilities"

	"github.com/keelson-os/keelson/base/logs"
	"github.com/keelson-os/keelson/kubernetes/direct"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// APIServer says that an apiserver is ready.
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
		return fmt.Errorf("set the feature gates: %w", err)
	}
	if err := compatibility.DefaultComponentGlobalsRegistry.Set(); err != nil {
		return fmt.Errorf("set the feature gates: %w", err)
	}
	return writeFiles(config)
}

// GoDirect writes the kubeconfigs that [Kubeconfig] names, and leads them to local. A worker has no apiserver to go direct to.
func GoDirect(config kubelink.Config, local *direct.Server) error {
	if config.ControlPlane == nil {
		return nil
	}
	errs := []error{local.Register()}
	for _, holder := range kubecerts.Clients() {
		errs = append(errs, direct.Kubeconfig(config.Credentials.Kubeconfig(holder), Kubeconfig(config, holder)))
	}
	return errors.Join(errs...)
}

// Kubeconfig returns the file that a holder in this process uses.
func Kubeconfig(config kubelink.Config, holder kubecerts.Holder) string {
	if config.ControlPlane == nil {
		return config.Credentials.Kubeconfig(holder)
	}
	return config.Credentials.Kubeconfig(holder) + ".direct"
}

// Client returns a client with the identity of one holder.
func Client(config kubelink.Config, holder kubecerts.Holder) (*kubernetes.Clientset, error) {
	settings, err := Settings(config, holder)
	if err != nil {
		return nil, err
	}
	return kubernetes.NewForConfig(settings)
}

// Settings returns those of such a client.
func Settings(config kubelink.Config, holder kubecerts.Holder) (*rest.Config, error) {
	settings, err := clientcmd.BuildConfigFromFlags("", Kubeconfig(config, holder))
	if err != nil {
		return nil, err
	}
	settings.ContentType, settings.DisableCompression = runtime.ContentTypeProtobuf, true
	settings.QPS, settings.Burst = 20, 30
	return rest.AddUserAgent(settings, string(holder)), nil
}

// DropManagedFields is an informer's transform that saves memory.
func DropManagedFields(object any) (any, error) {
	if o, ok := object.(metav1.Object); ok && o.GetManagedFields() != nil {
		o.SetManagedFields(nil)
	}
	return object, nil
}

// Informers returns a factory of informers for the objects that the selectors pick.
func Informers(client kubernetes.Interface, labels, fields string) informers.SharedInformerFactory {
	return informers.NewSharedInformerFactoryWithOptions(
		client,
		0,
		informers.WithTransform(DropManagedFields),
		informers.WithTweakListOptions(
			func(o *metav1.ListOptions) { o.LabelSelector, o.FieldSelector = labels, fields },
		),
	)
}

// Changes returns a channel that holds a token whenever an informer has seen a change.
func Changes(sources ...cache.SharedIndexInformer) (<-chan struct{}, error) {
	changed := make(chan struct{}, 1)
	note := func(any) {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
	for _, source := range sources {
		if _, err := source.AddEventHandler(
			cache.ResourceEventHandlerFuncs{AddFunc: note, DeleteFunc: note, UpdateFunc: func(_, o any) { note(o) }},
		); err != nil {
			return nil, err
		}
	}
	return changed, nil
}
