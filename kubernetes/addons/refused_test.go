package addons

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/keelson-os/keelson/api/config"
)

func TestAWorkloadWhosePodsAreRefusedSaysWhy(t *testing.T) {
	event := func(reason string, second int, message string) string {
		const format = `{reason: %s, lastTimestamp: "2026-01-01T00:00:0%dZ", message: %s},`
		return fmt.Sprintf(format, reason, second, message)
	}
	const (
		failure = `conditions: [{type: ReplicaFailure, status: "True", message: planted violates PodSecurity}]`
		why     = " hp is not available yet: (hidden) violates PodSecurity"
	)
	refused := event("FailedCreate", 3, "planted violates PodSecurity") + event("FailedCreate", 1, "older") +
		event("SuccessfulCreate", 2, "made") + event("Other", 4, "other")
	for _, c := range []struct {
		kind, status, events, want string
		requests                   int
	}{
		{"Deployment", failure, "", "Deployment" + why, 2},
		{"Deployment", "", "", "Deployment hp is not available yet", 2},
		{"DaemonSet", "desiredNumberScheduled: 1", refused, "DaemonSet" + why, 3},
		{"StatefulSet", "", refused, "StatefulSet" + why, 3},
		{"StatefulSet", "", refused + event("SuccessfulCreate", 5, "made"), "StatefulSet hp is not available yet", 3},
		{"StatefulSet", "availableReplicas: 1", refused, "", 1},
	} {
		head := "{apiVersion: apps/v1, kind: " + c.kind + ", spec: {replicas: 1, word: planted}, "
		requests := 0
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			requests++
			reply := head + "metadata: {name: hp, namespace: default, uid: u}, status: {" + c.status + "}}"
			isOwn := r.FormValue("fieldSelector") == "involvedObject.uid=u"
			if strings.HasSuffix(r.URL.Path, "/default/events") && isOwn {
				reply = "{apiVersion: v1, kind: EventList, items: [" + c.events + "]}"
			}
			w.Header().Set("Content-Type", "application/json")
			_, _ = w.Write(must(yaml.YAMLToJSON([]byte(reply))))
		}))
		apps := schema.GroupVersion{Group: "apps", Version: "v1"}
		mapper := meta.NewDefaultRESTMapper([]schema.GroupVersion{apps})
		mapper.Add(apps.WithKind(c.kind), meta.RESTScopeNamespace)
		ap := newAPIServer().newApplier()
		ap.client = must(newClient(&rest.Config{Host: server.URL}))
		ap.client.mapper = fixedMapper{mapper}
		a := config.Addon{Name: "a", Manifest: head + "metadata: {name: hp}}"}
		states := ap.applyAll(t.Context(), revision(1, a))
		server.Close()
		if states[0].Detail != c.want || requests != c.requests {
			t.Errorf("%v after %d requests, want %q after %d", states, requests, c.want, c.requests)
		}
	}
}
