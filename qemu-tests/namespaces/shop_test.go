package namespaces

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/qemu-tests/ledger"
	"github.com/keelson-os/keelson/qemu-tests/programs"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// A shop is a controller and a worker that run what testdata/shop/cluster.yaml declares.
type shop struct {
	rig.Cluster
	// file is a copy of that one, with cert-manager's chart beside it.
	file string
	// order is a row of its database.
	order string
}

func TestLongAShopRunsFromOneFile(t *testing.T) {
	t.Parallel()
	certManager := programs.CertManager(t)
	images := []programs.Images{
		certManager.Images, programs.Traefik(t), programs.Nginx(t), programs.PostgreSQL(t), programs.Prometheus(t),
	}
	dir := t.TempDir()
	for to, from := range map[string]string{".": rig.Testdata("shop"), "charts/cert-manager": certManager.Install} {
		if err := os.CopyFS(filepath.Join(dir, to), os.DirFS(from)); err != nil {
			t.Fatal(err)
		}
	}
	s := shop{rig.New(t, localcluster.Namespaces), filepath.Join(dir, "cluster.yaml"), rand.Text()}
	s.Patience = 6 * time.Minute // for a dozen images, and for add-ons that wait for each other
	s.add(t, programs.Mirrors)
	s.Run(t, "up", "--driver", string(s.Driver), "--config", s.file)
	stopRegistry := programs.Serve(t, s.Cluster, images...)
	s.Run(t, "up", "--workers", "1")

	if !t.Run("ItAnswersOverHTTPS", s.itAnswersOverHTTPS) {
		return
	}
	t.Run("PrometheusScrapesEveryComponent", s.prometheusScrapesEveryComponent)
	t.Run("TheSameFileChangesNothing", s.theSameFileChangesNothing)
	t.Run("AnIngressOnTheHostsNetwork", s.anIngressOnTheHostsNetwork)
	stopRegistry()
	t.Run("AColdStartNeedsNothingOutside", s.aColdStartNeedsNothingOutside)
}

// add appends lines to the configuration file.
func (s shop) add(t *testing.T, lines string) {
	t.Helper()
	if err := os.WriteFile(s.file, append(must[[]byte](t)(os.ReadFile(s.file)), lines...), 0o644); err != nil {
		t.Fatal(err)
	}
}

func (s shop) awaitAddons(t *testing.T) {
	t.Helper()
	for _, name := range []string{"cert-manager", "issuer", "traefik", "shop", "monitoring"} {
		node{CLI: s.CLI}.awaitAddon(t, name, "applied", "")
	}
}

// balancer returns the address and port that Traefik's Service has on the LAN.
func (s shop) balancer(t *testing.T) string {
	t.Helper()
	const address = "192.0.2.240"
	s.AwaitJSONPath(t, address, "{..ingress[*].ip}", "service", "traefik", "--namespace=traefik")
	return net.JoinHostPort(address, "443")
}

// awaitOrder asks for a path until the answer is the shop's one order. It trusts only the issuer's CA.
func (s shop) awaitOrder(t *testing.T, address, path string) {
	t.Helper()
	s.AwaitJSONPath(t, "True", "{..conditions[?(@.type=='Ready')].status}", "clusterissuer", "ca")
	ca := s.Kubectl(t, "get", "secret", "ca", "--namespace=cert-manager", "-o", `jsonpath={.data.tls\.crt}`)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must[[]byte](t)(base64.StdEncoding.DecodeString(ca)))
	client := ledger.NewClient(&tls.Config{RootCAs: roots}, 20*time.Second, s.Dialer(t, address))
	defer client.CloseIdleConnections()
	graphtest.Eventually(t, s.Patience, func() error {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "https://shop.keelson.test"+path, nil)
		if err != nil {
			return err
		}
		response, err := client.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		page, err := io.ReadAll(response.Body)
		if err == nil && string(page) != s.order {
			return fmt.Errorf("the shop answers %s: %.200q", response.Status, page)
		}
		return err
	})
}

func (s shop) itAnswersOverHTTPS(t *testing.T) {
	s.awaitAddons(t)
	s.awaitOrder(t, s.balancer(t), "/orders?"+s.order)
	s.AwaitJSONPath(t, "Bound local", "{.status.phase} {.spec.storageClassName}",
		"pvc", "data-database-0", "--namespace=shop")
}

