package active

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/kubernetes/dns"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// keepKubeDNS creates the Service kube-dns whenever it is missing, until ctx ends. It changes none that exists.
func (s service) keepKubeDNS(ctx context.Context, client kubernetes.Interface) {
	wanted := dns.KubeDNS()
	factory := component.Informers(client, "", "metadata.namespace="+wanted.Namespace+",metadata.name="+wanted.Name)
	services := factory.Core().V1().Services()
	changes, err := component.Changes(services.Informer())
	if err != nil || !component.Sync(ctx, factory) { // Both mean that ctx has ended.
		return
	}
	s.whileActive(ctx, func(kubelink.Cluster) error {
		if len(component.All(services.Lister())) > 0 {
			return nil
		}
		return createKubeDNS(ctx, client, s.config.UsualDNSAddress())
	}, changes)
}

// createKubeDNS takes any ClusterIP if another Service has the usual one. It looks for that Service, since the
// apiserver's refusal is the same for an address that is taken and for an allocator that is not ready.
func createKubeDNS(ctx context.Context, client kubernetes.Interface, usual netip.Addr) error {
	all, err := client.CoreV1().Services("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("list the Services: %w", err)
	}
	wanted := dns.KubeDNS()
	hasIt := func(s corev1.Service) bool { return slices.Contains(s.Spec.ClusterIPs, usual.String()) }
	if !slices.ContainsFunc(all.Items, hasIt) {
		wanted.Spec.ClusterIP = usual.String()
	}
	_, err = client.CoreV1().Services(wanted.Namespace).Create(ctx, wanted, metav1.CreateOptions{})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("create the Service %s: %w", wanted.Name, err)
	}
	return nil
}
