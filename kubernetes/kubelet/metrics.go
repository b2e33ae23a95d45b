package kubelet

import (
	"context"
	"net/http"

	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/kubernetes/pkg/kubelet/server"

	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// namesParameter is how a request asks Prometheus's handler for only some metrics.
const namesParameter = "name[]"

// ownMetrics keeps other components' metrics out of the kubelet's /metrics, which serves the process's whole registry.
// The kubelet exposes no handler, so a request is narrowed to the right names once it has been authorised.
type ownMetrics struct{ server.AuthInterface }

// A scrape is a request for /metrics, on its way to the authoriser.
type scrape struct {
	authorizer.Attributes
	request *http.Request
}

func (m ownMetrics) GetRequestAttributes(ctx context.Context, u user.Info, r *http.Request) []authorizer.Attributes {
	all := m.AuthInterface.GetRequestAttributes(ctx, u, r)
	if r.URL.Path == "/metrics" && !r.URL.Query().Has(namesParameter) {
		for i := range all {
			all[i] = scrape{all[i], r}
		}
	}
	return all
}

func (m ownMetrics) Authorize(ctx context.Context, a authorizer.Attributes) (authorizer.Decision, string, error) {
	decision, why, err := m.AuthInterface.Authorize(ctx, a)
	if s, isScrape := a.(scrape); isScrape && decision == authorizer.DecisionAllow {
		families, _ := component.Metrics(kubelink.Kubelet).Gather() // The handler meets the same error, and reports it.
		query := s.request.URL.Query()
		for _, family := range families {
			query.Add(namesParameter, family.GetName())
		}
		s.request.URL.RawQuery = query.Encode()
	}
	return decision, why, err
}
