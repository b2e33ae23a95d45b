package apiserver

import (
	"errors"
	"maps"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/server"
	rbacclient "k8s.io/client-go/kubernetes/typed/rbac/v1"
	rbac "k8s.io/kubernetes/pkg/apis/rbac/v1"
	rbacrest "k8s.io/kubernetes/pkg/registry/rbac/rest"
	"k8s.io/kubernetes/plugin/pkg/auth/authorizer/rbac/bootstrappolicy"

	"github.com/keelson-os/keelson/services/cluster/kubecerts"
)

// bootstrapPolicy returns upstream's default roles, and the rights of Keelson's own users.
func bootstrapPolicy() *rbacrest.PolicyData {
	own := func(name string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Name: name, Annotations: map[string]string{rbacv1.AutoUpdateAnnotationKey: "true"}}
	}
	bind := func(kind, subject, role string) rbacv1.ClusterRoleBinding {
		return rbacv1.ClusterRoleBinding{
			ObjectMeta: own(subject),
			RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role},
			Subjects:   []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: kind, Name: subject}},
		}
	}
	may := func(group, resources, verbs string, names ...string) rbacv1.PolicyRule {
		return rbac.NewRule(strings.Fields(verbs)...).
			Groups(group).
			Resources(strings.Fields(resources)...).
			Names(names...).
			RuleOrDie()
	}
	const read, discovery = "list watch", "discovery.k8s.io"
	roles := []rbacv1.ClusterRole{
		{
			ObjectMeta: own(kubecerts.DNSUser),
			Rules:      []rbacv1.PolicyRule{may("", "services", read), may(discovery, "endpointslices", read)},
		},
		{
			ObjectMeta: own(kubecerts.NetworkUser),
			Rules: []rbacv1.PolicyRule{
				may("", "namespaces pods services persistentvolumes", read),
				may("networking.k8s.io", "networkpolicies", read),
			},
		},
		{ObjectMeta: own(kubecerts.MemberReconcilerUser), Rules: []rbacv1.PolicyRule{
			may("", "nodes", read+" update delete"),
			may("", "services", read),
			may("", "services/status", "update"),
			may(
				"",
				"persistentvolumes",
				read+" create update delete",
			),
			may("", "persistentvolumeclaims", read+" update"),
			may("", "persistentvolumeclaims/status", "update"),
			may("storage.k8s.io", "storageclasses", read+" create"),
			may("", "events", "create patch"),
			may("", "endpoints", "create"),
			may("", "endpoints", "get update", "kubernetes"),
			may(
				discovery,
				"endpointslices",
				read+" create",
			),
			may(discovery, "endpointslices", "get update delete", "kubernetes"),
		}},
		{
			ObjectMeta: own(kubecerts.RotatorUser),
			Rules: []rbacv1.PolicyRule{
				may("", "secrets", "list patch"),
				may("", "configmaps", "delete", "extension-apiserver-authentication"),
			},
		},
	}
	bindings := []rbacv1.ClusterRoleBinding{
		bind(
			rbacv1.GroupKind,
			kubecerts.AdminGroup,
			"cluster-admin",
		),
		bind(rbacv1.UserKind, kubecerts.APIServerUser, "system:kubelet-api-admin"),
		bind(rbacv1.UserKind, kubecerts.AddonsUser, "cluster-admin"),
	}
	for _, role := range roles {
		bindings = append(bindings, bind(rbacv1.UserKind, role.Name, role.Name))
	}
	// People have upstream's "view". An operator may also drain a node, and can neither run a pod nor read a Secret.
	reads := may("", "nodes persistentvolumes", "get "+read)
	for _, role := range []rbacv1.ClusterRole{
		{ObjectMeta: own(kubecerts.ReaderGroup), Rules: []rbacv1.PolicyRule{reads}},
		{ObjectMeta: own(kubecerts.OperatorGroup), Rules: []rbacv1.PolicyRule{reads, may("", "nodes", "patch"), may("", "pods/eviction", "create"), may("", "pods", "delete")}},
	} {
		view := bind(rbacv1.GroupKind, role.Name, "view")
		view.Name += ":view"
		roles, bindings = append(roles, role), append(bindings, view, bind(rbacv1.GroupKind, role.Name, role.Name))
	}
	return &rbacrest.PolicyData{
		ClusterRoles: slices.Concat(bootstrappolicy.ClusterRoles(), bootstrappolicy.ControllerRoles(), roles),
		ClusterRoleBindings: slices.Concat(
			bootstrappolicy.ClusterRoleBindings(),
			bootstrappolicy.ControllerRoleBindings(),
			bindings,
		),
		Roles:                      bootstrappolicy.NamespaceRoles(),
		RoleBindings:               bootstrappolicy.NamespaceRoleBindings(),
		ClusterRolesToAggregate:    bootstrappolicy.ClusterRolesToAggregate(),
		ClusterRoleBindingsToSplit: bootstrappolicy.ClusterRoleBindingsToSplit(),
	}
}

