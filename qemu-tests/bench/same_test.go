//go:build qemu

package bench

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/keelson-os/keelson/base/graph/graphtest"
)

func TestDiscoveryOpenAPIAndRolesAreUpstreams(t *testing.T) {
	both := systems(t)
	_, keelson := both[0].start(t)
	_, baseline := both[1].start(t)
	// The aggregated roles and documents fill in over the first seconds.
	graphtest.Eventually(t, 2*time.Minute, func() error {
		ours, theirs := surface(t, keelson), surface(t, baseline)
		dropResourceMetrics(t, ours, theirs)
		if len(theirs) < 200 {
			return fmt.Errorf("the baseline has only %v", slices.Collect(maps.Keys(theirs)))
		}
		if diff := cmp.Diff(theirs, ours); diff != "" {
			return fmt.Errorf("Keelson (+) differs from the baseline (-):\n%.5000s", diff)
		}
		return nil
	})
}

// dropResourceMetrics takes from surfaces the one API that Keelson adds to upstream's, and the right to read it.
func dropResourceMetrics(t *testing.T, surfaces ...map[string]string) {
	const group = "metrics.k8s.io"
	lists := map[string]string{
		"apis":                "groups",
		"apis/":               "groups",
		"aggregated /apis":    "items",
		"clusterroles//view":  "Rules",
		"clusterroles//edit":  "Rules",
		"clusterroles//admin": "Rules",
	}
	for _, all := range surfaces {
		maps.DeleteFunc(all, func(name, _ string) bool { return strings.Contains(name, "apis/"+group) })
		for name, field := range lists {
			if all[name] == "" {
				continue
			}
			var document map[string]json.RawMessage
			var items []json.RawMessage
			check(t, json.Unmarshal([]byte(all[name]), &document))
			check(t, json.Unmarshal(document[field], &items))
			items = slices.DeleteFunc(items, func(item json.RawMessage) bool {
				return strings.Contains(string(item), `"`+group+`"`)
			})
			delete(document, field)
			all[name] = fmt.Sprintf("%s %s", document, items)
		}
	}
}

// The benchmark is fair only while the baseline does this work too.
func TestBothSystemsAuditAndEncryptSecrets(t *testing.T) {
	for i, s := range systems(t) {
		t.Run([]string{"Keelson", "baseline"}[i], func(t *testing.T) {
			_, client := s.start(t)
			_, err := client.CoreV1().
				Secrets("load").
				Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "one"}}, metav1.CreateOptions{})
			check(t, err)
			metrics, err := client.Discovery().RESTClient().Get().AbsPath("/metrics").DoRaw(t.Context())
			check(t, err)
			for _, counted := range []string{
				`apiserver_audit_level_total\{level="Metadata"\} [1-9]`,
				`apiserver_audit_event_total [1-9]`,
				`apiserver_storage_transformation_operations_total` +
					`\{.*status="OK".*"to_storage".*"k8s:enc:kms:v2:keelson:"\} [1-9]`,
			} {
				if !regexp.MustCompile(counted).Match(metrics) {
					t.Errorf("no metric matches %s", counted)
				}
			}
		})
	}
}

// surface returns each document and each default RBAC object, by name.
func surface(t *testing.T, client kubernetes.Interface) map[string]string {
	all := map[string]string{}
	get := func(path, accept string) []byte {
		body, err := client.Discovery().RESTClient().Get().AbsPath(path).SetHeader("Accept", accept).DoRaw(t.Context())
		check(t, err)
		return body
	}
	var index struct{ Paths map[string]json.RawMessage }
	check(t, json.Unmarshal(get("/openapi/v3", "application/json"), &index))
	all["/openapi/v2"] = string(get("/openapi/v2", "application/json"))
	for path := range index.Paths {
		all["/openapi/v3/"+path] = string(get("/openapi/v3/"+path, "application/json"))
		if strings.HasPrefix(path, "apis") || strings.HasPrefix(path, "api/") {
			all[path] = string(get("/"+path, "application/json"))
		}
	}
	for _, path := range []string{"/api", "/apis"} {
		all["aggregated "+path] = string(
			get(path, "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"),
		)
	}
	for _, kind := range []string{"clusterroles", "clusterrolebindings", "roles", "rolebindings"} {
		var list struct {
			Items []struct {
				Metadata        metav1.ObjectMeta
				Rules           []rbacv1.PolicyRule
				AggregationRule *rbacv1.AggregationRule
				Subjects        []rbacv1.Subject
				RoleRef         rbacv1.RoleRef
			}
		}
		check(t, json.Unmarshal(get("/apis/rbac.authorization.k8s.io/v1/"+kind, "application/json"), &list))
		for _, item := range list.Items {
			m := item.Metadata
			item.Metadata = metav1.ObjectMeta{Labels: m.Labels, Annotations: m.Annotations}
			text, err := json.Marshal(item)
			if check(t, err); !strings.HasPrefix(m.Name, "keelson:") {
				all[kind+"/"+m.Namespace+"/"+m.Name] = string(text)
			}
		}
	}
	return all
}
