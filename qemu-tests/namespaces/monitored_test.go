package namespaces

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// A scraper is a pod with Prometheus's rights.
type scraper struct {
	client *http.Client
	token  string
}

func (c *guarded) newScraper(t *testing.T) scraper {
	c.Kubectl(t, "create", "serviceaccount", "scraper")
	c.Kubectl(t, "create", "clusterrolebinding", "scraper", "--clusterrole=scraper", "--serviceaccount=default:scraper")
	c.Apply(t, `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: scraper}, rules: [
		{verbs: [get], nonResourceURLs: [/metrics, /metrics/resources]},
		{verbs: [get], apiGroups: [""], resources: [nodes/metrics]}]}`)
	transport := &http.Transport{
		DialContext:       c.nodes["w"].Inside().PodNetwork(t, "web").Dial,
		TLSClientConfig:   &tls.Config{RootCAs: c.Credential(t).RootCAs},
		DisableKeepAlives: true,
	}
	token := strings.TrimSpace(c.Kubectl(t, "create", "token", "scraper"))
	return scraper{&http.Client{Transport: transport, Timeout: patience}, token}
}

// await waits until a page has a line that begins with has, and returns the page.
func (s scraper) await(t *testing.T, url, has string) (page string) {
	t.Helper()
	graphtest.Eventually(t, patience, func() error {
		request := must[*http.Request](t)(http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil))
		request.Header.Set("Authorization", "Bearer "+s.token)
		response, err := s.client.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		if page = "\n" + string(text); response.StatusCode != http.StatusOK || !strings.Contains(page, "\n"+has) {
			return fmt.Errorf("%s has no %s: %s: %.200s", url, has, response.Status, text)
		}
		return err
	})
	return page
}

// A target is a component as kube-prometheus-stack looks for it.
type target struct {
	selector, scheme string
	port             uint16
	nodes            []string
	// metric is one that it has on every node.
	metric string
}

func (c *guarded) chartsFindAndScrapeTheComponents(t *testing.T) {
	s, controllers, all := c.newScraper(t), []string{"a", "b"}, []string{"a", "b", "w", "x"}
	// Each of these belongs on one port only.
	owned := map[string]uint16{
		"apiserver_request_total":      layout.APIServerPort,
		"kubelet_running_pods":         layout.KubeletPort,
		"scheduler_pending_pods":       layout.SchedulerPort,
		"workqueue_depth":              layout.ControllerManagerPort,
		"node_collector_zone_size":     layout.ControllerManagerPort,
		"etcd_server_has_leader":       layout.EtcdMetricsPort,
		"kubeproxy_sync_proxy_rules_d": layout.ProxyMetricsPort,
	}
	scrape := func(scheme, node string, port uint16, metric string) {
		page := s.await(t, scheme+"://"+c.at(node, port)+"/metrics", metric)
		for name, owner := range owned {
			if owner != port && strings.Contains(page, "\n"+name) {
				t.Errorf("port %d of %s has %s", port, node, name)
			}
		}
	}
	scrape("https", "a", layout.KubeletPort, "kubelet_running_pods")
	for i, target := range []target{
		{"component: kube-scheduler", "https", 10259, controllers, "rest_client_requests_total"},
		{"component: kube-controller-manager", "https", 10257, controllers, "workqueue_depth"},
		{"component: etcd", "http", 2381, controllers, "etcd_server_has_leader 1"},
		{"k8s-app: kube-proxy", "http", 10249, all, "kubeproxy_sync_proxy_rules_duration_seconds_count"},
		{"k8s-app: kube-dns", "http", 9153, all, "coredns_"},
	} {
		name := fmt.Sprint("target-", i)
		c.Apply(t, fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: %s, namespace: kube-system},
			spec: {clusterIP: None, selector: {%s}, ports: [{port: %d}]}}`, name, target.selector, target.port))
		c.awaitEndpoints(t, name, target.nodes)
		for _, node := range target.nodes {
			scrape(target.scheme, node, target.port, target.metric)
		}
	}
	rig.Equal(t, "the pods of kube-system", c.Kubectl(t, "get", "pods", "-n", "kube-system", "-o", "name"), "")

	leader := func(lease string, port uint16) string {
		holder := c.Kubectl(t, "get", "lease", "-n", "kube-system", lease, "-o", "jsonpath={.spec.holderIdentity}")
		return "https://" + c.at(holder, port)
	}
	s.await(t, leader("kube-controller-manager", 10257)+"/metrics", "node_collector_zone_size")
	s.await(t, leader("kube-scheduler", 10259)+"/metrics", "scheduler_pending_pods")
	c.Apply(t, `{apiVersion: v1, kind: Pod, metadata: {name: large},
		spec: {containers: [{name: a, image: a, resources: {requests: {cpu: 9999}}}]}}`)
	s.await(t, leader("kube-scheduler", 10259)+"/metrics/resources", "kube_pod_resource_request")
	c.Kubectl(t, "delete", "pod", "large")
}

// awaitEndpoints waits until both the Endpoints and the slices of a Service in kube-system lead to just these nodes.
func (c *guarded) awaitEndpoints(t *testing.T, service string, nodes []string) {
	t.Helper()
	var want []netip.Addr
	for _, name := range nodes {
		want = append(want, c.nodes[name].Host.Addr())
	}
	slices.SortFunc(want, netip.Addr.Compare)
	for _, query := range [][]string{
		{"endpoints", "--field-selector=metadata.name=" + service, "{.items[*].subsets[*].addresses[*].ip}"},
		{"endpointslices", "-lkubernetes.io/service-name=" + service, "{.items[*].endpoints[*].addresses[*]}"},
	} {
		graphtest.Eventually(t, patience, func() error {
			var got []netip.Addr
			listed := c.Kubectl(t, "get", "-n", "kube-system", query[0], query[1], "-o", "jsonpath="+query[2])
			for address := range strings.FieldsSeq(listed) {
				got = append(got, netip.MustParseAddr(address))
			}
			if slices.SortFunc(got, netip.Addr.Compare); !slices.Equal(got, want) {
				return fmt.Errorf("the %s of %s lead to %v, want %v", query[0], service, got, want)
			}
			return nil
		})
	}
}
