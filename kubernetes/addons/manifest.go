package addons

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/layout"
)

// An addon is an add-on whose manifest has been read.
type addon struct {
	config.Addon
	// objects are in the order in which to apply them.
	objects []*unstructured.Unstructured
	// unreadable is why some objects are missing. Nothing of such an add-on is applied, released or deleted.
	unreadable error
}

// read parses the manifests. It returns each add-on after those that it needs.
func read(declared []config.Addon) (addons []addon) {
	for _, a := range config.InOrder(declared) {
		documents, err := a.Objects()
		next := addon{Addon: a, unreadable: err}
		for _, data := range documents {
			o := &unstructured.Unstructured{}
			if err := o.UnmarshalJSON(data); err != nil {
				next.unreadable = errors.New("an object cannot be decoded") // err may quote a Secret
				continue
			}
			prepare(o, a.Name)
			next.objects = append(next.objects, o)
		}
		slices.SortStableFunc(next.objects, func(a, b *unstructured.Unstructured) int {
			return rank(a.GetKind()) - rank(b.GetKind())
		})
		addons = append(addons, next)
	}
	return addons
}

func prepare(o *unstructured.Unstructured, addon string) {
	labels := map[string]string{}
	maps.Copy(labels, o.GetLabels())
	labels[layout.AddonLabel] = addon
	o.SetLabels(labels)
	// What "kubectl get" prints has these. kubectl creates an object in spite of them; server-side apply does not.
	for _, field := range []string{"uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"} {
		unstructured.RemoveNestedField(o.Object, "metadata", field)
	}
}

// rank puts what others depend on first, and last what would hold others up until its pods run.
func rank(kind string) int {
	switch kind {
	case "Namespace", "CustomResourceDefinition":
		return -3
	case "PriorityClass", "ServiceAccount", "ClusterRole", "Role":
		return -2
	case "Secret", "ConfigMap", "ClusterRoleBinding", "RoleBinding", "Service":
		return -1
	case "APIService", "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration":
		return 1
	}
	return 0
}

// nameAsWritten returns the name in a manifest. It has a namespace even if the object's kind has none.
func nameAsWritten(o *unstructured.Unstructured) config.ObjectName {
	return config.ObjectName{
		Group:     o.GroupVersionKind().Group,
		Kind:      o.GetKind(),
		Namespace: cmp.Or(o.GetNamespace(), "default"),
		Name:      o.GetName(),
	}
}

// available reports false only for a workload whose pods are not available yet.
func available(o *unstructured.Unstructured) bool {
	number := func(path ...string) int64 {
		n, _, _ := unstructured.NestedInt64(o.Object, path...) // 0 while there is none
		return n
	}
	seen := number("status", "observedGeneration") >= o.GetGeneration()
	switch o.GroupVersionKind().GroupKind().String() {
	case "Deployment.apps", "StatefulSet.apps":
		return seen && number("status", "availableReplicas") >= number("spec", "replicas")
	case "DaemonSet.apps": // a dead node must not hold up the rest
		return seen && (number("status", "numberAvailable") > 0 || number("status", "desiredNumberScheduled") == 0)
	}
	return true
}
