package active

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// applyMetadata gives a Node the configuration's labels and taints, and takes off those that an earlier configuration
// gave it. An annotation lists those, a label as KEY and a taint as KEY:EFFECT, so that anybody else's stay.
func applyMetadata(node *corev1.Node, m kubelink.NodeMetadata) {
	names := slices.Sorted(maps.Keys(m.Labels))
	for _, t := range m.Taints {
		names = append(names, t.Key+":"+t.Effect)
	}
	for old := range strings.FieldsSeq(node.Annotations[layout.Configured]) {
		if !slices.Contains(names, old) {
			removeLabelOrTaint(node, old)
		}
	}
	for key, value := range m.Labels {
		metav1.SetMetaDataLabel(&node.ObjectMeta, key, value)
	}
	for _, t := range m.Taints {
		setTaint(node, corev1.Taint{Key: t.Key, Value: t.Value, Effect: corev1.TaintEffect(t.Effect)})
	}
	delete(node.Annotations, layout.Configured)
	if len(names) > 0 {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, layout.Configured, strings.Join(names, " "))
	}
}

// removeLabelOrTaint cannot mistake one for the other, because a label's key has no colon.
func removeLabelOrTaint(node *corev1.Node, name string) {
	delete(node.Labels, name)
	isIt := func(t corev1.Taint) bool { return t.Key+":"+string(t.Effect) == name }
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, isIt)
}

func setTaint(node *corev1.Node, wanted corev1.Taint) {
	i := slices.IndexFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&wanted) })
	if i < 0 {
		node.Spec.Taints = append(node.Spec.Taints, wanted)
		return
	}
	node.Spec.Taints[i].Value = wanted.Value
}
