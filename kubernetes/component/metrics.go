package component

import (
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// Metrics returns the process's metrics without those that belong to services other than the named one. Otherwise
// Prometheus would store each series once for every component, and a query that names no job would count it as often.
func Metrics(service string) prometheus.Gatherer {
	return prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) {
		families, err := legacyregistry.DefaultGatherer.Gather()
		return slices.DeleteFunc(families, func(family *dto.MetricFamily) bool {
			owner := metricOwner(family.GetName())
			return owner != "" && owner != service
		}), err
	})
}

// metricOwner returns the service that a metric belongs to, or "" if several feed it, as with those of the Go runtime
// and of API clients. A metric that is new upstream is thus served too often rather than not at all.
func metricOwner(name string) string {
	first, _, _ := strings.Cut(name, "_")
	switch first {
	case "apiserver", "apiextensions", "aggregator", "etcd", "authenticated", "authentication", "authorization",
		"serviceaccount", "watch", "field", "grpc":
		return kubelink.APIServer
	case "scheduler":
		return kubelink.Scheduler
	case "kubelet", "prober", "plugin", "reconstruct", "force", "dra":
		return kubelink.Kubelet
	case "kubeproxy":
		return kubelink.Proxy
	case "coredns":
		return kubelink.DNS
	}
	has := func(parts ...string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(name, part) })
	}
	switch {
	case has("kube_apiserver_", "pod_security_", "node_authorizer_"):
		return kubelink.APIServer
	case has("volume_manager_"):
		return kubelink.Kubelet
	// All components have queues, but only the controller-manager's dashboard shows them.
	case has("_controller", "_collector_", "_publisher_", "workqueue_", "retroactive_storageclass_"):
		return kubelink.ControllerManager
	}
	return ""
}
