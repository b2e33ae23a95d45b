package active

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/kubernetes/pkg/controlplane/reconcilers"

	"github.com/keelson-os/keelson/base/layout"
)

// fixedLeases stands in for upstream's leases on apiservers' addresses.
type fixedLeases []string

func (l fixedLeases) ListLeases() ([]string, error) { return l, nil }
func (fixedLeases) UpdateLease(string) error        { return nil }
func (fixedLeases) RemoveLease(string) error        { return nil }
func (fixedLeases) Destroy()                        {}

// writeEndpoints has upstream's code write the Endpoints and the EndpointSlice of the "kubernetes" Service.
func writeEndpoints(client kubernetes.Interface, addresses []string) error {
	adapter := reconcilers.NewEndpointsAdapter(client.CoreV1(), client.DiscoveryV1())
	reconciler := reconcilers.NewLeaseEndpointReconciler(adapter, fixedLeases(addresses))
	ports := []corev1.EndpointPort{{Name: "https", Protocol: corev1.ProtocolTCP, Port: layout.APIServerPort}}
	return reconciler.ReconcileEndpoints("kubernetes", nil, ports, true)
}
