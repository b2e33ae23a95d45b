package standins

import (
	"reflect"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/informers/core"
	coreinformers "k8s.io/client-go/informers/core/v1"
	listers "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// Among returns a factory whose pods include the stand-ins, as far as the endpoint controllers can tell: they call
// AddEventHandler and HasSynced, and list one namespace's pods. Call it before the informers start.
func Among(actual informers.SharedInformerFactory, config kubelink.Config) informers.SharedInformerFactory {
	return factory{actual, source{actual.Core().V1().Nodes(), programs(config)}}
}

// A source makes stand-ins of the cluster's Nodes.
type source struct {
	nodes    coreinformers.NodeInformer
	programs []program
}

// Each of these types passes everything on, but for the one step that leads to the pods.
type (
	factory struct {
		informers.SharedInformerFactory
		source source
	}
	coreGroup struct {
		core.Interface
		source source
	}
	coreV1 struct {
		coreinformers.Interface
		source source
	}
	pods struct {
		coreinformers.TypedPodInformer
		source source
	}
	informer struct {
		cache.SharedIndexInformer
		source source
	}
	lister struct {
		listers.PodLister
		source source
	}
	systemLister struct {
		listers.PodNamespaceLister
		source source
	}
)

func (f factory) Core() core.Interface { return coreGroup{f.SharedInformerFactory.Core(), f.source} }

func (g coreGroup) V1() coreinformers.Interface { return coreV1{g.Interface.V1(), g.source} }

func (v coreV1) Pods() coreinformers.TypedPodInformer { return pods{v.Interface.Pods(), v.source} }

func (p pods) Informer() cache.SharedIndexInformer {
	return informer{p.TypedPodInformer.Informer(), p.source}
}

func (p pods) Lister() listers.PodLister { return lister{p.TypedPodInformer.Lister(), p.source} }

func (l lister) Pods(namespace string) listers.PodNamespaceLister {
	if namespace != metav1.NamespaceSystem {
		return l.PodLister.Pods(namespace)
	}
	return systemLister{l.PodLister.Pods(namespace), l.source}
}

// List gives way to real pods, so that the Service of somebody's own DNS server or etcd leads only to that.
func (l systemLister) List(selector labels.Selector) ([]*corev1.Pod, error) {
	selected, err := l.PodNamespaceLister.List(selector)
	if err != nil || len(selected) > 0 {
		return selected, err
	}
	var matching []program
	for _, p := range l.source.programs {
		if selector.Matches(labels.Set(p.labels())) {
			matching = append(matching, p)
		}
	}
	for _, node := range component.All(l.source.nodes.Lister()) {
		selected = append(selected, on(node, matching)...)
	}
	return selected, nil
}

// HasSynced waits for the Nodes too. Otherwise each new leader would empty the endpoints for a moment.
func (i informer) HasSynced() bool {
	return i.SharedIndexInformer.HasSynced() && i.source.nodes.Informer().HasSynced()
}

func (i informer) AddEventHandler(h cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	if _, err := i.source.nodes.Informer().AddEventHandler(nodeEvents{h, i.source.programs}); err != nil {
		return nil, err
	}
	return i.SharedIndexInformer.AddEventHandler(h)
}

// nodeEvents tells a handler of pods what each change to a Node does to the stand-ins. Its signatures are client-go's.
type nodeEvents struct {
	pods     cache.ResourceEventHandler
	programs []program
}

func (e nodeEvents) OnAdd(node any, _ bool) { e.OnUpdate(nil, node) }

func (e nodeEvents) OnDelete(node any) {
	if tombstone, missed := node.(cache.DeletedFinalStateUnknown); missed {
		node = tombstone.Obj
	}
	e.OnUpdate(node, nil)
}

func (e nodeEvents) OnUpdate(before, after any) {
	var old, current []*corev1.Pod
	if node, ok := before.(*corev1.Node); ok {
		old = on(node, e.programs)
	}
	if node, ok := after.(*corev1.Node); ok {
		current = on(node, e.programs)
	}
	if reflect.DeepEqual(old, current) {
		return
	}
	for _, pod := range old {
		e.pods.OnDelete(pod)
	}
	for _, pod := range current {
		e.pods.OnAdd(pod, false)
	}
}
