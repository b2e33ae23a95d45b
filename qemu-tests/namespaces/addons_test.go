package namespaces

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// addonCluster is a node on which each subtest declares add-ons of its own.
type addonCluster struct{ node }

func TestAddonsLoseNothing(t *testing.T) {
	if !apart(t) {
		return
	}
	c := addonCluster{bootstrappedWithAddons(t,
		addonOf("bad", "{apiVersion: v1, Kind: ConfigMap, metadata: {name: bad}}"),
		addonOf("good", configMapNamed("good")))}
	t.Run("AStoredBadOneStopsNoOther", c.aStoredBadOneStopsNoOther)
	t.Run("ManifestsAreReadAsKubectlReadsThem", c.manifestsAreReadAsKubectlReadsThem)
	t.Run("WhatHoldsDataIsReleased", c.whatHoldsDataIsReleased)
	t.Run("AnObjectIsTheSameUnderAnotherSpelling", c.anObjectIsTheSameUnderAnotherSpelling)
	t.Run("WhatItDidNotCreateIsReleased", c.whatItDidNotCreateIsReleased)
	t.Run("WhatTheFirstReleaseListedIsAdopted", c.whatTheFirstReleaseListedIsAdopted)
	t.Run("NothingGoesBeforeItIsAppliedWhole", c.nothingGoesBeforeItIsAppliedWhole)
	t.Run("NoDeletionReachesAClaim", c.noDeletionReachesAClaim)
	t.Run("ARollbackAsks", c.aRollbackAsks)
	t.Run("OnlyChangesAreAudited", c.onlyChangesAreAudited)
	t.Run("OnlyThePlanThatWasShownIsTaken", c.onlyThePlanThatWasShownIsTaken)
}

// bootstrappedWithAddons goes through a seed, since the CLI would refuse an add-on that is at fault.
func bootstrappedWithAddons(t *testing.T, addons ...config.Addon) node {
	const secret = "a secret of twenty characters"
	n := lone(t)
	n.plantBootstrap(t, seed.Seed{Name: rig.Node, Secret: secret, Cluster: config.Cluster{Addons: addons}})
	n.expectSeeded(t, rig.Node, secret)
	n.On(t)
	n.AwaitReady(t)
	return n
}

// awaitAddon waits until an add-on is applied, waiting or failed, and its detail has text in it.
func (n node) awaitAddon(t *testing.T, name, state, text string) {
	t.Helper()
	type addon struct{ Name, State, Detail string }
	clitest.AwaitRow(t, n.CLI, func(row struct{ Addons []addon }) bool {
		return slices.ContainsFunc(row.Addons, func(a addon) bool {
			return a.Name == name && a.State == state && strings.Contains(a.Detail, text)
		})
	}, "status")
}

func addonOf(name string, documents ...string) config.Addon {
	return config.Addon{Name: name, Manifest: strings.Join(documents, "\n---\n")}
}

func fileOfAddons(addons ...config.Addon) string {
	text := top + "addons:\n"
	for _, a := range addons {
		text += fmt.Sprintf("- {name: %s, manifest: %q}\n", a.Name, a.Manifest)
	}
	return text
}

// configMapNamed takes further fields of the metadata after the name, as claimNamed does.
func configMapNamed(name string) string {
	return "{apiVersion: v1, kind: ConfigMap, metadata: {name: " + name + "}}"
}

func claimNamed(name string) string {
	return "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: " + name + "}, spec: " + smallClaim + "}"
}

const smallClaim = "{accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}"

// definitionOf defines the kind Thing in a group, in two versions.
func definitionOf(group, moreMetadata string) string {
	const schema = "schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}"
	return fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
  metadata: {name: things.%[1]s, %[2]s}, spec: {group: %[1]s, scope: Namespaced, names: {kind: Thing, plural: things},
  versions: [{name: v1, served: true, storage: true, %[3]s}, {name: v2, served: true, storage: false, %[3]s}]}}`,
		group, moreMetadata, schema)
}

func workloadNamed(kind, name, moreSpec, volumes string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: %s, metadata: {name: %s},
  spec: {selector: {matchLabels: {a: %[2]s}},
  template: {metadata: {labels: {a: %[2]s}}, spec: {containers: [{name: c, image: i}], volumes: [%[4]s]}}, %[3]s}}`,
		kind, name, moreSpec, volumes)
}

// declare returns the plan.
func (c addonCluster) declare(t *testing.T, addons ...config.Addon) string {
	t.Helper()
	return apply(t, c.CLI, fileOfAddons(addons...), "--yes")
}

func (c addonCluster) create(t *testing.T, documents ...string) {
	t.Helper()
	c.With(strings.Join(documents, "\n---\n")).Run(t, "kubectl", "create", "--validate=false", "-f", "-")
}

