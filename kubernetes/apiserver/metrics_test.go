package apiserver

import (
	"crypto/sha512"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/discovery"
	registration "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	registrationclient "k8s.io/kube-aggregator/pkg/client/clientset_generated/clientset"
	stats "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
	metricsclient "k8s.io/metrics/pkg/client/clientset/versioned"

	"github.com/keelson-os/keelson/base/pki"
)

const metricsPath = "/apis/metrics.k8s.io"

func TestTheResourceMetricsAPI(t *testing.T) {
	r := newController(t).start(t, nil)
	defer r.stop()
	web, db := r.addPod(t, "web", "live"), r.addPod(t, "db", "live")
	stranded := r.addPod(t, "stranded", "dead")
	r.addNode(t, "dead", nil)
	r.addNode(t, "live", []*corev1.Pod{web, db, stranded}) // It claims a pod that is not its own.
	eventually(t, func() error { return r.get(t, metricsPath+"/v1/namespaces/default/pods/web").Error() })

	t.Run("AnswersInTables", r.answersInTables)
	t.Run("AnswersAnAutoscalerAndKubectl", r.answersAnAutoscalerAndKubectl)
	t.Run("RefusesWhatItCannotDo", r.refusesWhatItCannotDo)
	t.Run("NeedsTheRight", r.needsTheRight)
	t.Run("HasTheHashesOfItsDocuments", r.hasTheHashesOfItsDocuments)
	t.Run("PackedDocumentsAreServedAsUpstreamServesThem", r.packedDocumentsAreServedAsUpstreamServesThem)
	t.Run("GivesWayAndReturns", r.givesWayAndReturns)
}

func (r running) addPod(t *testing.T, name, node string) *corev1.Pod {
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name}}
	eventually(t, func() error { // The namespace is made after the start.
		_, err := r.admin.CoreV1().ServiceAccounts("default").Create(t.Context(), account, metav1.CreateOptions{})
		return err
	})
	pods := r.admin.CoreV1().Pods("default")
	pod := must(pods.Create(t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": name}},
		Spec: corev1.PodSpec{
			NodeName:           node,
			ServiceAccountName: name,
			Containers:         []corev1.Container{{Name: "a", Image: "a"}, {Name: "b", Image: "b"}},
		},
	}, metav1.CreateOptions{}))
	pod.Status.Phase = corev1.PodRunning
	return must(pods.UpdateStatus(t.Context(), pod, metav1.UpdateOptions{}))
}

// addNode adds a Node whose kubelet reports on the pods. With none, it fails.
func (r running) addNode(t *testing.T, name string, pods []*corev1.Pod) {
	cpu := &stats.CPUStats{Time: metav1.Now(), UsageNanoCores: new(uint64(250e6))}
	memory := &stats.MemoryStats{WorkingSetBytes: new(uint64(64 << 20))}
	summary := stats.Summary{Node: stats.NodeStats{CPU: cpu, Memory: memory}}
	for _, pod := range pods {
		p := stats.PodStats{PodRef: stats.PodReference{Name: pod.Name, Namespace: pod.Namespace, UID: string(pod.UID)}}
		for _, c := range pod.Spec.Containers {
			started := metav1.NewTime(time.Now().Add(-time.Hour))
			p.Containers = append(p.Containers,
				stats.ContainerStats{Name: c.Name, StartTime: started, CPU: cpu, Memory: memory})
		}
		summary.Pods = append(summary.Pods, p)
	}
	kubelet := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if pods == nil || r.URL.Path != "/stats/summary" {
			panic(http.ErrAbortHandler)
		}
		_ = json.NewEncoder(w).Encode(summary) // The test misses the answer.
	}))
	ca := r.cas[pki.Kubernetes]
	kubelet.TLS = &tls.Config{
		Certificates: []tls.Certificate{must(ca.Issue(pki.Request{Name: name, Hosts: []string{"127.0.0.1"}})).TLS()},
		ClientAuth:   tls.RequireAndVerifyClientCert,
		ClientCAs:    ca.Pool(),
	}
	kubelet.StartTLS()
	t.Cleanup(kubelet.Close)
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"name": name}}}
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "127.0.0.1"}}
	node.Status.DaemonEndpoints.KubeletEndpoint.Port = int32(kubelet.Listener.Addr().(*net.TCPAddr).Port)
	must(r.admin.CoreV1().Nodes().Create(t.Context(), node, metav1.CreateOptions{}))
}

