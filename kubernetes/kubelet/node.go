package kubelet

import (
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/network/ranges"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// NodeService is the service "node". It is running while the Node is Ready and
// takes pods. It also records the node's pod range on the Node.
func NodeService(config kubelink.Config, api *graph.Value[component.APIServer]) graph.Service {
	return graph.Service{Name: kubelink.Node, Watches: graph.Keys(api), Run: func(ctx context.Context) error {
		if _, err := api.Wait(ctx); err != nil {
			return err
		}
		client, err := component.Client(config, kubecerts.Kubelet)
		if err != nil {
			return err
		}
		factory := component.Informers(client, "", "metadata.name="+config.NodeName)
		nodes := factory.Core().V1().Nodes()
		changed, err := component.Changes(nodes.Informer())
		if err != nil {
			return err
		}
		factory.Start(ctx.Done())
		for {
			node, err := nodes.Lister().Get(config.NodeName)
			switch {
			case err != nil:
				graph.Trouble(ctx, errors.New("the kubelet has not registered the Node"))
			case node.Spec.PodCIDR == "":
				all := ranges.Strings(config.PodRanges)
				patch := fmt.Appendf(nil, `{"spec":{"podCIDR":%q,"podCIDRs":["%s"]}}`, all[0], strings.Join(all, `","`))
				if _, err := client.CoreV1().
					Nodes().
					Patch(ctx, node.Name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
					return fmt.Errorf("set the Node's pod range: %w", err)
				}
			case !config.PodNetwork && strings.Contains(notReady(node, config.BootID), "NetworkPluginNotReady"):
				graph.Describe(ctx, "not Ready until a CNI plugin is installed") // which takes a cluster that is up
				graph.Ready(ctx)
			case notReady(node, config.BootID) != "":
				graph.Trouble(ctx, errors.New(notReady(node, config.BootID)))
			default:
				graph.Describe(ctx, "")
				graph.Ready(ctx)
			}
			select {
			case <-changed:
			case <-ctx.Done():
				return nil
			}
		}
	}}
}

// notReady returns why the Node takes no pods, or "".
func notReady(node *corev1.Node, bootID string) string {
	if node.Status.NodeInfo.BootID != bootID {
		return "the kubelet has not reported since this boot"
	}
	for _, c := range node.Status.Conditions {
		if c.Type == corev1.NodeReady && c.Status != corev1.ConditionTrue {
			return "the Node is not Ready: " + c.Message
		}
	}
	for _, taint := range node.Spec.Taints {
		if taint.Key == corev1.TaintNodeNotReady || taint.Key == corev1.TaintNodeUnreachable {
			return "the controller-manager has not lifted the taint " + taint.Key
		}
	}
	return ""
}
