package active

import (
	"context"
	"fmt"
	"net/netip"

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

// createKubeDNS takes any ClusterIP if another Service has the usual one.
func createKubeDNS(ctx context.Context, client kubernetes.Interface, usual netip.Addr) error {
	wanted := dns.KubeDNS()
	services := client.CoreV1().Services(wanted.Namespace)
	wanted.Spec.ClusterIP = usual.String()
	_, err := services.Create(ctx, wanted, metav1.CreateOptions{})
	if apierrors.IsInvalid(err) {
		_, err = services.Create(ctx, dns.KubeDNS(), metav1.CreateOptions{})
	}
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("create the Service %s: %w", wanted.Name, err)
	}
	return nil
}
