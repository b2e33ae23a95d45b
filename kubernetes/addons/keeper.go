package addons

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/durable"
	"github.com/keelson-os/keelson/kubernetes/link"
	"github.com/keelson-os/keelson/layout"
)

const inventoryName = "keelson-addons"

// The states of an add-on.
const (
	applied = "applied"
	waiting = "waiting"
	failed  = "failed"
)

// An entry names an object that has been applied.
type entry struct {
	Group     string `json:"group,omitempty"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

var inventoryFormat = durable.Format[[]entry]{Name: inventoryName, Version: 1}

func entryOf(o *unstructured.Unstructured) entry {
	return entry{o.GroupVersionKind().Group, o.GetKind(), cmp.Or(o.GetNamespace(), "default"), o.GetName()}
}

type keeper struct {
	inventory coreclient.ConfigMapInterface
	objects   dynamic.Interface
	mapper    meta.ResettableRESTMapper
}

// rank puts what others depend on first, and last what would hold others up until its pods run.
func rank(o *unstructured.Unstructured) int {
	return map[string]int{
		"Namespace": -3, "CustomResourceDefinition": -3, "PriorityClass": -2, "ServiceAccount": -2, "ClusterRole": -2, "Role": -2,
		"Secret": -1, "ConfigMap": -1, "ClusterRoleBinding": -1, "RoleBinding": -1, "Service": -1,
		"APIService": 1, "MutatingWebhookConfiguration": 1, "ValidatingWebhookConfiguration": 1,
	}[o.GetKind()]
}

func objectsOf(a config.Addon) (objects []*unstructured.Unstructured, err error) {
	all, err := a.Objects()
	for _, data := range all {
		o := &unstructured.Unstructured{}
		err = errors.Join(err, o.UnmarshalJSON(data), unstructured.SetNestedField(o.Object, a.Name, "metadata", "labels", layout.AddonLabel))
		objects = append(objects, o)
	}
	slices.SortStableFunc(objects, func(a, b *unstructured.Unstructured) int { return rank(a) - rank(b) })
	return objects, err
}

// keep applies and prunes once. What concerns no one add-on is reported under the name of the inventory.
func (k keeper) keep(ctx context.Context, addons []config.Addon) (states []link.Addon) {
	trouble := func(err error) []link.Addon {
		return append(states, link.Addon{Name: inventoryName, State: failed, Detail: err.Error()})
	}
	addons = config.InOrder(addons)
	objects := map[string][]*unstructured.Unstructured{}
	var wanted []entry
	for _, a := range addons {
		var err error
		if objects[a.Name], err = objectsOf(a); err != nil {
			return trouble(fmt.Errorf("%s: %w", a.Name, err))
		}
		for _, o := range objects[a.Name] {
			wanted = append(wanted, entryOf(o))
		}
	}
	dropped, err := k.note(ctx, wanted, true)
	if err != nil {
		return trouble(err)
	}
	done := map[string]bool{}
	for _, a := range addons {
		state := link.Addon{Name: a.Name, State: waiting}
		if i := slices.IndexFunc(a.Needs, func(name string) bool { return !done[name] }); i >= 0 {
			state.Detail = "it needs " + a.Needs[i]
		} else {
			state.State, state.Detail = k.applyAll(ctx, objects[a.Name], a.Force)
		}
		states, done[a.Name] = append(states, state), state.State == applied
	}
	for _, e := range slices.Backward(dropped) {
		err = errors.Join(err, k.prune(ctx, e))
	}
	if err == nil && len(dropped) > 0 {
		_, err = k.note(ctx, wanted, false)
	}
	if err != nil {
		return trouble(err)
	}
	return states
}

// note makes the inventory list what is wanted, and returns what else it listed. With keep, that stays in it.
func (k keeper) note(ctx context.Context, wanted []entry, keep bool) (dropped []entry, err error) {
	var listed []entry
	stored, err := k.inventory.Get(ctx, inventoryName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		stored, err = &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: inventoryName}}, nil
	} else if err == nil {
		listed, err = inventoryFormat.Decode([]byte(stored.Data["inventory"]))
	}
	if err != nil {
		return nil, fmt.Errorf("read what has been applied: %w", err)
	}
	dropped = slices.DeleteFunc(slices.Clone(listed), func(e entry) bool { return slices.Contains(wanted, e) })
	if keep {
		wanted = slices.Concat(dropped, wanted)
	}
	if slices.Equal(wanted, listed) {
		return dropped, nil
	}
	text, err := inventoryFormat.Encode(wanted)
	if stored.Data = map[string]string{"inventory": string(text)}; err == nil && stored.ResourceVersion == "" {
		_, err = k.inventory.Create(ctx, stored, metav1.CreateOptions{})
	} else if err == nil {
		_, err = k.inventory.Update(ctx, stored, metav1.UpdateOptions{})
	}
	return dropped, err
}

func (k keeper) resource(e entry, versions ...string) (dynamic.ResourceInterface, error) {
	mapping, err := k.mapper.RESTMapping(schema.GroupKind{Group: e.Group, Kind: e.Kind}, versions...)
	if err != nil {
		return nil, err
	} else if mapping.Scope.Name() == meta.RESTScopeNameRoot {
		return k.objects.Resource(mapping.Resource), nil
	}
	return k.objects.Resource(mapping.Resource).Namespace(e.Namespace), nil
}

// applyAll goes on past an object that fails, and tells of the first.
func (k keeper) applyAll(ctx context.Context, objects []*unstructured.Unstructured, force bool) (state, detail string) {
	state, stale := applied, false
	for _, o := range objects {
		var live *unstructured.Unstructured
		resource, err := k.resource(entryOf(o), o.GroupVersionKind().Version)
		if err == nil {
			live, err = resource.Apply(ctx, o.GetName(), o, metav1.ApplyOptions{FieldManager: "keelson", Force: force})
		}
		name := o.GetKind() + " " + o.GetName()
		switch stale = stale || meta.IsNoMatchError(err); {
		case state == failed:
		case meta.IsNoMatchError(err) && state == applied:
			state, detail = waiting, name+": the apiserver has no such kind yet"
		case meta.IsNoMatchError(err):
		case apierrors.IsConflict(err):
			state, detail = failed, fmt.Sprintf("%s: %.500v; set force to take it back", name, err)
		case err != nil && o.GetKind() == "Secret": // the error may quote it
			state, detail = failed, fmt.Sprintf("%s was refused: %s", name, cmp.Or(string(apierrors.ReasonForError(err)), "it is not valid"))
		case err != nil:
			state, detail = failed, fmt.Sprintf("%s: %.500v", name, err)
		case state == applied && !available(live):
			state, detail = waiting, name+" is not available yet"
		}
	}
	if stale {
		k.mapper.Reset()
	}
	return state, detail
}

// available is true for all but a workload whose pods are not.
func available(o *unstructured.Unstructured) bool {
	number := func(path ...string) int64 {
		n, _, _ := unstructured.NestedInt64(o.Object, path...) // 0 while there is none
		return n
	}
	seen := number("status", "observedGeneration") >= o.GetGeneration()
	switch o.GroupVersionKind().GroupKind().String() {
	case "Deployment.apps", "StatefulSet.apps":
		return seen && number("status", "availableReplicas") >= number("spec", "replicas")
	case "DaemonSet.apps":
		return seen && (number("status", "numberAvailable") > 0 || number("status", "desiredNumberScheduled") == 0) // a dead node must not hold up the rest
	}
	return true
}

// prune deletes only what carries our label, so the inventory gives nobody a way to delete more.
func (k keeper) prune(ctx context.Context, e entry) error {
	resource, err := k.resource(e)
	if meta.IsNoMatchError(err) {
		k.mapper.Reset()
		resource, err = k.resource(e)
	}
	var live *unstructured.Unstructured
	if err == nil {
		live, err = resource.Get(ctx, e.Name, metav1.GetOptions{})
	}
	if err == nil && live.GetLabels()[layout.AddonLabel] != "" {
		err = resource.Delete(ctx, e.Name, metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(live.GetUID())), PropagationPolicy: new(metav1.DeletePropagationBackground)})
	}
	if err == nil || apierrors.IsNotFound(err) || meta.IsNoMatchError(err) {
		return nil
	}
	return fmt.Errorf("delete %s %s: %w", e.Kind, e.Name, err)
}
