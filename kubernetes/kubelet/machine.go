package kubelet

import (
	"cmp"
	"maps"
	"net/netip"
	"net/url"
	"slices"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/notify"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// uninitialized is the taint with which a Node waits for a cloud controller manager.
const uninitialized = "node.cloudprovider.kubernetes.io/uninitialized"

// A Machine puts on the Node what the platform and the configuration say of it, as a cloud controller would.
type Machine struct {
	config  kubelink.Config
	said    atomic.Pointer[kubelink.Machine]
	changed notify.Notifier
}

// NewMachine returns the machine as it was when the process started.
func NewMachine(config kubelink.Config) *Machine {
	m := &Machine{config: config}
	m.Set(config.Machine)
	return m
}

// Set takes what the platform says now.
func (m *Machine) Set(said kubelink.Machine) {
	m.said.Store(&said)
	m.changed.Notify()
}

// leavesAddresses reports whether the kubelet must leave the Node's addresses to others. It would otherwise take the
// external ones off at each report, and only its setting for an external cloud stops that.
func leavesAddresses(node kubelink.Config) bool {
	return node.ExternalCloud || node.Platform != config.Metal || len(node.ExternalAddresses) > 0
}

// addressesOf returns the node's own addresses. A cloud controller refuses a Node with one that the cloud does not
// know, so it is not shown a pods' gateway in the second place.
func addressesOf(node kubelink.Config) []netip.Addr {
	all := node.NodeAddresses
	if node.ExternalCloud && len(all) == 2 && node.ClusterPodRanges[1].Contains(all[1]) {
		return all[:1]
	}
	return all
}

func (m *Machine) providerID() string { return cmp.Or(m.config.ProviderID, m.said.Load().ProviderID) }

// register completes a Node that the kubelet is about to create.
func (m *Machine) register(node *corev1.Node) {
	if !m.config.ExternalCloud {
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, isUninitialized)
	}
	for key, value := range m.config.PlatformLabels {
		metav1.SetMetaDataLabel(&node.ObjectMeta, key, value)
	}
	m.describe(node)
	m.address(node)
}

func isUninitialized(t corev1.Taint) bool { return t.Key == uninitialized }

// describe gives a Node the providerID and the labels that it lacks. A label follows the platform only while it has
// the platform's last value, which an annotation records, so the configuration's and anybody else's stay.
func (m *Machine) describe(node *corev1.Node) {
	node.Spec.ProviderID = cmp.Or(node.Spec.ProviderID, m.providerID())
	labels := maps.Clone(m.said.Load().Labels)
	maps.DeleteFunc(labels, func(_, value string) bool { return len(validation.IsValidLabelValue(value)) > 0 })
	if len(labels) == 0 {
		return
	}
	last, _ := url.ParseQuery(node.Annotations[layout.FromPlatform]) // What cannot be read was not ours.
	now := url.Values{}
	for key, value := range labels {
		if current, has := node.Labels[key]; !has || last.Has(key) && current == last.Get(key) {
			metav1.SetMetaDataLabel(&node.ObjectMeta, key, value)
		}
		now.Set(key, value)
	}
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, layout.FromPlatform, now.Encode())
}

// address gives a Node its addresses, unless they are the kubelet's job, or a cloud controller has taken over.
func (m *Machine) address(node *corev1.Node) {
	takenOver := m.config.ExternalCloud && !slices.ContainsFunc(node.Spec.Taints, isUninitialized)
	if takenOver || !leavesAddresses(m.config) {
		return
	}
	external := m.config.ExternalAddresses
	if external == nil {
		external = m.said.Load().External
	}
	var all []corev1.NodeAddress
	add := func(kind corev1.NodeAddressType, address string) {
		if entry := (corev1.NodeAddress{Type: kind, Address: address}); !slices.Contains(all, entry) {
			all = append(all, entry)
		}
	}
	for _, address := range addressesOf(m.config) {
		add(corev1.NodeInternalIP, address.String())
	}
	for _, address := range external {
		add(corev1.NodeExternalIP, address.String())
	}
	add(corev1.NodeHostName, m.config.NodeName)
	node.Status.Addresses = all
}

// remark says what a Node cannot take of its description, or nothing.
func (m *Machine) remark(node *corev1.Node) string {
	if wanted := m.providerID(); wanted != "" && wanted != node.Spec.ProviderID {
		return "the Node keeps the providerID " + node.Spec.ProviderID + ", as Kubernetes cannot change it to " + wanted
	}
	labels := m.said.Load().Labels
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		if !metav1.HasLabel(node.ObjectMeta, key) {
			return "the platform's value for the label " + key + " is not valid; set one in the configuration"
		}
	}
	return ""
}
