package namespaces

import (
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// jobCluster is a node that can run pods, on which each subtest declares add-ons of its own.
type jobCluster struct{ rig.Cluster }

func TestLongAddonsWithJobsAndHooks(t *testing.T) {
	if !apart(t) {
		return
	}
	c := jobCluster{rig.New(t, localcluster.Namespaces)}
	c.Add(t, strings.TrimPrefix(fileOfAddons(addonOf("first", configMapNamed("first"))), top))
	c.Run(t, c.Up()...)
	c.await(t, "first", "applied", "")
	c.ImportBusybox(t)
	t.Run("AJobRunsOncePerChange", c.aJobRunsOncePerChange)
	t.Run("HooksOutlastAColdStart", c.hooksOutlastAColdStart)
	t.Run("AFailedHookCanBeRunAgain", c.aFailedHookCanBeRunAgain)
	t.Run("WhatControllersFillInStays", c.whatControllersFillInStays)
}

func (c jobCluster) await(t *testing.T, addon, state, text string) {
	t.Helper()
	node{CLI: c.CLI}.awaitAddon(t, addon, state, text)
}

func (c jobCluster) declare(t *testing.T, name string, documents ...string) string {
	t.Helper()
	file := fileOfAddons(addonOf(name, documents...), addonOf("clock", configMapNamed("clock")))
	return apply(t, c.CLI, file, "--yes")
}

// awaitRound returns once a whole round has been made, which brings the object of the last add-on back.
func (c jobCluster) awaitRound(t *testing.T) {
	t.Helper()
	for range 2 {
		c.Kubectl(t, "delete", "--ignore-not-found", "--wait=false", "configmap/clock")
		c.AwaitJSONPath(t, "clock", "{.metadata.name}", "configmap/clock")
	}
}

func (c jobCluster) creations(t *testing.T, name string) int {
	t.Helper()
	words := []string{`"verb":"patch"`, `"username":"keelson:addons"`, `"name":"` + name + `"`, `"code":201`}
	return countLines(c.Run(t, "logs", "audit"), words)
}

func (c jobCluster) awaitGone(t *testing.T, object string) {
	t.Helper()
	c.Kubectl(t, "wait", "--for=delete", "--timeout=3m", object)
}

// jobNamed takes further fields of the metadata after the name.
func jobNamed(name, moreSpec, script string) string {
	return fmt.Sprintf(`{apiVersion: batch/v1, kind: Job, metadata: {name: %s}, spec: {backoffLimit: 0, template: {spec:
  {restartPolicy: Never, containers: [{name: c, image: %q, command: [sh, -c, %q]}]}}, %s}}`,
		name, rig.BusyboxImage, script, moreSpec)
}

func asHook(t *testing.T, name, events string, policies ...string) string {
	h := config.Handling{Hooks: strings.Fields(events), Delete: policies}
	return name + ", annotations: " + string(must[[]byte](t)(json.Marshal(h.Annotations())))
}

func (c jobCluster) aJobRunsOncePerChange(t *testing.T) {
	brief := jobNamed("brief", "ttlSecondsAfterFinished: 0", "true")
	c.declare(t, "jobs", brief, jobNamed("lasting", "", "echo one"))
	c.await(t, "jobs", "applied", "")
	c.awaitGone(t, "job/brief")
	c.awaitRound(t)

	// The apiserver refuses this one for itself, so the old one stays.
	before := c.Kubectl(t, "get", "job/lasting", "-o", "jsonpath={.metadata.uid}")
	c.declare(t, "jobs", brief, jobNamed("lasting", "parallelism: -1", "echo two"))
	c.await(t, "jobs", "failed", "parallelism")
	c.AwaitJSONPath(t, before, "{.metadata.uid}", "job/lasting")

	c.declare(t, "jobs", brief, jobNamed("lasting", "", "echo two"))
	c.Await(t, "two", "kubectl", "logs", "job/lasting")
	c.await(t, "jobs", "applied", "")
	rig.Equal(t, "the runs of the Job with a TTL", c.creations(t, "brief"), 1)
	rig.Equal(t, "the runs of the Job that changed", c.creations(t, "lasting"), 2)
}

func (c jobCluster) hooksOutlastAColdStart(t *testing.T) {
	const held = "suspend: true, ttlSecondsAfterFinished: 0"
	chart := []string{
		configMapNamed("web"),
		configMapNamed("kept, annotations: {helm.sh/resource-policy: keep}"),
		configMapNamed(asHook(t, "helper", "pre-install", config.HookSucceeded)),
		jobNamed(asHook(t, "schema", "pre-install"), held, "true"),
		jobNamed(asHook(t, "check", "post-install post-upgrade"), "", "true"),
	}
	c.declare(t, "chart", chart...)
	c.await(t, "chart", "waiting", "its pre-install hook Job schema has not finished yet")
	before := c.Kubectl(t, "get", "job/schema", "configmap/helper", "-o", "jsonpath={..uid}")
	c.Run(t, "vm", "cut", rig.Node)
	c.Run(t, c.Up()...)
	c.await(t, "chart", "waiting", "its pre-install hook Job schema has not finished yet")
	rig.Equal(t, "the hooks", c.Kubectl(t, "get", "job/schema", "configmap/helper", "-o", "jsonpath={..uid}"), before)
	c.Refuses(t, "not found", "kubectl", "get", "configmap/web")

	c.Kubectl(t, "patch", "job/schema", "-p", `{"spec": {"suspend": false}}`)
	c.await(t, "chart", "applied", "")
	c.AwaitJSONPath(t, "1", "{.status.succeeded}", "job/check")
	c.awaitGone(t, "job/schema")
	c.awaitGone(t, "configmap/helper")
	c.Run(t, "services", "restart", "addons")
	c.awaitRound(t)
	rig.Equal(t, "the runs of the hook", c.creations(t, "check"), 1)

	clitest.Mentions(t, c.declare(t, "chart", chart[2:]...), "kept will be released, and stays: its resource policy")
	c.awaitGone(t, "configmap/web")
	c.await(t, "chart", "applied", "")
	rig.Equal(t, "the runs of the hook after an upgrade", c.creations(t, "check"), 2)
	c.Kubectl(t, "get", "configmap/kept")
}

func (c jobCluster) aFailedHookCanBeRunAgain(t *testing.T) {
	const retry = "kubectl -n kube-system annotate configmap keelson-addons failed-hook.keelson.io/broken-"
	c.declare(t, "broken", jobNamed(asHook(t, "doomed", "pre-install", config.HookFailed), "", "false"))
	c.await(t, "broken", "failed", "Job doomed failed: BackoffLimitExceeded; to run its hooks again: keelson "+retry)
	c.awaitRound(t)
	rig.Equal(t, "the runs", c.creations(t, "doomed"), 1)
	c.Run(t, strings.Fields(retry)...)
	graphtest.Eventually(t, c.Patience, func() error {
		if count := c.creations(t, "doomed"); count != 2 {
			return fmt.Errorf("it has run %d times", count)
		}
		return nil
	})
}

func (c jobCluster) whatControllersFillInStays(t *testing.T) {
	const webhook = `{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration,
  metadata: {name: guard}, webhooks: [{name: guard.keelson.test, failurePolicy: Ignore, sideEffects: None,
  admissionReviewVersions: [v1], clientConfig: {caBundle: Cg==, service: {namespace: default, name: absent}},
  rules: [{apiGroups: [guarded.test], apiVersions: ["*"], resources: [things], operations: [CREATE]}]}]}`
	documents := []string{
		webhook,
		definitionOf("guarded.test", ""),
		`{apiVersion: v1, kind: Secret, metadata: {name: serving}, data: {tls.crt: ""}}`,
		`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: gathered}, rules: [],
  aggregationRule: {clusterRoleSelectors: [{matchLabels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}}]}}`,
	}
	c.declare(t, "guard", documents...)
	c.await(t, "guard", "applied", "")
	ca := must[pki.Certificate](t)(pki.SelfSigned(pki.Request{Name: "guard"}))
	certificate := &pem.Block{Type: "CERTIFICATE", Bytes: ca.Certificate.Raw}
	bundle := base64.StdEncoding.EncodeToString(pem.EncodeToMemory(certificate))
	const filled = `{"webhooks": [{"name": "guard.keelson.test", "failurePolicy": "Fail",
  "clientConfig": {"caBundle": %q}}]}`
	c.Kubectl(t, "patch", "validatingwebhookconfiguration/guard", "-p", fmt.Sprintf(filled, bundle))
	c.Kubectl(t, "patch", "secret/serving", "-p", `{"data": {"tls.crt": "ZmlsbGVk"}}`)

	// A conflict would count for more than the wait.
	c.declare(t, "guard", append(documents, "{apiVersion: guarded.test/v1, kind: Thing, metadata: {name: one}}")...)
	c.await(t, "guard", "waiting", "Thing one: its webhook does not answer yet")
	c.AwaitJSONPath(t, "Fail "+bundle, "{..failurePolicy} {..caBundle}", "validatingwebhookconfiguration/guard")
	c.AwaitJSONPath(t, "ZmlsbGVk", `{.data.tls\.crt}`, "secret/serving")
	c.Kubectl(t, "patch", "validatingwebhookconfiguration/guard", "-p",
		`{"webhooks": [{"name": "guard.keelson.test", "failurePolicy": "Ignore"}]}`)
	c.await(t, "guard", "applied", "")
	c.Kubectl(t, "get", "things.guarded.test/one")
}
