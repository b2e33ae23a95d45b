package addons

import (
	"bytes"
	"cmp"
	"compress/flate"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// An addon is an add-on whose manifest has been read. It keeps none of the text.
type addon struct {
	config.Addon
	// id changes whenever the manifest does.
	id string
	// first come before the hooks, and objects after those that run before an install or an upgrade. Each list is in
	// the order in which to apply it.
	first, hooks, objects []*object
	// unreadable is why some objects are missing. Nothing of such an add-on is applied, released or deleted.
	unreadable error
}

// An object is one of a manifest. Its content is compressed, since it is needed only when it must be applied.
type object struct {
	// name is as it is written, with a namespace whatever its kind.
	name     config.ObjectName
	version  string
	handling config.Handling
	// ends says that it is meant to finish, and may then go away.
	ends bool
	// digest covers all of it but the add-on's label.
	digest     string
	compressed []byte
}

func (o *object) String() string { return o.name.Kind + " " + o.name.Name }

// content returns a copy, with the label of an add-on.
func (o *object) content(addon string) (*unstructured.Unstructured, error) {
	data, err := io.ReadAll(flate.NewReader(bytes.NewReader(o.compressed)))
	if err != nil {
		return nil, err
	}
	content := &unstructured.Unstructured{}
	if err := content.UnmarshalJSON(data); err != nil {
		return nil, errUndecodable
	}
	prepare(content, addon)
	return content, nil
}

// errUndecodable takes the place of the decoder's error, which may quote a Secret.
var errUndecodable = errors.New("an object cannot be decoded")

// read parses an add-on's manifest.
func read(declared config.Addon, id string) addon {
	a := addon{Addon: declared, id: id}
	a.Manifest = ""
	compressor, _ := flate.NewWriter(io.Discard, flate.BestSpeed) // It fails only for a level that is none.
	var undecodable error
	err := declared.EachObject(func(data json.RawMessage) {
		o, err := newObject(data, compressor)
		switch {
		case err != nil:
			undecodable = err
		case len(o.handling.Hooks) > 0:
			a.hooks = append(a.hooks, o)
		case o.handling.First:
			a.first = append(a.first, o)
		default:
			a.objects = append(a.objects, o)
		}
	})
	a.unreadable = cmp.Or(err, undecodable)
	byRank := func(a, b *object) int { return rank(a.name) - rank(b.name) }
	slices.SortStableFunc(a.first, byRank)
	slices.SortStableFunc(a.objects, byRank)
	return a
}

func newObject(data []byte, compressor *flate.Writer) (*object, error) {
	content := &unstructured.Unstructured{}
	if err := content.UnmarshalJSON(data); err != nil {
		return nil, errUndecodable
	}
	var compressed bytes.Buffer
	compressor.Reset(&compressed)
	if _, err := compressor.Write(data); err != nil {
		return nil, err
	}
	if err := compressor.Close(); err != nil {
		return nil, err
	}
	return &object{
		name:       nameAsWritten(content),
		version:    content.GroupVersionKind().Version,
		handling:   config.HandlingOf(content.GetAnnotations()),
		ends:       ends(content),
		digest:     digestOf(data),
		compressed: bytes.Clone(compressed.Bytes()),
	}, nil
}

func digestOf(data []byte) string { return fmt.Sprintf("%.16x", sha256.Sum256(data)) }

func (a addon) all() []*object { return slices.Concat(a.first, a.hooks, a.objects) }

func outlines(addons []addon) (all []kubelink.Outline) {
	for _, a := range addons {
		outline := kubelink.Outline{Name: a.Name, Unreadable: a.unreadable != nil}
		for _, o := range a.all() {
			outline.Objects = append(outline.Objects, o.name)
		}
		all = append(all, outline)
	}
	return all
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

// rank puts what others depend on first, and last what would hold others up until its pods run. Custom resources come
// after the workloads, one of which may be their webhook.
func rank(name config.ObjectName) int {
	switch name.Kind {
	case "Namespace":
		return -4
	case "CustomResourceDefinition":
		return -3
	case "PriorityClass", "ServiceAccount", "ClusterRole", "Role":
		return -2
	case "Secret", "ConfigMap", "ClusterRoleBinding", "RoleBinding", "Service":
		return -1
	case "APIService", "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration":
		return 2
	}
	if !scheme.Scheme.IsGroupRegistered(name.Group) {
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

// available is false only for a workload whose pods are not available yet, and a definition that is not served yet.
func available(o *unstructured.Unstructured) bool {
	number := func(path ...string) int64 {
		n, _, _ := unstructured.NestedInt64(o.Object, path...) // 0 while there is none
		return n
	}
	seen := number("status", "observedGeneration") >= o.GetGeneration()
	switch kindOfObject(o) {
	case "Deployment.apps", "StatefulSet.apps":
		return seen && number("status", "availableReplicas") >= number("spec", "replicas")
	case "DaemonSet.apps": // a dead node must not hold up the rest
		return seen && (number("status", "numberAvailable") > 0 || number("status", "desiredNumberScheduled") == 0)
	case definitionKind:
		return hasCondition(o, "Established")
	}
	return true
}

const definitionKind = "CustomResourceDefinition.apiextensions.k8s.io"

func kindOfObject(o *unstructured.Unstructured) string {
	return o.GroupVersionKind().GroupKind().String()
}

func hasCondition(o *unstructured.Unstructured, kind string) bool {
	_, found := condition(o, kind)
	return found
}

// condition returns the reason of a condition that is true.
func condition(o *unstructured.Unstructured, kind string) (reason string, found bool) {
	for _, c := range itemsAt(o, "status", "conditions") {
		if c.text("type") == kind && c.text("status") == "True" {
			return c.text("reason"), true
		}
	}
	return "", false
}

// A part is a mapping inside an object. Changing it changes the object.
type part unstructured.Unstructured

func (p part) text(path ...string) string {
	text, _, _ := unstructured.NestedString(p.Object, path...) // "" while there is none
	return text
}

// itemsAt returns the mappings in a list.
func itemsAt(o *unstructured.Unstructured, path ...string) (items []part) {
	value, _, _ := unstructured.NestedFieldNoCopy(o.Object, path...) // nil while there is none
	list, _ := value.([]any)
	for _, item := range list {
		if fields, ok := item.(map[string]any); ok {
			items = append(items, part{Object: fields})
		}
	}
	return items
}