// reconcileRoles takes the place of upstream's hook, which fetches every object
// by itself at every start. It lists them, and leaves to upstream those that differ.
// So an administrator who deletes a binding is not locked out for good.
func reconcileRoles(hook server.PostStartHookContext) error {
	client, err := rbacclient.NewForConfig(hook.LoopbackClientConfig)
	if err != nil {
		return err
	}
	p, all := bootstrapPolicy(), metav1.ListOptions{}
	clusterRoles, err1 := client.ClusterRoles().List(hook, all)
	clusterBindings, err2 := client.ClusterRoleBindings().List(hook, all)
	roles, err3 := client.Roles("").List(hook, all)
	bindings, err4 := client.RoleBindings("").List(hook, all)
	if errors.Join(err1, err2, err3, err4) != nil {
		return p.EnsureRBACPolicy()(hook) // which tries again, and reports
	}
	same := equality.Semantic.DeepEqual
	left := keepUnsettled(&p.ClusterRoles, clusterRoles.Items, func(want, have *rbacv1.ClusterRole) bool {
		return same(want.AggregationRule, have.AggregationRule) &&
			(want.AggregationRule != nil || same(want.Rules, have.Rules))
	}) + keepUnsettled(&p.ClusterRoleBindings, clusterBindings.Items, func(want, have *rbacv1.ClusterRoleBinding) bool {
		return want.RoleRef == have.RoleRef && same(want.Subjects, have.Subjects)
	})
	for _, wanted := range p.Roles {
		left += keepUnsettled(
			new(slices.Clone(wanted)),
			roles.Items,
			func(want, have *rbacv1.Role) bool { return same(want.Rules, have.Rules) },
		)
	}
	for _, wanted := range p.RoleBindings {
		left += keepUnsettled(new(slices.Clone(wanted)), bindings.Items, func(want, have *rbacv1.RoleBinding) bool {
			return want.RoleRef == have.RoleRef && same(want.Subjects, have.Subjects)
		})
	}
	if left == 0 {
		return nil
	}
	return p.EnsureRBACPolicy()(hook)
}

// keepUnsettled drops from wanted what exists just so, and returns how many are left.
func keepUnsettled[T any, P interface {
	*T
	metav1.Object
}](wanted *[]T, existing []T, sameContent func(want, have P) bool) int {
	byName := map[[2]string]P{}
	for i := range existing {
		have := P(&existing[i])
		byName[[2]string{have.GetNamespace(), have.GetName()}] = have
	}
	*wanted = slices.DeleteFunc(*wanted, func(o T) bool {
		want := P(&o)
		have, ok := byName[[2]string{want.GetNamespace(), want.GetName()}]
		return ok && maps.Equal(want.GetLabels(), have.GetLabels()) &&
			maps.Equal(want.GetAnnotations(), have.GetAnnotations()) &&
			sameContent(want, have)
	})
	return len(*wanted)
}