// awaitLabel waits until the objects exist, and are those of an add-on, or with "" of none.
func (c addonCluster) awaitLabel(t *testing.T, addon string, objects ...string) {
	t.Helper()
	label := "[{.metadata.labels." + strings.ReplaceAll(layout.AddonLabel, ".", `\.`) + "}]" +
		"[{.metadata.deletionTimestamp}]"
	for _, o := range objects {
		c.AwaitJSONPath(t, "["+addon+"][]", label, strings.Fields(o)...)
	}
}

func (c addonCluster) awaitDeleted(t *testing.T, object string) {
	t.Helper()
	c.Run(t, "kubectl", "wait", "--for=delete", "--timeout=2m", object)
}

func (c addonCluster) uidOf(t *testing.T, object string) string {
	t.Helper()
	return c.Run(t, "kubectl", "get", object, "-o", "jsonpath={.metadata.uid}")
}

// ownedBy returns the metadata of an object that a ConfigMap owns.
func (c addonCluster) ownedBy(t *testing.T, name, owner string) string {
	t.Helper()
	return fmt.Sprintf("%s, ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: %s, uid: %q}]",
		name, owner, c.uidOf(t, "configmap/"+owner))
}

func (c addonCluster) aStoredBadOneStopsNoOther(t *testing.T) {
	c.awaitAddon(t, "bad", "failed", `its manifest cannot be read: its line 1: unknown field "Kind"`)
	c.awaitLabel(t, "good", "configmap/good")
	c.Shows(t, `"name": "bad"`, "config", "get", "-o", "json")

	// Under a revision that cannot be read, the add-on keeps what it has.
	c.declare(t, addonOf("bad", configMapNamed("bad")), addonOf("good", configMapNamed("good")))
	c.awaitLabel(t, "bad", "configmap/bad")
	c.Run(t, "config", "rollback")
	c.awaitAddon(t, "bad", "failed", "")
	c.awaitLabel(t, "bad", "configmap/bad")
}

func (c addonCluster) manifestsAreReadAsKubectlReadsThem(t *testing.T) {
	const manifest = `apiVersion: v1
kind: ConfigMap
metadata:
  name: web
  namespace: WHERE
  labels:
data:
  EMPTY:
  on: "on"
---
apiVersion: v1
kind: ServiceAccountList
items:
- metadata: {name: web, namespace: WHERE, resourceVersion: "7", uid: 6f1d0a52-0000-4000-8000-000000000000}
  automountServiceAccountToken: no
`
	c.Run(t, "kubectl", "create", "namespace", "by-kubectl")
	c.With(strings.ReplaceAll(manifest, "WHERE", "by-kubectl")).
		Run(t, "kubectl", "apply", "--validate=false", "-f", "-")
	c.declare(t, addonOf("web", strings.ReplaceAll(manifest, "WHERE", "default")))
	c.awaitAddon(t, "web", "applied", "")
	content := func(namespace string) string {
		return c.Run(t, "kubectl", "-n", namespace, "get", "configmap/web", "serviceaccount/web",
			"-o", "jsonpath={..data} {..automountServiceAccountToken}")
	}
	if got, want := content("default"), content("by-kubectl"); got != want || !strings.HasSuffix(got, " false") {
		t.Errorf("the add-on made %s, and kubectl %s", got, want)
	}
}

func (c addonCluster) whatHoldsDataIsReleased(t *testing.T) {
	c.declare(t, addonOf("shop",
		"{apiVersion: v1, kind: Namespace, metadata: {name: shop}}",
		definitionOf("shop.test", ""),
		claimNamed("stock, namespace: shop"),
		`{apiVersion: v1, kind: PersistentVolume, metadata: {name: cellar},
  spec: {capacity: {storage: 1Mi}, accessModes: [ReadWriteMany], csi: {driver: d.test, volumeHandle: h}}}`,
		"{apiVersion: shop.test/v1, kind: Thing, metadata: {name: shelf}}",
		configMapNamed("prices")))
	c.awaitAddon(t, "shop", "applied", "")
	before := c.Run(t, "config", "history")
	plan, err := c.With(top).Try(t.Context(), "config", "apply", "-")
	clitest.Mentions(t, fmt.Sprint(err), "this deletes the 2 objects that are listed", "--yes")
	clitest.Mentions(t, plan, "ConfigMap default/prices will be deleted", "Thing default/shelf will be deleted",
		"Namespace shop will be released", "PersistentVolume cellar will be released",
		"CustomResourceDefinition things.shop.test will be released",
		"To delete it: keelson kubectl -n shop delete persistentvolumeclaim stock\n")
	if now := c.Run(t, "config", "history"); now != before {
		t.Errorf("the history was %s, and is %s", before, now)
	}
	c.declare(t)
	c.awaitDeleted(t, "configmap/prices")
	c.awaitLabel(t, "", "namespace/shop", "crd/things.shop.test", "pvc/stock -n shop", "pv/cellar")
	c.awaitDeleted(t, "things.shop.test/shelf")

	const command = "kubectl delete customresourcedefinition.apiextensions.k8s.io things.shop.test"
	clitest.Mentions(t, plan, "keelson "+command+"\n")
	c.Await(t, "keelson "+command, "logs", "addons")
	c.Run(t, strings.Fields(command)...)
}

