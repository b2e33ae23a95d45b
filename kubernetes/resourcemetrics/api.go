// Package resourcemetrics serves the resource metrics API, metrics.k8s.io, which "kubectl top" and
// HorizontalPodAutoscalers read.
//
// Each apiserver answers by itself, behind its own authentication and authorisation, and asks the kubelets only when it
// is asked. There is no APIService for it. So it cannot be unavailable while its apiserver works, it leaves nothing in
// etcd, and whoever installs another metrics server finds the name free. It steps aside while the group has any
// APIService.
package resourcemetrics

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/emicklei/go-restful/v3"
	discoveryv2 "k8s.io/api/apidiscovery/v2"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apiserver/pkg/endpoints"
	"k8s.io/apiserver/pkg/endpoints/discovery"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/server"
	listers "k8s.io/client-go/listers/core/v1"
	"k8s.io/metrics/pkg/apis/metrics"
	"k8s.io/metrics/pkg/apis/metrics/install"
)

// Group is the name of the API.
const Group = metrics.GroupName

const groupPath = "/apis/" + Group

// API is the resource metrics API of one apiserver.
type API struct {
	scheme   *runtime.Scheme
	codecs   serializer.CodecFactory
	handler  *server.APIServerHandler
	group    metav1.APIGroup
	versions []discoveryv2.APIVersionDiscovery
	serving  atomic.Bool
}

// New returns the API for the objects in the listers. It serves nothing until [API.Follow] has been called.
func New(nodes listers.NodeLister, pods listers.PodLister, kubelets *Kubelets) (*API, error) {
	scheme := runtime.NewScheme()
	install.Install(scheme)
	metav1.AddToGroupVersion(scheme, metav1.Unversioned)
	a := &API{scheme: scheme, codecs: serializer.NewCodecFactory(scheme), group: metav1.APIGroup{Name: Group}}
	a.handler = server.NewAPIServerHandler(Group, a.codecs, func(h http.Handler) http.Handler { return h }, nil)
	storage := map[string]rest.Storage{
		"nodes": nodeStorage{nodes: nodes, kubelets: kubelets},
		"pods":  podStorage{nodes: nodes, pods: pods, kubelets: kubelets},
	}
	for _, version := range scheme.PrioritizedVersionsForGroup(Group) {
		if err := a.install(scheme, version, storage); err != nil {
			return nil, fmt.Errorf("install %s: %w", version, err)
		}
	}
	a.group.PreferredVersion = a.group.Versions[0]
	a.handler.GoRestfulContainer.Add(discovery.NewAPIGroupHandler(a.codecs, a.group).WebService())
	return a, nil
}

func (a *API) install(scheme *runtime.Scheme, version schema.GroupVersion, storage map[string]rest.Storage) error {
	installer := endpoints.APIGroupVersion{
		Storage:                    storage,
		Root:                       server.APIGroupPrefix,
		GroupVersion:               version,
		OptionsExternalVersion:     &metav1.Unversioned,
		Serializer:                 a.codecs,
		ParameterCodec:             metav1.ParameterCodec,
		Typer:                      scheme,
		Creater:                    scheme,
		Convertor:                  scheme,
		ConvertabilityChecker:      scheme,
		Defaulter:                  scheme,
		UnsafeConvertor:            runtime.UnsafeObjectConvertor(scheme),
		Namer:                      meta.NewAccessor(),
		TypeConverter:              managedfields.NewDeducedTypeConverter(),
		EquivalentResourceRegistry: runtime.NewEquivalentResourceRegistry(),
	}
	resources, _, err := installer.InstallREST(a.handler.GoRestfulContainer)
	if err != nil {
		return err
	}
	a.versions = append(a.versions, discoveryv2.APIVersionDiscovery{
		Version:   version.Version,
		Resources: resources,
		Freshness: discoveryv2.DiscoveryFreshnessCurrent,
	})
	a.group.Versions = append(a.group.Versions,
		metav1.GroupVersionForDiscovery{GroupVersion: version.String(), Version: version.Version})
	return nil
}

// Serving reports whether the API is ours, and not that of a server which somebody has installed.
func (a *API) Serving() bool { return a.serving.Load() }

// WebServices returns the routes, from which OpenAPI documents are built.
func (a *API) WebServices() []*restful.WebService {
	return slices.Clone(a.handler.GoRestfulContainer.RegisteredWebServices())
}

// Scheme knows the API's kinds.
func (a *API) Scheme() *runtime.Scheme { return a.scheme }

// Wrap puts the API in front of the aggregator's routes. The requests must have been authorised.
func (a *API) Wrap(aggregator http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch path := r.URL.Path; {
		case !a.Serving():
			aggregator.ServeHTTP(w, r)
		case path == groupPath || strings.HasPrefix(path, groupPath+"/"):
			a.handler.ServeHTTP(w, r)
		case a.asksForPlainGroupList(r):
			a.listGroups(w, r, aggregator)
		default:
			aggregator.ServeHTTP(w, r)
		}
	})
}
