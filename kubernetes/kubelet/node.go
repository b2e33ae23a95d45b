package kubelet

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/reconcile"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/network/ranges"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// NodeService returns the service "node", which is running while the Node is Ready and takes pods.
// It also records the node's pod range on the Node, and keeps the machine's description there true. It calls ready
// each time that it finds the Node Ready.
func NodeService(machine *Machine, api *graph.Value[component.APIServer], ready func()) graph.Service {
	return graph.Service{
		Name:    kubelink.Node,
		Reason:  reason.KubeNodeNotReady,
		Watches: graph.Keys(api),
		Run: func(ctx context.Context) error {
			if _, err := api.Wait(ctx); err != nil {
				return err
			}
			client, err := component.Client(machine.config, kubecerts.Kubelet)
			if err != nil {
				return err
			}
			return followNode(ctx, client, machine, ready)
		},
	}
}

func followNode(ctx context.Context, client kubernetes.Interface, machine *Machine, ready func()) error {
	config := machine.config
	factory := component.Informers(client, "", "metadata.name="+config.NodeName)
	nodes := factory.Core().V1().Nodes()
	changes, err := component.Changes(nodes.Informer())
	if err != nil {
		return err
	}
	factory.Start(ctx.Done())
	refusals := retry.Backoff{First: time.Second, Max: time.Minute}
	step := func(ctx context.Context) (reconcile.Next, error) {
		node, _ := nodes.Lister().Get(config.NodeName) // It is nil until the kubelet has registered it.
		if node != nil && node.Spec.PodCIDR == "" {
			return reconcile.OnChange(), setPodRanges(ctx, client, config)
		}
		next, lacking := reconcile.OnChange(), ""
		if node != nil {
			// An admission policy may refuse the write for good, and the Node takes pods without it.
			if needed, err := machine.update(ctx, client.CoreV1().Nodes(), node); err != nil {
				next, lacking = reconcile.Within(refusals.Next()), "cannot "+err.Error()
			} else if !needed {
				refusals.Reset()
				lacking = machine.remark(node)
			}
		}
		remark, trouble := judgeNode(node, config)
		if trouble != nil {
			graph.Trouble(ctx, trouble)
			return next, nil
		}
		graph.Describe(ctx, cmp.Or(remark, lacking))
		graph.Ready(ctx)
		ready()
		return next, nil
	}
	return reconcile.Loop{Inputs: reconcile.On(changes, &machine.changed), Step: step}.Run(ctx)
}

func setPodRanges(ctx context.Context, client kubernetes.Interface, config kubelink.Config) error {
	all := ranges.Strings(config.PodRanges)
	patch := fmt.Appendf(nil, `{"spec":{"podCIDR":%q,"podCIDRs":["%s"]}}`, all[0], strings.Join(all, `","`))
	_, err := client.CoreV1().Nodes().Patch(ctx, config.NodeName, types.MergePatchType, patch, metav1.PatchOptions{})
	if err != nil {
		return reason.PodRangeNotSet.Wrap(fmt.Errorf("set the Node's pod range: %w", err))
	}
	return nil
}

// judgeNode returns why a Node takes no pods, or else a remark on it, which may be empty.
func judgeNode(node *corev1.Node, config kubelink.Config) (remark string, trouble error) {
	if node == nil {
		return "", reason.KubeNodeUnregistered.New("the kubelet has not registered the Node")
	}
	if node.Status.NodeInfo.BootID != config.BootID {
		return "", reason.KubeNodeNotReported.New("the kubelet has not reported since this boot")
	}
	for _, c := range node.Status.Conditions {
		if c.Type != corev1.NodeReady || c.Status == corev1.ConditionTrue {
			continue
		}
		// Installing a CNI plugin takes a cluster that is up, so its absence is no trouble. Upstream gives this cause
		// only in the condition's message.
		if !config.PodNetwork && strings.Contains(c.Message, "NetworkPluginNotReady") {
			return "not Ready until a CNI plugin is installed", nil
		}
		return "", reason.KubeNodeNotReady.New("the Node is not Ready: " + c.Message)
	}
	for _, taint := range node.Spec.Taints {
		if taint.Key == corev1.TaintNodeNotReady || taint.Key == corev1.TaintNodeUnreachable {
			return "", reason.KubeNodeTainted.New("the controller-manager has not lifted the taint " + taint.Key)
		}
	}
	return "", nil
}
