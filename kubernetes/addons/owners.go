package addons

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelson-os/keelson/api/config"
)

// A keptKind is one whose objects are never deleted, be it directly or with an owner.
type keptKind struct {
	name     string
	resource schema.GroupVersionResource
	reason   string
}

func keptKinds() []keptKind {
	core := schema.GroupVersion{Version: "v1"}
	extensions := schema.GroupVersion{Group: "apiextensions.k8s.io", Version: "v1"}
	return []keptKind{
		{"PersistentVolumeClaim", core.WithResource("persistentvolumeclaims"), "its data would go with it"},
		{"PersistentVolume", core.WithResource("persistentvolumes"), "it may hold data"},
		{"Namespace", core.WithResource("namespaces"), "all that is in it would go with it"},
		{"CustomResourceDefinition", extensions.WithResource("customresourcedefinitions"),
			"all objects of its kind would go with it"},
	}
}

// reasonToKeepKind returns "" unless the object is of a kept kind.
func reasonToKeepKind(name config.ObjectName) string {
	for _, kind := range keptKinds() {
		if kind.resource.Group == name.Group && kind.name == name.Kind {
			return kind.reason
		}
	}
	return ""
}

// A dependent is an object that the garbage collector deletes once its owners are gone.
type dependent struct {
	name   config.ObjectName
	owners []metav1.OwnerReference
}

// ownersToSpare returns the objects that must not be deleted because the garbage collector would then delete one of a
// kept kind, or one that is staying. Each comes with the name of that dependent. It follows owner references upwards,
// since finding an object's dependents would take a list of every kind.
func (c client) ownersToSpare(ctx context.Context, staying []dependent) (map[types.UID]config.ObjectName, error) {
	var protected []dependent
	for _, kind := range keptKinds() {
		list, err := c.metadata.Resource(kind.resource).List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, fmt.Errorf("list %s: %w", kind.resource.Resource, err)
		}
		for _, o := range list.Items {
			name := config.ObjectName{Group: kind.resource.Group, Kind: kind.name, Namespace: o.Namespace, Name: o.Name}
			protected = append(protected, dependent{name, o.OwnerReferences})
		}
	}
	spared := map[types.UID]config.ObjectName{}
	for _, origin := range append(protected, staying...) {
		if err := c.addOwners(ctx, origin, origin.name, spared); err != nil {
			return nil, err
		}
	}
	return spared, nil
}

// addOwners adds the owners of a dependent to spared, and their owners in turn.
func (c client) addOwners(
	ctx context.Context, from dependent, origin config.ObjectName, spared map[types.UID]config.ObjectName,
) error {
	for _, owner := range from.owners {
		if _, seen := spared[owner.UID]; seen {
			continue
		}
		spared[owner.UID] = origin
		name := config.ObjectName{
			Group:     schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).Group,
			Kind:      owner.Kind,
			Namespace: from.name.Namespace,
			Name:      owner.Name,
		}
		p, live, err := c.find(ctx, name)
		if err != nil {
			return fmt.Errorf("read %s, which owns %s: %w", name, from.name, err)
		}
		if live == nil {
			continue
		}
		if err := c.addOwners(ctx, dependent{p.name, live.GetOwnerReferences()}, origin, spared); err != nil {
			return err
		}
	}
	return nil
}
