package addons

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelson-os/keelson/base/layout"
)

// A listing has the metadata of objects, as it was when their kind was first asked for. That takes one request for
// each kind, which the apiserver answers from its cache, however many and large the objects are.
type listing struct {
	client client
	lists  map[listKey]map[types.NamespacedName]*metav1.ObjectMeta
}

type listKey struct {
	resource schema.GroupVersionResource
	selector string
}

func (c client) newListing() *listing {
	return &listing{client: c, lists: map[listKey]map[types.NamespacedName]*metav1.ObjectMeta{}}
}

// labelled returns nil unless the object is known to exist, with the label of some add-on.
func (l *listing) labelled(ctx context.Context, p place) *metav1.ObjectMeta {
	return l.lookUp(ctx, p, layout.AddonLabel)
}

func (l *listing) lookUp(ctx context.Context, p place, selector string) *metav1.ObjectMeta {
	key := listKey{p.resource, selector}
	if l.lists[key] == nil {
		l.lists[key] = l.list(ctx, key)
	}
	return l.lists[key][types.NamespacedName{Namespace: p.name.Namespace, Name: p.name.Name}]
}

// list returns nothing if it fails. Each object is then asked for by itself, which shows the cause.
func (l *listing) list(ctx context.Context, key listKey) map[types.NamespacedName]*metav1.ObjectMeta {
	objects := map[types.NamespacedName]*metav1.ObjectMeta{}
	list, err := l.client.metadata.Resource(key.resource).List(ctx, metav1.ListOptions{LabelSelector: key.selector})
	if err != nil {
		return objects
	}
	for _, o := range list.Items {
		objects[types.NamespacedName{Namespace: o.Namespace, Name: o.Name}] = &metav1.ObjectMeta{
			UID:             o.UID,
			ResourceVersion: o.ResourceVersion,
			OwnerReferences: o.OwnerReferences,
		}
	}
	return objects
}

// find asks for an object that is not listed. It returns none, and no error, if there is none.
func (l *listing) find(ctx context.Context, p place) (*metav1.ObjectMeta, error) {
	selector := layout.AddonLabel
	if p.name.Namespace == "" && reasonToKeepKind(p.name) != "" {
		selector = "" // Charts leave namespaces and definitions that they find as they are, without the label.
	}
	if listed := l.lookUp(ctx, p, selector); listed != nil {
		return listed, nil
	}
	resource := l.client.metadata.Resource(p.resource).Namespace(p.name.Namespace)
	live, err := resource.Get(ctx, p.name.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return &live.ObjectMeta, nil
}
