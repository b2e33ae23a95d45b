package active

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	nodeutil "k8s.io/component-helpers/node/util"
	"k8s.io/utils/ptr"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/network/ranges"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// assigned is the condition that says why a Service has no address.
const assigned = "keelson.io/Assigned"

// balancers gives each Service of type LoadBalancer its addresses, and a node to announce them.
// With an empty pool it watches and writes nothing.
type balancers struct {
	pool    []netip.Prefix
	client  kubernetes.Interface
	factory informers.SharedInformerFactory
}

func (b balancers) sources() []cache.SharedIndexInformer {
	if len(b.pool) == 0 {
		return nil
	}
	return []cache.SharedIndexInformer{
		b.factory.Core().V1().Services().Informer(),
		b.factory.Discovery().V1().EndpointSlices().Informer(),
	}
}

func (b balancers) write(ctx context.Context, c kubelink.Cluster) error {
	if len(b.pool) == 0 {
		return nil
	}
	services := component.All(b.factory.Core().V1().Services().Lister())
	endpoints := component.All(b.factory.Discovery().V1().EndpointSlices().Lister())
	var healthy []string
	for _, node := range component.All(b.factory.Core().V1().Nodes().Lister()) {
		if c.Members[node.Name].Connected && mayAnnounce(node) {
			healthy = append(healthy, node.Name)
		}
	}
	var errs []error
	for _, s := range plan(b.pool, services, endpoints, healthy) {
		// A write of the status also stores the annotation.
		_, err := b.client.CoreV1().Services(s.Namespace).UpdateStatus(ctx, s, metav1.UpdateOptions{})
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

func mayAnnounce(node *corev1.Node) bool {
	_, ready := nodeutil.GetNodeCondition(&node.Status, corev1.NodeReady)
	excluded := metav1.HasLabel(node.ObjectMeta, corev1.LabelNodeExcludeBalancers)
	return ready != nil && ready.Status == corev1.ConditionTrue && !excluded
}

// plan returns the Services that have to change.
func plan(
	pool []netip.Prefix,
	services []*corev1.Service,
	endpoints []*discoveryv1.EndpointSlice,
	healthy []string,
) (changed []*corev1.Service) {
	services = slices.DeleteFunc(slices.Clone(services), func(s *corev1.Service) bool {
		return s.Spec.Type != corev1.ServiceTypeLoadBalancer || s.Spec.LoadBalancerClass != nil
	})
	slices.SortFunc(services, func(a, b *corev1.Service) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.UID, b.UID))
	})
	// An address stays with the Service that has it. If two have it, the older one keeps it.
	owners := map[netip.Addr]*corev1.Service{}
	for _, s := range slices.Backward(services) {
		for _, address := range component.BalancerAddresses(s) {
			owners[address] = s
		}
	}
	for _, old := range services {
		s := old.DeepCopy()
		s.Status.LoadBalancer.Ingress = nil
		condition := metav1.Condition{Type: assigned, Status: metav1.ConditionTrue, Reason: "Assigned"}
		for _, family := range s.Spec.IPFamilies {
			address, err := allocate(pool, owners, old, family)
			if err != nil {
				condition.Status, condition.Reason, condition.Message = metav1.ConditionFalse, "NoAddress", err.Error()
				continue
			}
			owners[address] = old
			ingress := corev1.LoadBalancerIngress{IP: address.String(), IPMode: new(corev1.LoadBalancerIPModeVIP)}
			s.Status.LoadBalancer.Ingress = append(s.Status.LoadBalancer.Ingress, ingress)
		}
		meta.SetStatusCondition(&s.Status.Conditions, condition)
		metav1.SetMetaDataAnnotation(&s.ObjectMeta, layout.AnnouncedBy, announcer(s, endpoints, healthy))
		if !equality.Semantic.DeepEqual(s, old) {
			changed = append(changed, s)
		}
	}
	return changed
}

// allocate returns the address of one family that a Service asks for, or else the one that it has, or else the first
// that is free.
func allocate(
	pool []netip.Prefix,
	owners map[netip.Addr]*corev1.Service,
	s *corev1.Service,
	family corev1.IPFamily,
) (netip.Addr, error) {
	usable := func(a netip.Addr) bool {
		return component.Family(a) == family && ranges.Contain(pool, a) && (owners[a] == nil || owners[a] == s)
	}
	asked, err := netip.ParseAddr(s.Spec.LoadBalancerIP)
	// A dual-stack Service can ask for an address of only one of its families.
	ofOtherFamily := err == nil && component.Family(asked) != family && len(s.Spec.IPFamilies) != 1
	if s.Spec.LoadBalancerIP != "" && !ofOtherFamily {
		if err != nil || !usable(asked) {
			return asked, fmt.Errorf("%.64q is taken, or not in the ranges %s", s.Spec.LoadBalancerIP, pool)
		}
		return asked, nil
	}
	held := component.BalancerAddresses(s)
	if i := slices.IndexFunc(held, usable); i >= 0 {
		return held[i], nil
	}
	for _, p := range pool {
		for a := p.Addr(); p.Contains(a) && component.Family(a) == family; a = a.Next() {
			// An address that may be a subnet's own, or its broadcast address, is given only when asked for.
			last := a.As16()[15]
			if usable(a) && last != 0 && last != 255 {
				return a, nil
			}
		}
	}
	return netip.Addr{}, fmt.Errorf("no %s address is free in %s", family, pool)
}

// announcer returns the node that is to announce a Service's addresses, or "" if none can. The one that does so
// already stays while it can. Otherwise a hash spreads the Services evenly.
func announcer(s *corev1.Service, endpoints []*discoveryv1.EndpointSlice, healthy []string) string {
	if s.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal {
		serving := nodesServing(s, endpoints)
		healthy = slices.DeleteFunc(slices.Clone(healthy), func(node string) bool { return !serving[node] })
	}
	if len(healthy) == 0 {
		return ""
	}
	if current := s.Annotations[layout.AnnouncedBy]; slices.Contains(healthy, current) {
		return current
	}
	rank := func(node string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(string(s.UID)+node))) }
	return slices.MinFunc(healthy, func(a, b string) int { return cmp.Compare(rank(a), rank(b)) })
}

// nodesServing returns the nodes that have a ready endpoint of a Service.
func nodesServing(s *corev1.Service, endpoints []*discoveryv1.EndpointSlice) map[string]bool {
	serving := map[string]bool{}
	for _, slice := range endpoints {
		if slice.Namespace != s.Namespace || slice.Labels[discoveryv1.LabelServiceName] != s.Name {
			continue
		}
		for _, e := range slice.Endpoints {
			if ptr.Deref(e.Conditions.Ready, true) {
				serving[ptr.Deref(e.NodeName, "")] = true
			}
		}
	}
	return serving
}
