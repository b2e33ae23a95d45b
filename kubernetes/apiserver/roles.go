package apiserver

import (
	"context"
	"maps"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/server"
	rbacclient "k8s.io/client-go/kubernetes/typed/rbac/v1"
	"k8s.io/client-go/tools/cache"
	rbacrest "k8s.io/kubernetes/pkg/registry/rbac/rest"
)

// reconcileRoles restores the default roles and bindings at every start, so that an administrator who deletes one is
// not locked out for good. It takes the place of upstream's hook, which fetches every object by itself: it lists
// them, and leaves only those that differ to upstream.
func reconcileRoles(hook server.PostStartHookContext) error {
	client, err := rbacclient.NewForConfig(hook.LoopbackClientConfig)
	if err != nil {
		return err
	}
	policy := bootstrapPolicy()
	// If the lists cannot be read, the policy stays whole. Upstream's hook then tries again, and reports.
	if existing, err := listRBAC(hook, client); err == nil && existing.narrow(policy) == 0 {
		return nil
	}
	return policy.EnsureRBACPolicy()(hook)
}

// rbacObjects are all roles and bindings of a cluster.
type rbacObjects struct {
	clusterRoles    []rbacv1.ClusterRole
	clusterBindings []rbacv1.ClusterRoleBinding
	roles           []rbacv1.Role
	bindings        []rbacv1.RoleBinding
}

func listRBAC(ctx context.Context, client rbacclient.RbacV1Interface) (rbacObjects, error) {
	clusterRoles, err := client.ClusterRoles().List(ctx, metav1.ListOptions{})
	if err != nil {
		return rbacObjects{}, err
	}
	clusterBindings, err := client.ClusterRoleBindings().List(ctx, metav1.ListOptions{})
	if err != nil {
		return rbacObjects{}, err
	}
	roles, err := client.Roles("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return rbacObjects{}, err
	}
	bindings, err := client.RoleBindings("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return rbacObjects{}, err
	}
	return rbacObjects{clusterRoles.Items, clusterBindings.Items, roles.Items, bindings.Items}, nil
}

// narrow drops from a policy the cluster-wide objects that exist just as it has them. It returns how many of the
// policy's objects are missing or differ. The few namespaced ones are counted, but all stay in the policy.
func (existing rbacObjects) narrow(p *rbacrest.PolicyData) int {
	p.ClusterRoles = differing(p.ClusterRoles, existing.clusterRoles, sameClusterRole)
	p.ClusterRoleBindings = differing(p.ClusterRoleBindings, existing.clusterBindings, sameClusterBinding)
	count := len(p.ClusterRoles) + len(p.ClusterRoleBindings)
	for _, wanted := range p.Roles {
		count += len(differing(wanted, existing.roles, sameRole))
	}
	for _, wanted := range p.RoleBindings {
		count += len(differing(wanted, existing.bindings, sameBinding))
	}
	return count
}

// sameClusterRole ignores the rules of an aggregated role, which a controller writes.
func sameClusterRole(want, have *rbacv1.ClusterRole) bool {
	if !equality.Semantic.DeepEqual(want.AggregationRule, have.AggregationRule) {
		return false
	}
	return want.AggregationRule != nil || equality.Semantic.DeepEqual(want.Rules, have.Rules)
}

func sameClusterBinding(want, have *rbacv1.ClusterRoleBinding) bool {
	return want.RoleRef == have.RoleRef && equality.Semantic.DeepEqual(want.Subjects, have.Subjects)
}

func sameRole(want, have *rbacv1.Role) bool {
	return equality.Semantic.DeepEqual(want.Rules, have.Rules)
}

func sameBinding(want, have *rbacv1.RoleBinding) bool {
	return want.RoleRef == have.RoleRef && equality.Semantic.DeepEqual(want.Subjects, have.Subjects)
}

type rbacObject interface {
	rbacv1.ClusterRole | rbacv1.ClusterRoleBinding | rbacv1.Role | rbacv1.RoleBinding
}

type pointerTo[T rbacObject] interface {
	*T
	metav1.Object
}

// differing returns the wanted objects that are missing, or that exist with other labels, annotations or content.
func differing[T rbacObject, P pointerTo[T]](wanted, existing []T, sameContent func(want, have P) bool) []T {
	byName := map[cache.ObjectName]P{}
	for i := range existing {
		have := P(&existing[i])
		byName[cache.MetaObjectToName(have)] = have
	}
	return slices.DeleteFunc(slices.Clone(wanted), func(o T) bool {
		want := P(&o)
		have, ok := byName[cache.MetaObjectToName(want)]
		return ok && maps.Equal(want.GetLabels(), have.GetLabels()) &&
			maps.Equal(want.GetAnnotations(), have.GetAnnotations()) &&
			sameContent(want, have)
	})
}
