package kubelet

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	core "k8s.io/client-go/kubernetes/typed/core/v1"
)

// registrar is the kubelet's client, but for the creation of the Node, which is complete from its first version on.
type registrar struct {
	kubernetes.Interface
	machine *Machine
}

func (r registrar) CoreV1() core.CoreV1Interface {
	return registrarCore{r.Interface.CoreV1(), r.machine}
}

type registrarCore struct {
	core.CoreV1Interface
	machine *Machine
}

func (r registrarCore) Nodes() core.NodeInterface {
	return registrarNodes{r.CoreV1Interface.Nodes(), r.machine}
}

type registrarNodes struct {
	core.NodeInterface
	machine *Machine
}

func (r registrarNodes) Create(ctx context.Context, node *corev1.Node, o metav1.CreateOptions) (*corev1.Node, error) {
	node = node.DeepCopy() // The kubelet forces the labels of its own copy on a Node that exists already.
	r.machine.register(node)
	return r.NodeInterface.Create(ctx, node, o)
}

// update makes one write that a registered Node needs, and reports whether it needed one.
func (m *Machine) update(ctx context.Context, nodes core.NodeInterface, node *corev1.Node) (bool, error) {
	wanted := node.DeepCopy()
	m.describe(wanted)
	write := nodes.Update
	if equality.Semantic.DeepEqual(node, wanted) {
		m.address(wanted)
		write = nodes.UpdateStatus
	}
	if equality.Semantic.DeepEqual(node, wanted) {
		return false, nil
	}
	// After a conflict, the informer brings the newer Node.
	if _, err := write(ctx, wanted, metav1.UpdateOptions{}); err != nil && !apierrors.IsConflict(err) {
		return true, fmt.Errorf("put the platform's description on the Node: %w", err)
	}
	return true, nil
}
