package namespaces

import (
	"encoding/base64"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/cli/charttest"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// databaseChart generates a password, and does not look it up. It also shows what it takes the cluster to be.
func databaseChart() charttest.Files {
	return charttest.Files{
		"Chart.yaml":       "{apiVersion: v2, name: db, version: 1.0.0, kubeVersion: '>=1.30'}",
		"crds/things.yaml": definitionOf("charts.test", "labels: {}"),
		"templates/all.yaml": `
apiVersion: v1
kind: Secret
metadata: {name: db}
stringData: {password: {{ randAlpha 24 }}, token: {{ .Values.token }} }
---
apiVersion: v1
kind: ConfigMap
metadata: {name: db, annotations: {helm.sh/resource-policy: keep}}
data:
  release: {{ list .Values.size .Release.IsUpgrade .Release.Revision | join " " }}
  kubernetes: {{ .Capabilities.KubeVersion.Version }}
  apis: {{ sortAlpha .Capabilities.APIVersions | join " " }}
---
{apiVersion: charts.test/v1, kind: Thing, metadata: {name: db}}
`}
}

// shopChart has a Job for each event, which passes only if the chart's other hook, of a lower weight, has run.
func shopChart() charttest.Files {
	return charttest.Files{
		"Chart.yaml": "{apiVersion: v2, name: shop, version: 1.0.0}",
		"templates/all.yaml": `
apiVersion: v1
kind: ConfigMap
metadata: {name: shop}
data: {node: {{ (first (lookup "v1" "Node" "" "").items).metadata.name }}, color: {{ .Values.color }} }
{{- range list "pre-install" "post-upgrade" }}
---
apiVersion: batch/v1
kind: Job
metadata: {name: {{ . }}, annotations: {helm.sh/hook: {{ . }} }}
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: a
          image: ` + rig.BusyboxImage + `
          command: [sh, -c, 'echo $color']
          envFrom: [{configMapRef: {name: z}}]
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: z
  annotations:
    helm.sh/hook: pre-install,post-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: hook-succeeded
data: {color: {{ .Values.color }} }
`}
}

func TestLongAddonsComeFromFilesAndCharts(t *testing.T) {
	c, server, dir := rig.New(t, localcluster.Namespaces), charttest.NewServer(t), t.TempDir()
	const token = "a-token-in-the-values"
	text := top + `addons:
- {name: plain, file: plain}
- name: db
  chart: ` + server.Serve("/db-1.0.0.tgz", databaseChart().Archive(t)) + `
  namespace: shop
  namespaceLabels: {pod-security.kubernetes.io/enforce: privileged}
  values: {size: small, token: ` + token + "}\n"
	path := filepath.Join(dir, "cluster.yaml")
	save := func(text string) { charttest.Files{"cluster.yaml": text}.Write(t, dir) }
	get := func(kind, name, field string) string {
		return c.Kubectl(t, "get", "-n", "shop", kind, name, "-o", "jsonpath={"+field+"}")
	}
	changesNothing := func(cli clitest.CLI, path string) {
		t.Helper()
		before := c.Run(t, "config", "history")
		if plan := cli.Run(t, "config", "apply", path); plan != "" || c.Run(t, "config", "history") != before {
			t.Errorf("applying %s again changes:\n%s", path, plan)
		}
	}
	charttest.Files{"plain/a.yaml": configMapNamed("plain")}.Write(t, dir)
	save(text)
	busybox := rig.Archive(t, rig.Busybox(t), rig.BusyboxImage)
	t.Setenv("SSL_CERT_FILE", server.CertificateFile(t))
	for _, name := range []string{"HELM_CONFIG_HOME", "DOCKER_CONFIG"} {
		t.Setenv(name, t.TempDir())
	}

	up := []string{"up", "--driver", "namespaces", "--config", path}
	c.Run(t, "config", "check", path)
	c.Run(t, up...)
	c.AwaitJSONPath(t, "db", "{.metadata.name}", "-n", "shop", "things.charts.test", "db")
	c.AwaitJSONPath(t, "plain", "{.metadata.name}", "configmap", "plain")
	c.AwaitJSONPath(t, "keelson.io/release", "{.type}", "-n", "shop", "secret", "keelson.release.db")
	clitest.Mentions(t, get("namespace", "shop", ".metadata.labels"), "privileged")
	password, guessed := get("secret", "db", ".data.password"), get("configmap", "db", ".data.apis")
	kubernetes := get("configmap", "db", ".data.kubernetes")
	c.Run(t, up...)
	changesNothing(c.CLI, path)
	changesNothing(c.AddUser(t, "other", "admin"), path)
	printed := c.Run(t, "config", "get")
	changesNothing(c.With(printed), "-")

	c.Run(t, "images", "import", busybox)
	text += "- {name: shop, namespace: shop, needs: [db], values: {color: red}, chart: '" +
		server.Push(t, "shop", "1.0.0", shopChart().Archive(t)) + "'}\n"
	save(text)
	c.Run(t, "config", "apply", path)
	c.AwaitJSONPath(t, rig.Node, "{.data.node}", "-n", "shop", "configmap", "shop")
	c.Shows(t, "red", "kubectl", "logs", "-n", "shop", "job/pre-install")
	c.Refuses(t, "NotFound", "kubectl", "get", "-n", "shop", "job/post-upgrade")
	c.Refuses(t, "NotFound", "kubectl", "get", "-n", "shop", "configmap/z")
	node{CLI: c.CLI}.awaitAddon(t, "shop", "applied", "")

	save(strings.NewReplacer("size: small", "size: large", "color: red", "color: blue").Replace(text))
	plan := c.Run(t, "config", "apply", path, "--dry-run")
	clitest.Mentions(t, plan, "large true 2")
	c.Run(t, "config", "apply", path)
	c.AwaitJSONPath(t, "large true 2", "{.data.release}", "-n", "shop", "configmap", "db")
	c.AwaitJSONPath(t, "1", "{.status.succeeded}", "-n", "shop", "job", "post-upgrade")
	c.Shows(t, "blue", "kubectl", "logs", "-n", "shop", "job/post-upgrade")
	c.Shows(t, "red", "kubectl", "logs", "-n", "shop", "job/pre-install")
	if get("secret", "db", ".data.password") != password {
		t.Error("a change of a value has replaced the password")
	}
	clitest.Mentions(t, get("namespace", "shop", ".metadata.labels"), "privileged")
	checkGuessedAPIs(t, guessed, get("configmap", "db", ".data.apis"))
	if actual := get("configmap", "db", ".data.kubernetes"); actual != kubernetes {
		t.Errorf("a new cluster's chart sees Kubernetes %s, which is %s", kubernetes, actual)
	}

	secrets := []string{token, password, string(must[[]byte](t)(base64.StdEncoding.DecodeString(password)))}
	rig.SearchForSecrets(t, c.Run(t, "support", "--file", "-"), secrets)
	shown := plan + printed + c.AddUser(t, "guest", "reader").Run(t, "config", "get")
	for _, secret := range append(secrets, "record: ") {
		if strings.Contains(shown, secret) {
			t.Errorf("%s is shown", secret)
		}
	}

	c.Run(t, "config", "apply", path, "--regenerate", "db")
	c.AwaitJSONPath(t, "large true 3", "{.data.release}", "-n", "shop", "configmap", "db")
	if get("secret", "db", ".data.password") == password {
		t.Error("the password was not made anew")
	}
	server.Close()
	changesNothing(c.CLI, path)
	c.Run(t, "config", "rollback")
	c.AwaitJSONPath(t, password, "{.data.password}", "-n", "shop", "secret", "db")
	changesNothing(c.CLI, path)

	clitest.Mentions(t, apply(t, c.CLI, top, "--yes"),
		"Secret shop/db will be deleted", "ConfigMap shop/db will be released", "things.charts.test will be released")
}

// checkGuessedAPIs compares the API versions that a chart sees before there is a cluster with those that it then has.
func checkGuessedAPIs(t *testing.T, guessed, served string) {
	t.Helper()
	for _, pair := range [][2]string{{guessed, served}, {served, guessed}} {
		for api := range strings.FieldsSeq(pair[0]) {
			isKind := filepath.Base(api)[0] != 'v'
			if !isKind && !strings.Contains(" "+pair[1]+" ", " "+api+" ") {
				t.Errorf("%s is in only one of the lists", api)
			}
		}
	}
}
