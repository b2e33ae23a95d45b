package kubelet

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

func TestWhyANodeTakesNoPods(t *testing.T) {
	node := func(boot, notReady, taint string) *corev1.Node {
		n := &corev1.Node{Spec: corev1.NodeSpec{Taints: []corev1.Taint{{Key: taint}}}}
		n.Status.NodeInfo.BootID = boot
		ready := corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionTrue}
		if notReady != "" {
			ready.Status, ready.Message = corev1.ConditionFalse, notReady
		}
		n.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeDiskPressure}, ready}
		return n
	}
	const noCNI = "NetworkReady=false reason:NetworkPluginNotReady"
	for name, c := range map[string]struct {
		node   *corev1.Node
		ownCNI bool
		want   reason.Code
	}{
		"ready":                      {node("this", "", "an operator's"), true, ""},
		"not registered":             {nil, true, reason.KubeNodeUnregistered},
		"ready before the reboot":    {node("last", "", ""), true, reason.KubeNodeNotReported},
		"still tainted":              {node("this", "", corev1.TaintNodeNotReady), true, reason.KubeNodeTainted},
		"our network is not up":      {node("this", noCNI, ""), true, reason.KubeNodeNotReady},
		"another's is not installed": {node("this", noCNI, corev1.TaintNodeNotReady), false, ""},
		"the runtime is down":        {node("this", "runtime is down", ""), false, reason.KubeNodeNotReady},
	} {
		_, trouble := judgeNode(c.node, kubelink.Config{BootID: "this", PodNetwork: c.ownCNI})
		if reason.Of(trouble) != c.want || (trouble == nil) != (c.want == "") {
			t.Errorf("%s: got %v, want the reason %q", name, trouble, c.want)
		}
	}
}