func (r running) answersInTables(t *testing.T) {
	const node, web, db = "[live 250m 64Mi 20s]", "[web 500m 128Mi 20s]", "[db 500m 128Mi 20s]"
	for path, want := range map[string]string{
		"/nodes":                                     node,
		"/nodes/live":                                node,
		"/nodes?labelSelector=name%3Dlive":           node,
		"/nodes?labelSelector=name%3Ddead":           "",
		"/nodes?fieldSelector=metadata.name%3Dother": "",
		"/pods":                                  db + web,
		"/pods?labelSelector=app%3Dweb":          web,
		"/pods?fieldSelector=metadata.name%3Ddb": db,
		"/pods?fieldSelector=metadata.namespace%21%3Ddefault": "",
		"/namespaces/default/pods":                            db + web,
		"/namespaces/default/pods/db":                         db,
		"/namespaces/kube-system/pods":                        "",
	} {
		var table metav1.Table
		request := r.admin.Discovery().RESTClient().Get().RequestURI(metricsPath + "/v1beta1" + path)
		body := must(request.SetHeader("Accept", "application/json;as=Table;v=v1;g=meta.k8s.io").DoRaw(t.Context()))
		err := json.Unmarshal(body, &table)
		got := ""
		for _, row := range table.Rows {
			got += fmt.Sprint(row.Cells)
		}
		if err != nil || got != want || len(table.ColumnDefinitions) != 4 {
			t.Errorf("%s: got %s, want %s: %v", path, body, want, err)
		}
	}
}

func (r running) answersAnAutoscalerAndKubectl(t *testing.T) {
	settings := r.settings("system:serviceaccount:kube-system:horizontal-pod-autoscaler")
	settings.ContentType = runtime.ContentTypeProtobuf
	pods := must(metricsclient.NewForConfigOrDie(settings).MetricsV1beta1().PodMetricses("default").
		List(t.Context(), metav1.ListOptions{LabelSelector: "app=web"})).Items
	if len(pods) != 1 || pods[0].Labels["app"] != "web" || pods[0].Containers[1].Usage.Cpu().MilliValue() != 250 {
		t.Errorf("the autoscaler gets %v", pods)
	}
	node := must(metricsclient.NewForConfigOrDie(r.settings("admin", "keelson:admins")).MetricsV1().NodeMetricses().
		Get(t.Context(), "live", metav1.GetOptions{}))
	if node.Usage.Memory().Value() != 64<<20 || time.Since(node.Timestamp.Time) > time.Hour {
		t.Errorf("kubectl gets %v", node)
	}
}

func (r running) refusesWhatItCannotDo(t *testing.T) {
	for path, isExpected := range map[string]func(error) bool{
		"/v1/nodes/dead":                           errors.IsNotFound,
		"/v1/nodes/absent":                         errors.IsNotFound,
		"/v1/namespaces/default/pods/stranded":     errors.IsNotFound,
		"/v1/services":                             errors.IsNotFound,
		"/v2/nodes":                                errors.IsNotFound,
		"/v1/nodes?watch=true":                     errors.IsMethodNotSupported,
		"/v1/pods?fieldSelector=spec.nodeName%3Da": errors.IsBadRequest,
	} {
		if err := r.get(t, metricsPath+path).Error(); !isExpected(err) {
			t.Errorf("%s: %v", path, err)
		}
	}
}

func (r running) needsTheRight(t *testing.T) {
	client := metricsclient.NewForConfigOrDie(r.settings("somebody")).MetricsV1().PodMetricses("default")
	list := func() error {
		_, err := client.List(t.Context(), metav1.ListOptions{})
		return err
	}
	if err := list(); !errors.IsForbidden(err) {
		t.Fatalf("without a role: %v", err)
	}
	binding := bind(rbacv1.UserKind, "somebody", metricsRoles()[0].Name)
	must(r.admin.RbacV1().ClusterRoleBindings().Create(t.Context(), &binding, metav1.CreateOptions{}))
	eventually(t, list)
}

