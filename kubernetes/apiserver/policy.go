package apiserver

import (
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	rbac "k8s.io/kubernetes/pkg/apis/rbac/v1"
	rbacrest "k8s.io/kubernetes/pkg/registry/rbac/rest"
	"k8s.io/kubernetes/plugin/pkg/auth/authorizer/rbac/bootstrappolicy"

	"github.com/keelson-os/keelson/kubernetes/resourcemetrics"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
)

// bootstrapPolicy returns upstream's default roles, and the rights of Keelson's own users.
func bootstrapPolicy() *rbacrest.PolicyData {
	bindings := []rbacv1.ClusterRoleBinding{
		bind(rbacv1.GroupKind, kubecerts.AdminGroup, "cluster-admin"),
		bind(rbacv1.UserKind, kubecerts.APIServerUser, "system:kubelet-api-admin"),
		bind(rbacv1.UserKind, kubecerts.AddonsUser, "cluster-admin"),
	}
	for _, role := range componentRoles() {
		bindings = append(bindings, bind(rbacv1.UserKind, role.Name, role.Name))
	}
	for _, role := range peopleRoles() {
		view := bind(rbacv1.GroupKind, role.Name, "view")
		view.Name += ":view"
		bindings = append(bindings, view, bind(rbacv1.GroupKind, role.Name, role.Name))
	}
	upstreamRoles := slices.Concat(bootstrappolicy.ClusterRoles(), bootstrappolicy.ControllerRoles())
	upstreamBindings := slices.Concat(bootstrappolicy.ClusterRoleBindings(), bootstrappolicy.ControllerRoleBindings())
	return &rbacrest.PolicyData{
		ClusterRoles:               slices.Concat(upstreamRoles, componentRoles(), peopleRoles(), metricsRoles()),
		ClusterRoleBindings:        slices.Concat(upstreamBindings, bindings),
		Roles:                      bootstrappolicy.NamespaceRoles(),
		RoleBindings:               bootstrappolicy.NamespaceRoleBindings(),
		ClusterRolesToAggregate:    bootstrappolicy.ClusterRolesToAggregate(),
		ClusterRoleBindingsToSplit: bootstrappolicy.ClusterRoleBindingsToSplit(),
	}
}

// componentRoles are each named for the one user that has it.
func componentRoles() []rbacv1.ClusterRole {
	const read, discovery = "list watch", "discovery.k8s.io"
	return []rbacv1.ClusterRole{
		clusterRole(kubecerts.DNSUser,
			may("", "namespaces services", read),
			may(discovery, "endpointslices", read),
		),
		clusterRole(kubecerts.NetworkUser,
			may("", "namespaces pods services persistentvolumes", read),
			may("networking.k8s.io", "networkpolicies", read),
		),
		clusterRole(kubecerts.MemberReconcilerUser,
			may("", "nodes", read+" get update delete"),
			may("", "services", read+" create"),
			may("", "services/status", "update"),
			may("", "persistentvolumes", read+" create update delete"),
			may("", "persistentvolumeclaims", read+" update"),
			may("", "persistentvolumeclaims/status", "update"),
			may("storage.k8s.io", "storageclasses", read+" create"),
			may("", "events", "create patch"),
			may("", "endpoints", "create"),
			may("", "endpoints", "get update", "kubernetes"),
			may(discovery, "endpointslices", read+" create"),
			may(discovery, "endpointslices", "get update delete", "kubernetes"),
		),
		clusterRole(kubecerts.BackupsUser,
			may("", "persistentvolumes persistentvolumeclaims", read),
		),
		clusterRole(kubecerts.RotatorUser,
			may("", "secrets", "list patch"),
			may("", "configmaps", "delete", "extension-apiserver-authentication"),
		),
	}
}

// peopleRoles are each named for the group that has it, in addition to upstream's "view".
// An operator may drain a node, but can neither run a pod nor read a Secret.
func peopleRoles() []rbacv1.ClusterRole {
	reads := may("", "nodes persistentvolumes", "get list watch")
	return []rbacv1.ClusterRole{
		clusterRole(kubecerts.ReaderGroup, reads),
		clusterRole(kubecerts.OperatorGroup,
			reads,
			may("", "nodes", "patch"),
			may("", "pods/eviction", "create"),
			may("", "pods", "delete"),
		),
	}
}

// metricsRoles let whoever may view, edit or administer read the resource metrics too. The name is not that of
// metrics-server's role for this, since Helm would refuse to install a second one.
func metricsRoles() []rbacv1.ClusterRole {
	reader := clusterRole("keelson:metrics-reader", may(resourcemetrics.Group, "nodes pods", "get list watch"))
	reader.Labels = map[string]string{
		"rbac.authorization.k8s.io/aggregate-to-view":  "true",
		"rbac.authorization.k8s.io/aggregate-to-edit":  "true",
		"rbac.authorization.k8s.io/aggregate-to-admin": "true",
	}
	return []rbacv1.ClusterRole{reader}
}

func autoUpdated(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Annotations: map[string]string{rbacv1.AutoUpdateAnnotationKey: "true"}}
}

func clusterRole(name string, rules ...rbacv1.PolicyRule) rbacv1.ClusterRole {
	return rbacv1.ClusterRole{ObjectMeta: autoUpdated(name), Rules: rules}
}

func bind(kind, subject, role string) rbacv1.ClusterRoleBinding {
	return rbacv1.ClusterRoleBinding{
		ObjectMeta: autoUpdated(subject),
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role},
		Subjects:   []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: kind, Name: subject}},
	}
}

// may returns a rule. Its resources and its verbs are lists of words.
func may(group, resources, verbs string, names ...string) rbacv1.PolicyRule {
	rule := rbac.NewRule(strings.Fields(verbs)...).Groups(group)
	return rule.Resources(strings.Fields(resources)...).Names(names...).RuleOrDie()
}
