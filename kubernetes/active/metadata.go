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

// mark gives a Node the configuration's labels and taints, and takes off those that it gave before. Others' stay.
func mark(node *corev1.Node, m kubelink.NodeMetadata) {
	names := slices.Sorted(maps.Keys(m.Labels))
	var taints []corev1.Taint
	for _, t := range m.Taints {
		taints = append(taints, corev1.Taint{Key: t.Key, Value: t.Value, Effect: corev1.TaintEffect(t.Effect)})
		names = append(names, t.Key+":"+t.Effect)
	}
	for old := range strings.FieldsSeq(node.Annotations[layout.Configured]) {
		if !slices.Contains(names, old) {
			delete(node.Labels, old) // a label's key has no colon
			node.Spec.Taints = slices.DeleteFunc(
				node.Spec.Taints,
				func(t corev1.Taint) bool { return t.Key+":"+string(t.Effect) == old },
			)
		}
	}
	for key, value := range m.Labels {
		metav1.SetMetaDataLabel(&node.ObjectMeta, key, value)
	}
	for _, wanted := range taints {
		if i := slices.IndexFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&wanted) }); i >= 0 {
			node.Spec.Taints[i].Value = wanted.Value
		} else {
			node.Spec.Taints = append(node.Spec.Taints, wanted)
		}
	}
	if delete(node.Annotations, layout.Configured); len(names) > 0 {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, layout.Configured, strings.Join(names, " "))
	}
}
