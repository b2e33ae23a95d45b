package active

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/kubernetes/pkg/controlplane/reconcilers"

	"github.com/keelson-os/keelson/base/layout"
)

// known stands in for upstream's leases on apiservers' addresses.
type known []string

func (k known) ListLeases() ([]string, error) { return k, nil }
func (known) UpdateLease(string) error        { return nil }
func (known) RemoveLease(string) error        { return nil }
func (known) Destroy()                        {}

// writeEndpoints has upstream's code write the Endpoints and the EndpointSlice of the "kubernetes" Service.
func writeEndpoints(client kubernetes.Interface, addresses []string) error {
	reconciler := reconcilers.NewLeaseEndpointReconciler(
		reconcilers.NewEndpointsAdapter(client.CoreV1(), client.DiscoveryV1()),
		known(addresses),
	)
	return reconciler.ReconcileEndpoints(
		"kubernetes",
		nil,
		[]corev1.EndpointPort{{Name: "https", Protocol: corev1.ProtocolTCP, Port: layout.APIServerPort}},
		true,
	)
}
