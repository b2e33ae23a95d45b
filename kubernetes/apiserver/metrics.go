package apiserver

import (
	"context"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/server"
	aggregator "k8s.io/kube-aggregator/pkg/apiserver"
	"k8s.io/kubernetes/cmd/kube-apiserver/app"
	kubeletclient "k8s.io/kubernetes/pkg/kubelet/client"

	"github.com/keelson-os/keelson/kubernetes/resourcemetrics"
)

// addResourceMetrics puts the resource metrics API at the inner end of the aggregator's filters. It reads Nodes and
// Pods from the informers that the apiserver has anyway. Call it before the configuration is completed.
func addResourceMetrics(config *app.Config, slowdown int) (*resourcemetrics.API, error) {
	core := config.KubeAPIs.ControlPlane.VersionedInformers.Core().V1()
	nodes := core.Nodes().Lister()
	getNode := func(_ context.Context, name string, _ metav1.GetOptions) (*corev1.Node, error) {
		return nodes.Get(name)
	}
	connections, err := kubeletclient.NewNodeConnectionInfoGetter(
		kubeletclient.NodeGetterFunc(getNode), config.KubeAPIs.KubeletClientConfig)
	if err != nil {
		return nil, err
	}
	api, err := resourcemetrics.New(nodes, core.Pods().Lister(), resourcemetrics.NewKubelets(connections, slowdown))
	if err != nil {
		return nil, err
	}
	generic := config.Aggregator.GenericConfig
	addFilters := generic.BuildHandlerChainFunc
	generic.BuildHandlerChainFunc = func(routes http.Handler, c *server.Config) http.Handler {
		return addFilters(api.Wrap(routes), c)
	}
	return api, nil
}

// startResourceMetrics has the apiserver decide whether to serve the API before it is ready.
func startResourceMetrics(api *resourcemetrics.API, chain *aggregator.APIAggregator) error {
	generic, services := chain.GenericAPIServer, chain.APIRegistrationInformers.Apiregistration().V1().APIServices()
	return generic.AddPostStartHook("keelson/resource-metrics", func(hook server.PostStartHookContext) error {
		return api.Follow(hook, services, generic.AggregatedDiscoveryGroupManager)
	})
}
