package secureport

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apiserver/pkg/server/healthz"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/kubernetes/certcheck"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// review answers as an apiserver at which a token is its user's name, and only "prometheus" may do anything.
func review(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	object, kind, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, nil)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	switch o := object.(type) {
	case *authenticationv1.TokenReview:
		o.Status.Authenticated, o.Status.User.Username = o.Spec.Token != "forged", o.Spec.Token
	case *authorizationv1.SubjectAccessReview:
		o.Status.Allowed = o.Spec.User == "prometheus"
	}
	object.GetObjectKind().SetGroupVersionKind(*kind)
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(object)
}

func issue(t *testing.T, ca *pki.CA, request pki.Request) pki.Certificate {
	certificate, err := ca.Issue(request)
	check(t, err)
	return certificate
}

// start serves the scheduler's port at a number that is taken at first. Its election is not healthy.
func start(t *testing.T, ca *pki.CA) (address string) {
	apiserver := httptest.NewServer(http.HandlerFunc(review))
	t.Cleanup(apiserver.Close)
	dir := kubecerts.Dir(t.TempDir())
	serving := issue(t, ca, pki.Request{Name: "node", Hosts: []string{"127.0.0.1"}})
	check(t, kubecerts.WriteCertificate(dir.Certificate(kubecerts.KubeletServing), ca, serving))
	check(t, kubecerts.WriteBundle(dir.Bundle(pki.Kubernetes), ca))
	check(t, os.WriteFile(dir.Kubeconfig(kubecerts.Scheduler), fmt.Appendf(nil, `
clusters: [{name: a, cluster: {server: %q}}]
contexts: [{name: a, context: {cluster: a}}]
current-context: a`, apiserver.URL), 0o600))

	holder, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	check(t, err)
	port := Port{Number: holder.Addr().(*net.TCPAddr).Port, Service: kubelink.Scheduler}
	access := Access{Node: kubelink.Config{Credentials: dir}, User: kubecerts.Scheduler, Checker: &certcheck.Checker{}}
	election := healthz.NamedCheck("leaderElection", func(*http.Request) error { return errors.New("overdue") })
	complaints, log := io.Pipe()
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		port.Serve(ctx, access, election, slog.New(slog.NewTextHandler(log, nil)))
	}()
	t.Cleanup(func() { stop(); <-ended })
	_, err = complaints.Read(make([]byte, 1))
	check(t, err)
	complaints.Close()
	holder.Close()
	return holder.Addr().String()
}

type caller struct {
	token       string
	certificate tls.Certificate
}

func (c caller) get(ctx context.Context, ca *pki.CA, url string) (status int, body string, err error) {
	present := func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &c.certificate, nil }
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: ca.Pool(), GetClientCertificate: present}}
	defer transport.CloseIdleConnections()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return 0, "", err
	}
	if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return response.StatusCode, string(text), err
}

func TestWhoIsServedWhat(t *testing.T) {
	ca, err := pki.NewCA("kubernetes")
	check(t, err)
	otherCA, err := pki.NewCA("kubernetes")
	check(t, err)
	url := "https://" + start(t, ca)
	graphtest.Eventually(t, time.Minute, func() error {
		_, _, err := caller{}.get(t.Context(), ca, url+"/livez")
		return err
	})
	certified := func(ca *pki.CA, member string) caller {
		return caller{certificate: issue(t, ca, pki.Request{Name: "prometheus", Client: true, Member: member}).TLS()}
	}
	for name, c := range map[string]struct {
		who  caller
		path string
		want int
	}{
		"anybody sees that it lives":    {caller{}, "/livez", http.StatusOK},
		"and how its election is":       {caller{}, "/healthz", http.StatusInternalServerError},
		"but no metrics":                {caller{}, "/metrics", http.StatusForbidden},
		"a token that is not valid":     {caller{token: "forged"}, "/metrics", http.StatusUnauthorized},
		"a token with no rights":        {caller{token: "pod"}, "/metrics", http.StatusForbidden},
		"a token with rights":           {caller{token: "prometheus"}, "/metrics/slis", http.StatusOK},
		"a certificate with rights":     {certified(ca, ""), "/metrics", http.StatusOK},
		"a revoked certificate":         {certified(ca, "revoked"), "/metrics", http.StatusUnauthorized},
		"another cluster's certificate": {certified(otherCA, ""), "/metrics", http.StatusUnauthorized},
	} {
		if got, body, err := c.who.get(t.Context(), ca, url+c.path); got != c.want {
			t.Errorf("%s: got %d, want %d: %.200s %v", name, got, c.want, body, err)
		}
	}

	served := map[string]bool{
		"scheduler_planted":      true,
		"rest_client_planted":    true,
		"apiserver_planted":      false,
		"kubelet_planted":        false,
		"job_controller_planted": false,
		"kubeproxy_planted":      false,
	}
	for name := range served {
		gauge := prometheus.NewGauge(prometheus.GaugeOpts{Name: name})
		legacyregistry.RawMustRegister(gauge)
		defer legacyregistry.Registerer().Unregister(gauge)
	}
	_, body, err := caller{token: "prometheus"}.get(t.Context(), ca, url+"/metrics")
	check(t, err)
	for name, want := range served {
		if strings.Contains(body, "\n"+name+" 0\n") != want {
			t.Errorf("%s is served: %t", name, !want)
		}
	}
}