func (s shop) prometheusScrapesEveryComponent(t *testing.T) {
	controller, worker := s.Machine(t).Host.Addr().String(), s.Named(t, rig.Worker).Host.Addr().String()
	onBoth := func(port string) []string { return []string{controller + port, worker + port} }
	for _, job := range []struct {
		name, series string
		instances    []string
	}{
		{"apiserver", "apiserver_request_total", []string{controller + ":6443"}},
		{"kube-scheduler", "scheduler_schedule_attempts_total", []string{controller + ":10259"}},
		{"kube-controller-manager", "node_collector_zone_size", []string{controller + ":10257"}},
		{"kube-etcd", "etcd_server_has_leader", []string{controller + ":2381"}},
		{"kube-proxy", "kubeproxy_sync_proxy_rules_duration_seconds_count", onBoth(":10249")},
		{"coredns", "coredns_dns_requests_total", onBoth(":9153")},
		{"kubelet", "kubelet_running_pods", []string{rig.Node, rig.Worker}},
		{"node-exporter", "node_filesystem_size_bytes", onBoth(":9100")},
	} {
		t.Run(job.name, func(t *testing.T) {
			// One that is found but is down has no other series than "up".
			s.awaitInstances(t, fmt.Sprintf("up{job=%q}", job.name), job.instances)
			s.awaitInstances(t, fmt.Sprintf("count by (instance) (%s{job=%q})", job.series, job.name), job.instances)
		})
	}
}

// awaitInstances waits until a query to Prometheus yields one series for each of the instances, and no other.
func (s shop) awaitInstances(t *testing.T, query string, want []string) {
	t.Helper()
	const api = "/api/v1/namespaces/monitoring/services/prometheus:9090/proxy/api/v1"
	graphtest.Eventually(t, patience, func() error {
		out, err := s.Try(t.Context(), "kubectl", "get", "--raw", api+"/query?query="+url.QueryEscape(query))
		if err != nil {
			return err
		}
		var answer struct {
			Data struct {
				Result []struct{ Metric struct{ Instance string } }
			}
		}
		if err := json.Unmarshal([]byte(out), &answer); err != nil {
			return err
		}
		var got []string
		for _, series := range answer.Data.Result {
			got = append(got, series.Metric.Instance)
		}
		slices.Sort(got)
		if !slices.Equal(got, want) {
			return fmt.Errorf("%s has the instances %q, and should have %q", query, got, want)
		}
		return nil
	})
}

func (s shop) theSameFileChangesNothing(t *testing.T) {
	before := s.Status(t).Revision
	s.Run(t, "config", "apply", s.file)
	rig.Equal(t, "the revision", s.Status(t).Revision, before)
}

func (s shop) anIngressOnTheHostsNetwork(t *testing.T) {
	const edge = "addons:\n  - {name: edge, file: edge.yaml, needs: [traefik]}\n"
	declared := strings.Replace(string(must[[]byte](t)(os.ReadFile(s.file))), "addons:\n", edge, 1)
	if err := os.WriteFile(s.file, []byte(declared), 0o644); err != nil {
		t.Fatal(err)
	}
	s.Run(t, "config", "apply", s.file)
	s.Await(t, "true", "kubectl", "get", "pods", "--namespace=edge", "--field-selector=spec.nodeName="+rig.Worker,
		"-o", "jsonpath={..containerStatuses[*].ready}")

	// The port that the pod declares is open to the cluster, and to the LAN only with a rule.
	address := net.JoinHostPort(s.Named(t, rig.Worker).Host.Addr().String(), "443")
	awaitReach(t, s.Inside(t, rig.Node).Network(), map[string]bool{address: true})
	ctx, cancel := context.WithTimeout(t.Context(), rig.SilenceMeansDropped)
	defer cancel()
	if conn, err := s.Dialer(t, address)(ctx); err == nil {
		conn.Close()
		t.Error("the LAN reaches the port without a rule")
	}
	s.add(t, "firewall: {allow: [{ports: 443}]}\n")
	s.Run(t, "config", "apply", s.file)
	s.awaitOrder(t, address, "/orders")
}

func (s shop) aColdStartNeedsNothingOutside(t *testing.T) {
	if err := os.RemoveAll(filepath.Dir(s.file)); err != nil {
		t.Fatal(err)
	}
	s.Run(t, "vm", "cut", rig.Node)
	s.Run(t, "vm", "cut", rig.Worker)
	s.Run(t, "up")
	s.awaitOrder(t, s.balancer(t), "/orders")
	s.awaitAddons(t)

	// cert-manager works again too, with its webhook.
	s.Kubectl(t, "delete", "secret", "shop-tls", "--namespace=shop")
	s.AwaitJSONPath(t, "2", "{.status.revision}", "certificate", "shop-tls", "--namespace=shop")
}
