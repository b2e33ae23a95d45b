package resourcemetrics

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/generic"
	listers "k8s.io/client-go/listers/core/v1"
	stats "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
	"k8s.io/metrics/pkg/apis/metrics"

	"github.com/keelson-os/keelson/kubernetes/component"
)

// readOnly is what the two resources have in common. Their methods are those of upstream's rest.Getter and rest.Lister.
type readOnly struct{}

func (readOnly) Destroy() {}

// GetSingularName is empty, so that kubectl knows the resources by their kinds, and "pod" means only a Pod.
func (readOnly) GetSingularName() string { return "" }

type nodeStorage struct {
	readOnly
	nodes    listers.NodeLister
	kubelets *Kubelets
}

func (nodeStorage) New() runtime.Object     { return &metrics.NodeMetrics{} }
func (nodeStorage) NewList() runtime.Object { return &metrics.NodeMetricsList{} }
func (nodeStorage) NamespaceScoped() bool   { return false }

func (s nodeStorage) Get(ctx context.Context, name string, _ *metav1.GetOptions) (runtime.Object, error) {
	node, err := s.nodes.Get(name)
	if err != nil {
		return nil, err
	}
	measured := s.measure(ctx, []*corev1.Node{node})
	if len(measured) == 0 {
		return nil, errors.NewNotFound(metrics.Resource("nodemetrics"), name)
	}
	return &measured[0], nil
}

func (s nodeStorage) List(ctx context.Context, options *internalversion.ListOptions) (runtime.Object, error) {
	nodes, err := s.nodes.List(labelSelector(options))
	if err != nil {
		return nil, err
	}
	nodes = slices.DeleteFunc(nodes, func(n *corev1.Node) bool { return !fieldsMatch(options, &n.ObjectMeta) })
	slices.SortFunc(nodes, func(a, b *corev1.Node) int { return strings.Compare(a.Name, b.Name) })
	return &metrics.NodeMetricsList{Items: s.measure(ctx, nodes)}, nil
}

func (s nodeStorage) measure(ctx context.Context, nodes []*corev1.Node) (measured []metrics.NodeMetrics) {
	all := s.kubelets.usage(ctx, nodes)
	for _, node := range nodes {
		if usage, ok := all[node.Name]; ok {
			measured = append(measured, metrics.NodeMetrics{
				ObjectMeta: describing(&node.ObjectMeta),
				Timestamp:  usage.measured,
				Window:     metav1.Duration{Duration: window},
				Usage:      usage.total.DeepCopy(),
			})
		}
	}
	return measured
}

type podStorage struct {
	readOnly
	nodes    listers.NodeLister
	pods     listers.PodLister
	kubelets *Kubelets
}

func (podStorage) New() runtime.Object     { return &metrics.PodMetrics{} }
func (podStorage) NewList() runtime.Object { return &metrics.PodMetricsList{} }
func (podStorage) NamespaceScoped() bool   { return true }

func (s podStorage) Get(ctx context.Context, name string, _ *metav1.GetOptions) (runtime.Object, error) {
	pod, err := s.pods.Pods(request.NamespaceValue(ctx)).Get(name)
	if err != nil {
		return nil, err
	}
	measured := s.measure(ctx, []*corev1.Pod{pod})
	if len(measured) == 0 {
		return nil, errors.NewNotFound(metrics.Resource("podmetrics"), pod.Namespace+"/"+name)
	}
	return &measured[0], nil
}

func (s podStorage) List(ctx context.Context, options *internalversion.ListOptions) (runtime.Object, error) {
	pods, err := s.pods.Pods(request.NamespaceValue(ctx)).List(labelSelector(options))
	if err != nil {
		return nil, err
	}
	pods = slices.DeleteFunc(pods, func(p *corev1.Pod) bool { return !fieldsMatch(options, &p.ObjectMeta) })
	slices.SortFunc(pods, func(a, b *corev1.Pod) int {
		return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name))
	})
	return &metrics.PodMetricsList{Items: s.measure(ctx, pods)}, nil
}

// measure asks only the nodes that run these pods, and believes each only about the pods that are bound to it.
func (s podStorage) measure(ctx context.Context, pods []*corev1.Pod) (measured []metrics.PodMetrics) {
	pods = slices.DeleteFunc(pods, func(p *corev1.Pod) bool { return p.Status.Phase != corev1.PodRunning })
	nodes := map[string]*corev1.Node{}
	for _, pod := range pods {
		if node, err := s.nodes.Get(pod.Spec.NodeName); err == nil {
			nodes[node.Name] = node
		}
	}
	all := s.kubelets.usage(ctx, slices.Collect(maps.Values(nodes)))
	for _, pod := range pods {
		node, ok := all[pod.Spec.NodeName]
		if !ok {
			continue
		}
		reference := stats.PodReference{Namespace: pod.Namespace, Name: pod.Name, UID: component.RuntimeUID(pod)}
		if usage, ok := node.pods[reference]; ok {
			shared := metrics.PodMetrics{
				ObjectMeta: describing(&pod.ObjectMeta),
				Timestamp:  usage.measured,
				Window:     metav1.Duration{Duration: window},
				Containers: usage.containers,
			}
			measured = append(measured, *shared.DeepCopy())
		}
	}
	return measured
}

// describing returns the metadata of an object's metrics.
func describing(o *metav1.ObjectMeta) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: o.Name, Namespace: o.Namespace, Labels: o.Labels, CreationTimestamp: metav1.Now()}
}

func labelSelector(options *internalversion.ListOptions) labels.Selector {
	if options.LabelSelector == nil {
		return labels.Everything()
	}
	return options.LabelSelector
}

// fieldsMatch knows the name and the namespace. Upstream has refused a selector of any other field.
func fieldsMatch(options *internalversion.ListOptions, o *metav1.ObjectMeta) bool {
	return options.FieldSelector == nil || options.FieldSelector.Matches(generic.ObjectMetaFieldsSet(o, true))
}
