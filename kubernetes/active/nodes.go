package active

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	listers "k8s.io/client-go/listers/core/v1"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

func writeNodes(
	ctx context.Context,
	client kubernetes.Interface,
	nodes listers.NodeLister,
	c kubelink.Cluster,
	d kubelink.Declared,
) (failures error) {
	for name, m := range c.Members {
		node, err := nodes.Get(name)
		if err != nil || len(m.Roles) == 0 {
			continue // It has not registered yet, or it is leaving.
		}
		wanted := withRoles(node, m.Roles)
		if metadata, known := d.Nodes[name]; known {
			applyMetadata(wanted, metadata)
		}
		if !equality.Semantic.DeepEqual(node.ObjectMeta, wanted.ObjectMeta) ||
			!equality.Semantic.DeepEqual(node.Spec, wanted.Spec) {
			_, err := client.CoreV1().Nodes().Update(ctx, wanted, metav1.UpdateOptions{})
			failures = errors.Join(failures, err)
		}
	}
	return failures
}

// withRoles returns a copy of a Node with the labels and the taint of its roles. It also lifts a cordon that was meant
// to last only until the next boot.
func withRoles(old *corev1.Node, roles []string) *corev1.Node {
	node, taint := old.DeepCopy(), component.NoPodsTaint()
	for role, label := range map[string]string{config.Controller: "control-plane", config.Worker: "worker"} {
		if !slices.Contains(roles, role) {
			delete(node.Labels, component.RolePrefix+label)
		} else if !metav1.HasLabel(node.ObjectMeta, component.RolePrefix+label) {
			metav1.SetMetaDataLabel(&node.ObjectMeta, component.RolePrefix+label, "")
		}
	}
	isTaint := func(t corev1.Taint) bool { return t.MatchTaint(&taint) }
	worker := slices.Contains(roles, config.Worker)
	wasWorker := metav1.HasLabel(old.ObjectMeta, component.RolePrefix+"worker")
	switch {
	case !worker && !slices.ContainsFunc(node.Spec.Taints, isTaint):
		node.Spec.Taints = append(node.Spec.Taints, taint)
	case worker && !wasWorker: // On a node that was a worker already, the taint is an operator's.
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, isTaint)
	}
	if boot, ok := node.Annotations[layout.CordonedForBoot]; ok && boot != node.Status.NodeInfo.BootID {
		delete(node.Annotations, layout.CordonedForBoot)
		node.Spec.Unschedulable = false
	}
	return node
}
