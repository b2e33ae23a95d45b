package apiserver

import (
	"context"
	"errors"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	rbac "k8s.io/client-go/applyconfigurations/rbac/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/keelson-os/keelson/services/credentials"
)

// applyRoles gives Keelson's own users their rights. It runs at every start, so
// an administrator who deletes a binding is not locked out for good.
func applyRoles(ctx context.Context, client kubernetes.Interface) error {
	options := metav1.ApplyOptions{FieldManager: "keelson", Force: true}
	_, err := client.RbacV1().ClusterRoles().Apply(ctx, rbac.ClusterRole(credentials.DNSUser).WithRules(
		rbac.PolicyRule().WithAPIGroups("").WithResources("services").WithVerbs("list", "watch"),
		rbac.PolicyRule().WithAPIGroups("discovery.k8s.io").WithResources("endpointslices").WithVerbs("list", "watch"),
	), options)
	bind := func(kind, subject, role string) error {
		_, err := client.RbacV1().ClusterRoleBindings().Apply(ctx, rbac.ClusterRoleBinding(subject).
			WithRoleRef(rbac.RoleRef().WithAPIGroup(rbacv1.GroupName).WithKind("ClusterRole").WithName(role)).
			WithSubjects(rbac.Subject().WithAPIGroup(rbacv1.GroupName).WithKind(kind).WithName(subject)), options)
		return err
	}
	return errors.Join(err,
		bind(rbacv1.GroupKind, credentials.AdminGroup, "cluster-admin"),
		bind(rbacv1.UserKind, credentials.APIServerUser, "system:kubelet-api-admin"),
		bind(rbacv1.UserKind, credentials.DNSUser, credentials.DNSUser))
}
