package kubelet

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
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

func TestANodeIsReadyWhileAPolicyRefusesItsDescription(t *testing.T) {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}, Spec: corev1.NodeSpec{PodCIDR: "10.244.0.0/24"}}
	client := fake.NewClientset(node)
	var allowed, ready atomic.Bool
	client.PrependReactor("update", "nodes", func(clienttesting.Action) (bool, runtime.Object, error) {
		if allowed.Load() {
			return false, nil, nil
		}
		return true, nil, errors.New("the policy says no")
	})
	g := graphtest.Run(t, graph.Service{Name: kubelink.Node, Run: func(ctx context.Context) error {
		return followNode(ctx, client, NewMachine(onGCP()), func() { ready.Store(true) })
	}})
	graphtest.Eventually(t, 30*time.Second, func() error {
		if all, _ := g.Statuses(); !ready.Load() || !strings.Contains(all[0].Detail, "the policy says no") {
			return fmt.Errorf("the service is %+v", all[0])
		}
		return nil
	})
	allowed.Store(true)
	graphtest.Eventually(t, 30*time.Second, func() error {
		stored, err := client.CoreV1().Nodes().Get(t.Context(), "a", metav1.GetOptions{})
		if all, _ := g.Statuses(); err == nil && (stored.Spec.ProviderID == "" || all[0].Detail != "") {
			return fmt.Errorf("the Node is %s, and the service %+v", summary(stored), all[0])
		}
		return err
	})
}
