package standins

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	k8stesting "k8s.io/client-go/testing"
	"k8s.io/kubernetes/pkg/controller/endpoint"
	"k8s.io/kubernetes/pkg/controller/endpointslice"

	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

func node(name, role, address string, ready corev1.ConditionStatus) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{component.RolePrefix + role: ""}},
		Status: corev1.NodeStatus{
			Addresses:  []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: address}},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: ready}},
		},
	}
}

// service is as kube-prometheus-stack makes them.
func service(namespace, key, value string, port intstr.IntOrString) *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: value, UID: types.UID(namespace + value)},
		Spec: corev1.ServiceSpec{
			ClusterIP:  corev1.ClusterIPNone,
			IPFamilies: []corev1.IPFamily{corev1.IPv4Protocol},
			Selector:   map[string]string{key: value},
			Ports:      []corev1.ServicePort{{Name: "http-metrics", Protocol: corev1.ProtocolTCP, TargetPort: port}},
		},
	}
}

// A cluster has upstream's two controllers, in a bubble of synctest.
type cluster struct{ *fake.Clientset }

func newCluster(objects ...runtime.Object) cluster {
	c := cluster{fake.NewSimpleClientset(objects...)}
	version := 0
	stamp := func(action k8stesting.Action) (bool, runtime.Object, error) { // as an apiserver does
		version++
		o := action.(k8stesting.CreateAction).GetObject().(metav1.Object)
		o.SetResourceVersion(fmt.Sprint(version))
		if o.GetName() == "" {
			o.SetName(o.GetGenerateName() + o.GetResourceVersion())
		}
		o.SetUID(types.UID(o.GetName()))
		return false, nil, nil
	}
	c.PrependReactor("create", "*", stamp)
	c.PrependReactor("update", "*", stamp)
	return c
}

func (c cluster) run(t *testing.T, config kubelink.Config) {
	ctx, stop := context.WithCancel(t.Context())
	f := Among(informers.NewSharedInformerFactory(c, 0), config)
	v1 := f.Core().V1()
	endpoints := endpoint.NewEndpointController(ctx, v1.Pods(), v1.Services(), v1.Endpoints(), c, 0)
	slicer := endpointslice.NewController(
		ctx, v1.Pods(), v1.Services(), v1.Nodes(), f.Discovery().V1().EndpointSlices(), 100, c, 0)
	f.Start(ctx.Done())
	var running sync.WaitGroup
	running.Go(func() { endpoints.Run(ctx, 1) })
	running.Go(func() { slicer.Run(ctx, 1) })
	t.Cleanup(func() {
		stop()
		running.Wait()
		f.Shutdown()
	})
}

// leads checks where both a Service's Endpoints and its EndpointSlices lead.
func (c cluster) leads(t *testing.T, namespace, name string, want ...string) {
	t.Helper()
	time.Sleep(time.Minute)
	var byEndpoints, bySlices []string
	note := func(list *[]string, address string, port int32, ready bool) {
		*list = append(*list, fmt.Sprintf("%s:%d%s", address, port, map[bool]string{false: " unready"}[ready]))
		slices.Sort(*list)
	}
	endpoints, err := c.CoreV1().Endpoints(namespace).Get(t.Context(), name, metav1.GetOptions{})
	if err != nil {
		t.Fatal(err)
	}
	for _, s := range endpoints.Subsets {
		for i, address := range slices.Concat(s.Addresses, s.NotReadyAddresses) {
			note(&byEndpoints, address.IP, s.Ports[0].Port, i < len(s.Addresses))
		}
	}
	own := metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + name}
	all, err := c.DiscoveryV1().EndpointSlices(namespace).List(t.Context(), own)
	if err != nil {
		t.Fatal(err)
	}
	for _, s := range all.Items {
		for _, e := range s.Endpoints {
			note(&bySlices, e.Addresses[0], *s.Ports[0].Port, *e.Conditions.Ready)
		}
	}
	if !slices.Equal(byEndpoints, want) || !slices.Equal(bySlices, want) {
		t.Errorf("%s has the Endpoints %q and the slices %q, want %q", name, byEndpoints, bySlices, want)
	}
}