func (c addonCluster) anObjectIsTheSameUnderAnotherSpelling(t *testing.T) {
	spelt := func(name, stray, version string) config.Addon {
		return addonOf(name, definitionOf("same.test", stray),
			"{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: same, "+stray+"}}",
			"{apiVersion: same.test/"+version+", kind: Thing, metadata: {name: one}}")
	}
	uids := func() string { return c.uidOf(t, "things.same.test/one") + c.uidOf(t, "clusterrole/same") }
	c.declare(t, spelt("first", "namespace: here", "v1"))
	c.awaitAddon(t, "first", "applied", "")
	before := uids()
	plan := apply(t, c.CLI, fileOfAddons(spelt("second", "namespace: there", "v2")))
	if strings.Contains(plan, "will be") {
		t.Error(plan)
	}
	c.awaitAddon(t, "second", "applied", "")
	if now := uids(); now != before {
		t.Errorf("the UIDs were %s, and are %s", before, now)
	}
	clitest.Mentions(t, c.declare(t), "ClusterRole same will be deleted")
	c.awaitDeleted(t, "clusterrole/same")
}

func (c addonCluster) whatItDidNotCreateIsReleased(t *testing.T) {
	c.create(t, configMapNamed("older"))
	c.declare(t, addonOf("guest", configMapNamed("older"), configMapNamed("replaced")))
	c.awaitAddon(t, "guest", "applied", "")
	c.With(configMapNamed("replaced, labels: {"+layout.AddonLabel+": guest}")).
		Run(t, "kubectl", "replace", "--force", "--validate=false", "-f", "-")
	// Nothing goes, so nothing is asked.
	clitest.Mentions(t, apply(t, c.CLI, top), "default/older will be released", "default/replaced will be released")
	c.awaitLabel(t, "", "configmap/older", "configmap/replaced")
}

func (c addonCluster) whatTheFirstReleaseListedIsAdopted(t *testing.T) {
	const label = ", labels: {" + layout.AddonLabel + ": heir}"
	const role = "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, " +
		"metadata: {name: inherited" + label + "}}"
	const inventory = `{apiVersion: v1, kind: ConfigMap, metadata: {name: keelson-addons, namespace: kube-system},
  data: {inventory: '{"format": "keelson-addons", "version": 1, "content": [
    {"kind": "ConfigMap", "namespace": "default", "name": "inherited"},
    {"group": "rbac.authorization.k8s.io", "kind": "ClusterRole", "namespace": "default", "name": "inherited"}]}'}}`
	c.create(t, configMapNamed("inherited"+label), role)
	c.With(inventory).Run(t, "kubectl", "replace", "--validate=false", "-f", "-")
	clitest.Mentions(t, c.declare(t, addonOf("heir", role)), "ConfigMap default/inherited will be released")
	c.awaitLabel(t, "", "configmap/inherited")
	c.Await(t, `"content":[]`, "kubectl", "-n", "kube-system", "get", "configmap/keelson-addons",
		"-o", "jsonpath={.data.inventory}")
	if plan := c.declare(t); strings.Count(plan, "ClusterRole inherited will be released") != 1 {
		t.Error(plan)
	}
	c.awaitLabel(t, "", "clusterrole/inherited")
}

func (c addonCluster) nothingGoesBeforeItIsAppliedWhole(t *testing.T) {
	c.declare(t,
		addonOf("edited", configMapNamed("edited-old"), configMapNamed("gains-a-claim")),
		addonOf("renamed", configMapNamed("renamed-old")),
		addonOf("sound", configMapNamed("sound-old")))
	c.awaitAddon(t, "sound", "applied", "")
	next := fileOfAddons(
		addonOf("edited", configMapNamed("edited-new, namespace: missing")),
		addonOf("successor", configMapNamed("renamed-new, namespace: missing")),
		addonOf("sound", configMapNamed("sound-new")))
	clitest.Mentions(t, apply(t, c.CLI, next, "--yes"), "gains-a-claim will be deleted")
	c.awaitAddon(t, "edited", "failed", "")
	c.awaitDeleted(t, "configmap/sound-old")
	c.awaitLabel(t, "edited", "configmap/edited-old")
	c.Shows(t, "add-on renamed: waiting: ConfigMap default/renamed-old stays until", "status")

	// The consent outlasts an unrelated change, but does not cover a claim that has come since.
	apply(t, c.CLI, next+"labels: {a: b}\n")
	c.create(t, claimNamed(c.ownedBy(t, "late", "gains-a-claim")))
	c.Run(t, "kubectl", "create", "namespace", "missing")
	c.awaitDeleted(t, "configmap/edited-old")
	c.awaitDeleted(t, "configmap/renamed-old")
	c.awaitLabel(t, "", "configmap/gains-a-claim", "pvc/late")
}

