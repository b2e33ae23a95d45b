package kubelet

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/component-base/metrics/legacyregistry"
	"k8s.io/kubernetes/pkg/kubelet/server"
)

// onlyPrometheus authorises that one user.
type onlyPrometheus struct{ server.AuthInterface }

func (onlyPrometheus) GetRequestAttributes(_ context.Context, u user.Info, _ *http.Request) []authorizer.Attributes {
	return []authorizer.Attributes{authorizer.AttributesRecord{User: u}}
}

func (onlyPrometheus) Authorize(_ context.Context, a authorizer.Attributes) (authorizer.Decision, string, error) {
	if a.GetUser().GetName() == "prometheus" {
		return authorizer.DecisionAllow, "", nil
	}
	return authorizer.DecisionNoOpinion, "", nil
}

func TestTheKubeletServesNoOtherComponentsMetrics(t *testing.T) {
	for _, name := range []string{"kubelet_planted", "apiserver_planted"} {
		gauge := prometheus.NewGauge(prometheus.GaugeOpts{Name: name})
		legacyregistry.RawMustRegister(gauge)
		defer legacyregistry.Registerer().Unregister(gauge)
	}
	auth := ownMetrics{onlyPrometheus{}}
	authorise := func(name, path string) *http.Request {
		r := httptest.NewRequestWithContext(t.Context(), "", path, nil)
		attributes := auth.GetRequestAttributes(t.Context(), &user.DefaultInfo{Name: name}, r)
		decision, _, err := auth.Authorize(t.Context(), attributes[0])
		if err != nil || (decision == authorizer.DecisionAllow) != (name == "prometheus") {
			t.Errorf("the decision on %s is %v: %v", name, decision, err)
		}
		return r
	}
	answer := httptest.NewRecorder()
	legacyregistry.Handler().ServeHTTP(answer, authorise("prometheus", "/metrics"))
	for name, want := range map[string]bool{"kubelet_planted": true, "go_goroutines": true, "apiserver_": false} {
		if strings.Contains(answer.Body.String(), "\n"+name) != want {
			t.Errorf("%s is served: %t", name, !want)
		}
	}
	for name, path := range map[string]string{"prometheus": "/metrics/cadvisor", "pod": "/metrics"} {
		if query := authorise(name, path).URL.RawQuery; query != "" {
			t.Errorf("%s, as %s, has got the query %.40s", path, name, query)
		}
	}
}