func (r running) hasTheHashesOfItsDocuments(t *testing.T) {
	for _, version := range []string{"", "/v1", "/v1beta1"} {
		eventually(t, func() error { return r.get(t, "/openapi/v3"+metricsPath+version).Error() })
		document := must(r.get(t, "/openapi/v3"+metricsPath+version).Raw())
		kind := `"x-kubernetes-group-version-kind":[{"group":"metrics.k8s.io","kind":"NodeMetrics",`
		if version != "" && !strings.Contains(string(document), kind) {
			t.Errorf("no schema of %s says that it is the kind NodeMetrics", version)
		}
		line := fmt.Sprintf("%s %X\n", metricsPath[1:]+version, sha512.Sum512(document))
		if !strings.Contains(v3Hashes, line) {
			t.Errorf("openapi-v3.txt lacks the line %s", line)
		}
	}
}

func (r running) givesWayAndReturns(t *testing.T) {
	services := registrationclient.NewForConfigOrDie(r.settings("admin", "keelson:admins")).
		ApiregistrationV1().APIServices()
	r.awaitVersions(t, "v1", "v1beta1")
	theirs := must(services.Create(t.Context(), &registration.APIService{
		ObjectMeta: metav1.ObjectMeta{Name: "v1beta1.metrics.k8s.io"},
		Spec: registration.APIServiceSpec{
			Group:                "metrics.k8s.io",
			Version:              "v1beta1",
			Service:              &registration.ServiceReference{Namespace: "kube-system", Name: "metrics-server"},
			GroupPriorityMinimum: 100,
			VersionPriority:      100,
		},
	}, metav1.CreateOptions{}))
	r.awaitVersions(t, "v1beta1")
	if err := r.get(t, metricsPath+"/v1beta1/nodes").Error(); !errors.IsServiceUnavailable(err) {
		t.Errorf("their server does not run, and yet: %v", err)
	}
	if err := r.get(t, metricsPath+"/v1/nodes").Error(); !errors.IsNotFound(err) {
		t.Errorf("v1 is still there: %v", err)
	}
	if err := services.Delete(t.Context(), theirs.Name, metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	r.awaitVersions(t, "v1", "v1beta1")
	must(r.get(t, metricsPath+"/v1beta1/nodes/live").Raw())
	eventually(t, func() error { // The namespace controller and the garbage collector need every group to answer.
		_, err := r.admin.Discovery().ServerPreferredNamespacedResources()
		return err
	})
}

// awaitVersions waits until each form of discovery lists just these versions.
func (r running) awaitVersions(t *testing.T, want ...string) {
	t.Helper()
	lists := func(form string, groups ...metav1.APIGroup) error {
		var got []string
		for _, group := range groups {
			for _, version := range group.Versions {
				if group.Name == "metrics.k8s.io" {
					got = append(got, version.Version)
				}
			}
		}
		if !slices.Equal(got, want) {
			return fmt.Errorf("%s lists %v, not %v", form, got, want)
		}
		return nil
	}
	eventually(t, func() error {
		var group metav1.APIGroup
		if err := r.get(t, metricsPath).Into(&group); err != nil {
			return err
		}
		return lists("the group", group)
	})
	eventually(t, func() error {
		var list metav1.APIGroupList
		request := r.admin.Discovery().RESTClient().Get().AbsPath("/apis").SetHeader("Accept", "application/json")
		if err := request.Do(t.Context()).Into(&list); err != nil {
			return err
		}
		return lists("the plain list", list.Groups...)
	})
	eventually(t, func() error {
		client := r.admin.Discovery().(discovery.AggregatedDiscoveryInterface)
		list, _, stale, err := client.GroupsAndMaybeResources()
		if err != nil {
			return err
		}
		unavailable := metav1.APIGroup{Name: "metrics.k8s.io"}
		for name := range stale {
			unavailable.Versions = append(unavailable.Versions, metav1.GroupVersionForDiscovery{Version: name.Version})
		}
		return lists("the aggregated list", append(list.Groups, unavailable)...)
	})
}
