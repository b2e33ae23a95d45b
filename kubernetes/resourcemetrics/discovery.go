package resourcemetrics

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/discovery/aggregated"
	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/util/responsewriter"
	"k8s.io/client-go/tools/cache"
	registration "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	informers "k8s.io/kube-aggregator/pkg/client/informers/externalversions/apiregistration/v1"

	"github.com/keelson-os/keelson/base/reconcile"
	"github.com/keelson-os/keelson/kubernetes/component"
)

// groupPriority is metrics-server's. It is far below the core group's, so that "pods" and "nodes" keep their meaning.
const groupPriority = 100

// Follow has the API served, and listed in the aggregated discovery document, while no APIService claims its group.
// It returns once that has been decided for the first time, and goes on until ctx ends.
func (a *API) Follow(
	ctx context.Context, services informers.APIServiceInformer, document aggregated.ResourceManager,
) error {
	changes, err := component.Changes(services.Informer())
	if err != nil {
		return err
	}
	if !cache.WaitForCacheSync(ctx.Done(), services.Informer().HasSynced) {
		return nil // The apiserver is stopping.
	}
	step := func(context.Context) (reconcile.Next, error) {
		claimed := slices.ContainsFunc(component.All(services.Lister()), func(s *registration.APIService) bool {
			return s.Spec.Group == Group
		})
		a.setServing(!claimed, document.WithSource(aggregated.BuiltinSource))
		return reconcile.OnChange(), nil
	}
	if _, err := step(ctx); err != nil {
		return err
	}
	loop := reconcile.Loop{Inputs: reconcile.On(changes), Step: step}
	go func() { _ = loop.Run(ctx) }() // The step cannot fail.
	return nil
}

// setServing withdraws both versions together. kubectl prefers v1, and would otherwise pass over a server of v1beta1.
func (a *API) setServing(serving bool, document aggregated.ResourceManager) {
	if a.serving.Swap(serving) == serving {
		return
	}
	for _, version := range a.versions {
		name := metav1.GroupVersion{Group: Group, Version: version.Version}
		if !serving {
			document.RemoveGroupVersion(name)
			continue
		}
		document.SetGroupVersionPriority(name, groupPriority, groupPriority)
		document.AddGroupVersion(Group, version)
	}
}

// asksForPlainGroupList reports whether a request is for the older form of discovery. The aggregator makes that from
// the APIServices alone.
func (a *API) asksForPlainGroupList(r *http.Request) bool {
	if r.URL.Path != "/apis" {
		return r.URL.Path == "/apis/"
	}
	wanted, _ := negotiation.NegotiateMediaTypeOptions( // If none fits, the plain list's writer says so.
		r.Header.Get("Accept"), a.codecs.SupportedMediaTypes(), aggregated.DiscoveryEndpointRestrictions)
	return !aggregated.IsAggregatedDiscoveryGVK(wanted.Convert)
}

// listGroups answers with the aggregator's list of groups, and ours at its end.
func (a *API) listGroups(w http.ResponseWriter, r *http.Request, aggregator http.Handler) {
	inner, answer := r.Clone(r.Context()), responsewriter.NewInMemoryResponseWriter()
	inner.Header = http.Header{"Accept": {runtime.ContentTypeJSON}}
	aggregator.ServeHTTP(answer, inner)
	var list metav1.APIGroupList
	if answer.RespCode() != http.StatusOK || json.Unmarshal(answer.Data(), &list) != nil {
		aggregator.ServeHTTP(w, r)
		return
	}
	// The aggregator may have seen a new APIService a moment before us.
	if !slices.ContainsFunc(list.Groups, func(g metav1.APIGroup) bool { return g.Name == Group }) {
		list.Groups = append(list.Groups, a.group)
	}
	responsewriters.WriteObjectNegotiated(
		a.codecs, negotiation.DefaultEndpointRestrictions, schema.GroupVersion{}, w, r, http.StatusOK, &list, false)
}