func (c addonCluster) noDeletionReachesAClaim(t *testing.T) {
	const templates = "volumeClaimTemplates: [{metadata: {name: data}, spec: " + smallClaim + "}]"
	const policy = ", persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}"
	const ephemeral = "{name: v, ephemeral: {volumeClaimTemplate: {spec: " + smallClaim + "}}}"
	c.declare(t, addonOf("owners",
		definitionOf("owners.test", ""),
		"{apiVersion: owners.test/v1, kind: Thing, metadata: {name: finalized, finalizers: [owners.test/wipe]}}",
		"{apiVersion: owners.test/v1, kind: Thing, metadata: {name: database}}",
		workloadNamed("StatefulSet", "deletes", templates+policy, ""),
		workloadNamed("StatefulSet", "retains", templates, ""),
		workloadNamed("Deployment", "scratch", "", ephemeral)))
	c.awaitLabel(t, "owners", "things.owners.test/database")
	c.create(t, configMapNamed(fmt.Sprintf(
		"between, ownerReferences: [{apiVersion: owners.test/v1, kind: Thing, name: database, uid: %q}]",
		c.uidOf(t, "things.owners.test/database"))))
	c.create(t, claimNamed(c.ownedBy(t, "tables", "between")))
	for _, owner := range []string{"deletes", "retains"} {
		c.AwaitJSONPath(t, "data-"+owner+"-0", "{.items[*].metadata.name}", "pvc", "-l", "a="+owner)
	}
	c.AwaitJSONPath(t, "Pod", "{.items[*].metadata.ownerReferences[?(@.kind=='Pod')].kind}", "pvc")
	claims := []string{"kubectl", "get", "pvc", "-o", "jsonpath={.items[*].metadata.uid}{..deletionTimestamp}"}
	before := c.Run(t, claims...)
	clitest.Mentions(t, c.declare(t),
		"StatefulSet default/retains will be deleted",
		"StatefulSet default/deletes will be released",
		"Deployment default/scratch will be released, and stays: PersistentVolumeClaim default/scratch-",
		"Thing default/database will be released, and stays: PersistentVolumeClaim default/tables would go",
		"Thing default/finalized will be released, and stays: its finalizer owners.test/wipe")
	c.awaitDeleted(t, "pod/retains-0")
	c.awaitLabel(t, "", "statefulset/deletes", "deployment/scratch",
		"things.owners.test/database", "things.owners.test/finalized")
	if now := c.Run(t, claims...); now != before {
		t.Errorf("the claims were %s, and are %s", before, now)
	}
}

func (c addonCluster) aRollbackAsks(t *testing.T) {
	c.declare(t, addonOf("recent", configMapNamed("recent")))
	c.Shows(t, "ConfigMap default/recent will be deleted", "config", "rollback", "--dry-run")
	c.Refuses(t, "this deletes ConfigMap default/recent", "config", "rollback")
	c.awaitLabel(t, "recent", "configmap/recent")
	c.Run(t, "config", "rollback", "--yes")
	c.awaitDeleted(t, "configmap/recent")
}

func (c addonCluster) onlyChangesAreAudited(t *testing.T) {
	// The add-on that fails has the keeper make a round every few seconds.
	c.declare(t, addonOf("audited", configMapNamed("audited"), configMapNamed("restored")),
		addonOf("failing", configMapNamed("failing, namespace: nowhere")))
	c.awaitAddon(t, "audited", "applied", "")
	c.Run(t, "kubectl", "delete", "--wait=false", "configmap/restored")
	c.awaitLabel(t, "audited", "configmap/restored")
	c.declare(t)
	c.Await(t, `/configmaps/restored","verb":"delete","user":{"username":"keelson:addons"`, "logs", "audit")
	log := c.Run(t, "logs", "audit")
	for verb, want := range map[string]int{"patch": 1, "delete": 1, "get": 0} {
		words := []string{`"verb":"` + verb + `"`, `"username":"keelson:addons"`, `"name":"audited"`}
		if count := countLines(log, words); count != want {
			t.Errorf("%d lines have %s", count, words)
		}
	}
}
