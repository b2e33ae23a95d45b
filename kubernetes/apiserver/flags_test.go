package apiserver

import (
	"slices"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/layout"
)

const (
	authorizationFile = `{apiVersion: apiserver.config.k8s.io/v1, kind: AuthorizationConfiguration,
  authorizers: [{type: Node, name: node}, {type: RBAC, name: rbac}, {type: AlwaysDeny, name: alwaysdeny}]}`
	authenticationFile = `{apiVersion: apiserver.config.k8s.io/v1, kind: AuthenticationConfiguration,
  anonymous: {enabled: true, conditions: [{path: /version}]}}`
)

// A start is dear, so these share one apiserver.
func TestTokensAndTheOperatorsFiles(t *testing.T) {
	key, keyFile := foreignKey(t)
	r := newController(t).start(t, map[string]string{
		"authorization-config":     writeFile(t, "---\n"+authorizationFile),
		"authentication-config":    writeFile(t, "---\n"+authenticationFile),
		"service-account-key-file": keyFile,
	})
	defer r.stop()
	t.Run("MovesToRS256AndRefusesNoToken", r.movesToRS256AndRefusesNoToken)
	t.Run("AFurtherKeyIsAcceptedBesideTheClusters", func(t *testing.T) {
		own := r.token(t, "RS256")
		r.accepts(t, own, signedBy(t, key, own))
	})
	t.Run("TheAuthorizersAreThoseOfTheFile", func(t *testing.T) {
		review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
			User:               "somebody",
			ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "get", Resource: "pods"},
		}}
		reviews := r.admin.AuthorizationV1().SubjectAccessReviews()
		status := must(reviews.Create(t.Context(), review, metav1.CreateOptions{})).Status
		if status.Allowed || !strings.HasPrefix(status.Reason, "alwaysdeny") {
			t.Errorf("AlwaysDeny was not asked: %+v", status)
		}
	})
	t.Run("AnonymousRequestsAreThoseOfTheFile", func(t *testing.T) {
		anonymous := kubernetes.NewForConfigOrDie(rest.AnonymousClientConfig(r.settings("nobody"))).Discovery()
		must(anonymous.ServerVersion())
		err := anonymous.RESTClient().Get().AbsPath("/healthz").Do(t.Context()).Error()
		if !errors.IsUnauthorized(err) {
			t.Errorf("another path: %v", err)
		}
	})
}

func TestAnonymousRequestsStayOffUnlessTheFileDecides(t *testing.T) {
	ours := []string{"--anonymous-auth=false", "--authorization-mode=Node,RBAC"}
	extra := map[string]string{"authentication-config": writeFile(t, "jwt: []"), "authorization-config": ""}
	if got := givingWay(ours, extra); !slices.Equal(got, ours) {
		t.Errorf("got %v", got)
	}
}

func TestTheConfigurationKnowsTheNodesPaths(t *testing.T) {
	if config.KMSEndpoint != "unix://"+layout.KMSSocket {
		t.Errorf("it has %s for %s", config.KMSEndpoint, layout.KMSSocket)
	}
}
