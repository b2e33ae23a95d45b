package apiserver

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	flowcontrol "k8s.io/apiserver/pkg/apis/flowcontrol/bootstrap"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/kubernetes/pkg/api/legacyscheme"
)

// defaultObjects are the objects that every new cluster is given, by resource.
//
// Upstream creates them through the API, one at a time. Written straight to the
// store, before anything watches it, they cost a fraction of that. The usual
// reconcilers still run, and create whatever is missing.
type defaultObjects map[schema.GroupResource][]object

type object interface {
	metav1.Object
	runtime.Object
}

func bootstrapObjects() defaultObjects {
	s, policy := defaultObjects{}, bootstrapPolicy()
	add := func(group, resource string, o object) {
		key := schema.GroupResource{Group: group, Resource: resource}
		s[key] = append(s[key], o)
	}
	for _, o := range policy.ClusterRoles {
		add(rbacv1.GroupName, "clusterroles", &o)
	}
	for _, o := range policy.ClusterRoleBindings {
		add(rbacv1.GroupName, "clusterrolebindings", &o)
	}
	for namespace := range policy.Roles {
		for _, o := range policy.Roles[namespace] {
			add(rbacv1.GroupName, "roles", &o)
		}
		for _, o := range policy.RoleBindings[namespace] {
			add(rbacv1.GroupName, "rolebindings", &o)
		}
	}
	for _, o := range slices.Concat(flowcontrol.MandatoryFlowSchemas, flowcontrol.SuggestedFlowSchemas) {
		add(flowcontrolv1.GroupName, "flowschemas", firstGeneration(o.DeepCopy()))
	}
	mandatory := flowcontrol.MandatoryPriorityLevelConfigurations
	for _, o := range slices.Concat(mandatory, flowcontrol.SuggestedPriorityLevelConfigurations) {
		add(flowcontrolv1.GroupName, "prioritylevelconfigurations", firstGeneration(o.DeepCopy()))
	}
	return s
}

func firstGeneration(o object) object {
	o.SetGeneration(1)
	return o
}

// storeIfEmpty stores a resource's default objects, if it has no objects at all.
func (s defaultObjects) storeIfEmpty(
	store storage.Interface,
	resource schema.GroupResource,
	prefix string,
	key func(runtime.Object) (string, error),
	list runtime.Object,
) error {
	if len(s[resource]) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	one := storage.Everything
	one.Limit = 1
	if err := store.GetList(ctx, prefix, storage.ListOptions{Recursive: true, Predicate: one}, list); err != nil {
		return err
	}
	if meta.LenList(list) > 0 {
		return nil
	}
	// They are written all at once, so that etcd syncs them together.
	var all errgroup.Group
	for _, o := range s[resource] {
		all.Go(func() error { return create(ctx, store, key, o) })
	}
	return all.Wait()
}

func create(ctx context.Context, store storage.Interface, key func(runtime.Object) (string, error), o object) error {
	legacyscheme.Scheme.Default(o)
	rest.FillObjectMetaSystemFields(o)
	name, err := key(o)
	if err != nil {
		return fmt.Errorf("store %s: %w", o.GetName(), err)
	}
	if err := store.Create(ctx, name, o, nil, 0); err != nil && !storage.IsExist(err) {
		return fmt.Errorf("store %s: %w", name, err)
	}
	return nil
}
