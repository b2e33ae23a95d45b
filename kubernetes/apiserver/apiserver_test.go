package apiserver

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// upstream answers only the apiserver's own token, and says more than a stranger may know.
func upstream(w http.ResponseWriter, r *http.Request) {
	switch {
	case r.Header.Get("Authorization") != "Bearer own":
		http.Error(w, "upstream refuses", http.StatusUnauthorized)
	case r.URL.RequestURI() == "/livez":
		http.Error(w, "details", http.StatusOK)
	default:
		http.Error(w, "details", http.StatusInternalServerError)
	}
}

func TestAnAnonymousClientLearnsTheHealthAndNothingElse(t *testing.T) {
	handler := openHealth(http.HandlerFunc(upstream), "own")
	for _, c := range []struct{ method, path, token, want string }{
		{http.MethodGet, "/livez", "", "ok"},
		{http.MethodGet, "/livez?verbose", "", "ok"},
		{http.MethodGet, "/readyz", "", "Internal Server Error"},
		{http.MethodGet, "/readyz/etcd", "", "upstream refuses"},
		{http.MethodGet, "/api", "", "upstream refuses"},
		{http.MethodPost, "/livez", "", "upstream refuses"},
		{http.MethodGet, "/livez", "Bearer wrong", "upstream refuses"},
	} {
		w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), c.method, c.path, nil)
		r.Header.Set("Authorization", c.token)
		handler(w, r)
		if got := strings.TrimSpace(w.Body.String()); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestAFloodOfHealthChecksIsLimitedAndChangesNoAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		asked := 0
		handler := openHealth(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			asked++
			upstream(w, r)
		}), "own")
		for range 2 * healthRate {
			for path, want := range map[string]int{"/livez": 200, "/readyz": 500} {
				w := httptest.NewRecorder()
				handler(w, httptest.NewRequestWithContext(t.Context(), http.MethodGet, path, nil))
				if w.Code != want {
					t.Fatalf("%s gives %d after %d checks", path, w.Code, asked)
				}
			}
		}
		if asked != 2*healthRate {
			t.Errorf("upstream was asked %d times", asked)
		}
	})
}

func TestOnlyRolesThatDifferAreLeftToUpstream(t *testing.T) {
	role := func(o *rbacObjects, name string) *rbacv1.ClusterRole {
		i := slices.IndexFunc(o.clusterRoles, func(r rbacv1.ClusterRole) bool { return r.Name == name })
		return &o.clusterRoles[i]
	}
	for name, c := range map[string]struct {
		change func(*rbacObjects)
		want   int
	}{
		"nothing has changed":      {func(*rbacObjects) {}, 0},
		"rules were aggregated":    {func(o *rbacObjects) { role(o, "view").Rules = peopleRoles()[0].Rules }, 0},
		"a role lost its rules":    {func(o *rbacObjects) { role(o, kubecerts.DNSUser).Rules = nil }, 1},
		"a binding was deleted":    {func(o *rbacObjects) { o.clusterBindings = o.clusterBindings[1:] }, 1},
		"a binding lost its users": {func(o *rbacObjects) { o.bindings[0].Subjects = nil }, 1},
		"a role has moved":         {func(o *rbacObjects) { o.roles[0].Namespace = "elsewhere" }, 1},
	} {
		stored := bootstrapPolicy()
		existing := rbacObjects{clusterRoles: stored.ClusterRoles, clusterBindings: stored.ClusterRoleBindings}
		for namespace := range stored.Roles {
			existing.roles = append(existing.roles, stored.Roles[namespace]...)
			existing.bindings = append(existing.bindings, stored.RoleBindings[namespace]...)
		}
		c.change(&existing)
		if got := existing.narrow(bootstrapPolicy()); got != c.want {
			t.Errorf("%s: %d differ, want %d", name, got, c.want)
		}
	}
}

func TestTheOperatorsFieldsBecomeFlags(t *testing.T) {
	const usualIssuer = "https://kubernetes.default.svc.cluster.local"
	for name, c := range map[string]struct {
		fields     nodeconfig.ControlPlane
		flag, want string
	}{
		"our own etcd": {flag: "etcd-servers", want: "own"},
		"another issuer signs, and the usual one stays valid": {
			nodeconfig.ControlPlane{ServiceAccountIssuers: []string{"first"}},
			"service-account-issuer", "first " + usualIssuer,
		},
		"the usual issuer is named once": {
			nodeconfig.ControlPlane{ServiceAccountIssuers: []string{usualIssuer, "second"}},
			"service-account-issuer", usualIssuer + " second",
		},
		"nodes stay restricted": {
			nodeconfig.ControlPlane{Admission: config.Admission{Enable: []string{"AlwaysPullImages"}}},
			"enable-admission-plugins", "NodeRestriction,AlwaysPullImages",
		},
		"a provider's groups get a prefix": {
			nodeconfig.ControlPlane{OIDC: &config.OIDC{}}, "oidc-groups-prefix", "oidc:",
		},
		"the prefix is turned off": {
			nodeconfig.ControlPlane{OIDC: &config.OIDC{GroupsPrefix: "-"}}, "oidc-groups-prefix", "",
		},
	} {
		node := kubelink.Config{ClusterDomain: "cluster.local"}
		node.ControlPlane = &c.fields
		args, err := configured(node, "own", func(name string, _ []byte) (string, error) { return name, nil })
		var values []string
		for _, arg := range args {
			if value, ok := strings.CutPrefix(arg, "--"+c.flag+"="); ok {
				values = append(values, value)
			}
		}
		if got := strings.Join(values, " "); err != nil || got != c.want {
			t.Errorf("%s: --%s is %q, want %q: %v", name, c.flag, got, c.want, err)
		}
	}
}