const system = metav1.NamespaceSystem

func TestServicesFindTheComponentsWhereTheyRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(
			node("a", "control-plane", "192.0.2.1", corev1.ConditionTrue),
			node("w", "worker", "192.0.2.2", corev1.ConditionTrue),
			&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "no-address"}},
			service(system, "component", "kube-scheduler", intstr.FromInt32(10259)),
			service(system, "component", "kube-controller-manager", intstr.FromInt32(10257)),
			service(system, "component", "etcd", intstr.FromString("metrics")),
			service(system, "k8s-app", "kube-dns", intstr.FromString("dns-tcp")),
			service(system, "k8s-app", "kube-proxy", intstr.FromInt32(10249)),
			service("default", "component", "etcd", intstr.FromInt32(2381)),
		)
		c.run(t, kubelink.Config{DNS: true})
		c.leads(t, system, "kube-scheduler", "192.0.2.1:10259")
		c.leads(t, system, "kube-controller-manager", "192.0.2.1:10257")
		c.leads(t, system, "etcd", "192.0.2.1:2381")
		c.leads(t, system, "kube-dns", "192.0.2.1:7453", "192.0.2.2:7453")
		c.leads(t, system, "kube-proxy") // It is switched off.
		c.leads(t, "default", "etcd")

		nodes := c.CoreV1().Nodes()
		for _, step := range []struct {
			node *corev1.Node
			want []string
		}{
			{node("w", "control-plane", "192.0.2.2", "True"), []string{"192.0.2.1:2381", "192.0.2.2:2381"}},
			{node("w", "control-plane", "192.0.2.2", "Unknown"), []string{"192.0.2.1:2381", "192.0.2.2:2381 unready"}},
			{node("w", "worker", "192.0.2.2", "True"), []string{"192.0.2.1:2381"}},
			{node("a", "control-plane", "192.0.2.3", "True"), []string{"192.0.2.3:2381"}},
		} {
			if _, err := nodes.Update(t.Context(), step.node, metav1.UpdateOptions{}); err != nil {
				t.Fatal(err)
			}
			c.leads(t, system, "etcd", step.want...)
		}
		if err := nodes.Delete(t.Context(), "a", metav1.DeleteOptions{}); err != nil {
			t.Fatal(err)
		}
		c.leads(t, system, "etcd")
	})
}

func TestStandInsGiveWayToRealPods(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(node("a", "control-plane", "192.0.2.1", corev1.ConditionTrue),
			service(system, "component", "etcd", intstr.FromInt32(2381)))
		c.run(t, kubelink.Config{})
		c.leads(t, system, "etcd", "192.0.2.1:2381")
		labels := map[string]string{"component": "etcd"}
		pod := &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: "own", Namespace: system, Labels: labels},
			Spec:       corev1.PodSpec{NodeName: "a"},
			Status:     corev1.PodStatus{PodIP: "10.244.0.2", PodIPs: []corev1.PodIP{{IP: "10.244.0.2"}}},
		}
		if _, err := c.CoreV1().Pods(system).Create(t.Context(), pod, metav1.CreateOptions{}); err != nil {
			t.Fatal(err)
		}
		c.leads(t, system, "etcd", "10.244.0.2:2381 unready")
		if err := c.CoreV1().Pods(system).Delete(t.Context(), pod.Name, metav1.DeleteOptions{}); err != nil {
			t.Fatal(err)
		}
		c.leads(t, system, "etcd", "192.0.2.1:2381")
	})
}

func TestNoEndpointsAreWrittenBeforeTheNodesAreKnown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(service(system, "component", "etcd", intstr.FromInt32(2381)))
		c.PrependReactor("list", "nodes", func(k8stesting.Action) (bool, runtime.Object, error) {
			return true, nil, context.DeadlineExceeded
		})
		c.run(t, kubelink.Config{})
		time.Sleep(time.Minute)
		if e, err := c.CoreV1().Endpoints(system).Get(t.Context(), "etcd", metav1.GetOptions{}); err == nil {
			t.Errorf("the Endpoints are %v", e.Subsets)
		}
	})
}
