// Package drain evicts a node's pods, with kubectl's own code, before the node restarts, stops being a worker or
// leaves the cluster.
//
// Pods are evicted as far as their disruption budgets allow. If a drain fails, the node takes pods again. A node that
// somebody had cordoned before stays cordoned in any case.
package drain

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	kubectldrain "k8s.io/kubectl/pkg/drain"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/ui"
)

const (
	timeout          = 10 * time.Minute
	evictionInterval = 5 * time.Second
	controllerTaint  = "node-role.kubernetes.io/control-plane"
)

// A Drainer drains the nodes of one cluster.
type Drainer struct {
	// Connect is called for each drain, since a credential may not last through the upgrade of a whole cluster.
	Connect func(context.Context) (kubernetes.Interface, error)
	UI      ui.UI
}

// A plan is how one kind of drain differs from the others.
type plan struct {
	// spares reports whether a pod stays on the node.
	spares func(corev1.Pod) bool
	// bootID, if not nil, has the cluster lift the cordon once the node is in another boot than this one.
	bootID *string
	// uncordon lifts the cordon as soon as the pods are gone.
	uncordon bool
}

// ForRestart drains a node that is about to end the given boot. It spares the pods that nothing would create again.
// The cluster lifts the cordon at the node's next boot.
func (d Drainer) ForRestart(ctx context.Context, node, bootID string) error {
	return d.drain(ctx, node, plan{spares: hasNoController, bootID: &bootID})
}

// ForRoleChange drains a node that has stopped being a worker. It spares the pods that tolerate a controller, and
// lifts the cordon afterwards.
func (d Drainer) ForRoleChange(ctx context.Context, node string) error {
	return d.drain(ctx, node, plan{spares: toleratesController, uncordon: true})
}

// ForRemoval drains a node that is about to leave the cluster, and leaves it cordoned.
func (d Drainer) ForRemoval(ctx context.Context, node string) error {
	return d.drain(ctx, node, plan{spares: func(corev1.Pod) bool { return false }})
}

func hasNoController(pod corev1.Pod) bool { return metav1.GetControllerOf(&pod) == nil }

func toleratesController(pod corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool {
		toleratesAll := t.Key == "" && t.Operator == corev1.TolerationOpExists
		return toleratesAll || t.Key == controllerTaint
	})
}

func (d Drainer) drain(ctx context.Context, name string, p plan) error {
	client, err := d.Connect(ctx)
	if err != nil {
		return cannotDrain(err)
	}
	node, err := client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err != nil {
		return cannotDrain(err)
	}
	d.UI.Progress(name + ": draining")
	if err := d.cordonAndEvict(ctx, client, node, p); err != nil {
		undoErr := uncordon(ctx, client, node)
		return errors.Join(cannotDrain(err), undoErr)
	}
	if p.uncordon {
		return uncordon(ctx, client, node)
	}
	return nil
}

func cannotDrain(err error) error { return fmt.Errorf("cannot drain it: %w", err) }

func (d Drainer) cordonAndEvict(ctx context.Context, client kubernetes.Interface, node *corev1.Node, p plan) error {
	if err := setCordon(ctx, client, node, true, p.bootID); err != nil {
		return err
	}
	filter := func(pod corev1.Pod) kubectldrain.PodDeleteStatus {
		return kubectldrain.PodDeleteStatus{Delete: !p.spares(pod)}
	}
	return kubectldrain.RunNodeDrain(&kubectldrain.Helper{
		Ctx:                  ctx,
		Client:               client,
		Force:                true,
		IgnoreAllDaemonSets:  true,
		DeleteEmptyDirData:   true,
		GracePeriodSeconds:   -1, // each pod's own
		Timeout:              timeout,
		EvictErrorRetryDelay: evictionInterval,
		Out:                  io.Discard,
		ErrOut:               d.UI.Writer(),
		AdditionalFilters:    []kubectldrain.PodFilter{filter},
	}, node.Name)
}

// uncordon works even if ctx has ended, so that an interrupted drain is undone too.
func uncordon(ctx context.Context, client kubernetes.Interface, node *corev1.Node) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), conn.CallTimeout)
	defer cancel()
	return setCordon(ctx, client, node, false, nil)
}

// setCordon takes the node as it was before the drain, and leaves it alone if it was cordoned then.
func setCordon(ctx context.Context, client kubernetes.Interface, node *corev1.Node, on bool, bootID *string) error {
	if node.Spec.Unschedulable {
		return nil
	}
	annotation := "null" // which removes it
	if bootID != nil {
		annotation = strconv.Quote(*bootID)
	}
	patch := fmt.Appendf(nil, `{"spec":{"unschedulable":%t},"metadata":{"annotations":{%q:%s}}}`,
		on, layout.CordonedForBoot, annotation)
	_, err := client.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}
