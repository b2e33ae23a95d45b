package helmchart

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"maps"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
)

func secretsChart() files {
	return files{
		"templates/secret.yaml": object("Secret", "db", `data:
  {{- if .Values.extra }}
  extra: {{ randAlphaNum 16 | b64enc }}
  {{- end }}
  admin: {{ .Values.admin | default (randAlphaNum 16) | b64enc }}
  hashed: {{ randAlphaNum 16 | sha256sum | b64enc }}
  digit: {{ randInt 0 2 | toString | b64enc }}`),
		"templates/file.yaml": object("Secret", "file", `stringData:
  app.ini: |
    host = {{ .Values.host }}
    {{- if .Values.extra }}
    token = {{ randAlpha 16 }}
    {{- end }}
    password = {{ randAlpha 16 }}`),
		"templates/shown.yaml": showing(`include "app/templates/secret.yaml" . | sha256sum`),
	}
}

func TestTheSameInputGivesTheSameManifestOnAnotherComputerWithNoApiserver(t *testing.T) {
	first, chart := newFixture(t, secretsChart()), secretsChart()
	first.apply(`{"a": 1, "b": 2}`)
	for name, text := range chart {
		chart[name] = strings.ReplaceAll(text, "\n", "\r\n")
	}
	second := newFixture(t, chart)
	second.InForce = first.InForce
	second.Cluster = func(context.Context) (*rest.Config, error) { return nil, errors.New("it is down") }
	if second.apply(`{"b": 2, "a": 1}`); second.InForce != first.InForce {
		t.Error(second.InForce)
	}
}

func TestAManifestThatWasEditedIsRenderedAgain(t *testing.T) {
	f := newFixture(t, secretsChart())
	f.apply("{}")
	rendered := f.InForce
	f.InForce = strings.Replace(rendered, "name: shown", "name: edited", 1)
	if f.apply("{}"); f.InForce != rendered {
		t.Error(f.InForce)
	}
	f.InForce = strings.Replace(rendered, "record: ey", "record: xx", 1)
	f.refuses("--regenerate shop")
}

func TestGeneratedValuesStayInTheirPlaces(t *testing.T) {
	f := newFixture(t, secretsChart())
	first := f.apply(`{"host": "a"}`)
	_, password, _ := strings.Cut(first.data("file")["app.ini"], "password = ")
	if second := f.apply(`{"host": "b"}`); !maps.Equal(first.data("db"), second.data("db")) ||
		!maps.Equal(first.data("shown"), second.data("shown")) ||
		second.data("file")["app.ini"] != "host = b\npassword = "+password {
		t.Fatal("a change of one value changed more:\n", f.InForce)
	}

	// The new calls come before the old ones, with the same arguments.
	withExtra := f.apply(`{"extra": true}`)
	db := withExtra.data("db")
	extra := db["extra"]
	delete(db, "extra")
	file := withExtra.data("file")["app.ini"]
	if !maps.Equal(db, first.data("db")) || len(extra) != 16 || extra == db["admin"] ||
		!strings.HasSuffix(file, "password = "+password) || strings.Count(file, password) != 1 {
		t.Fatal("new passwords displaced the old:\n", f.InForce)
	}
	if got := f.apply(`{"admin": "mine"}`).data("db"); got["admin"] != "mine" || got["hashed"] != db["hashed"] {
		t.Error(got)
	}
	if got := f.apply(`{"extra": true}`).data("db"); got["extra"] != extra {
		t.Error("a password did not come back with its place:", got)
	}

	files{ // the chart's next version
		"app/templates/secret.yaml": "",
		"app/templates/moved.yaml":  object("Secret", "db", "  namespace: store\nstringData: {admin: {{ uuidv4 }} }"),
	}.Write(t, f.Dir)
	if got := f.apply("{}").data("db"); got["admin"] != db["admin"] {
		t.Error("an upgrade replaced the password:", got)
	}
	f.Rerender = true
	if got := f.apply("{}").data("db"); got["admin"] != db["admin"] {
		t.Error("rendering again replaced the password:", got)
	}
	f.Regenerate = true
	if got := f.apply("{}").data("db"); len(got["admin"]) != 36 {
		t.Error("the password was not made anew:", got)
	}
}

func TestACAIsKeptAndSignsWhatHasChanged(t *testing.T) {
	f := newFixture(t, files{
		"values.yaml": "{host: a.example, days: 365}",
		"templates/a.yaml": `{{ $ca := genCA "ca" 3650 }}` +
			`{{ $leaf := genSignedCert "web" nil (list .Values.host) (int .Values.days) $ca }}` + "\n" +
			object("Secret", "tls", "data: {crt: {{ b64enc $leaf.Cert }}, key: {{ b64enc $leaf.Key }} }") +
			showing("$ca.Cert"),
	})
	first := f.apply("{}")
	if again := f.apply(`{"other": 1}`); !maps.Equal(again.data("tls"), first.data("tls")) || f.noted("anew") {
		t.Error("the certificate was replaced", f.notes)
	}
	renamed := f.apply(`{"host": "b.example"}`)
	pair, err := tls.X509KeyPair([]byte(renamed.data("tls")["crt"]), []byte(renamed.data("tls")["key"]))
	if err != nil {
		t.Fatal(err)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(first.data("shown")["x"]))
	_, err = pair.Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: "b.example"})
	if err != nil || !maps.Equal(renamed.data("shown"), first.data("shown")) || !f.noted("Secret store/tls: data.crt") {
		t.Error(err, f.notes)
	}

	ended := f.apply(`{"days": -1}`)
	if f.apply(`{"days": -1}`); !f.noted("--rerender shop") {
		t.Error("there is no warning of the certificate's end:", f.notes)
	}
	f.Rerender = true
	if renewed := f.apply(`{"days": -1}`); maps.Equal(renewed.data("tls"), ended.data("tls")) ||
		!maps.Equal(renewed.data("shown"), first.data("shown")) {
		t.Error("the certificate alone was not renewed")
	}
}

func TestACAAtItsEndIsReplacedOnlyOnRequestAndNoPasswordWithIt(t *testing.T) {
	chart := secretsChart()
	chart["templates/shown.yaml"] = showing(`(genCA "ca" 10).Cert`)
	f := newFixture(t, chart)
	first := f.apply("{}")
	if !maps.Equal(f.apply(`{"a": 1}`).data("shown"), first.data("shown")) || !f.noted("--rerender shop") {
		t.Error("the CA was replaced, or there is no warning:", f.notes)
	}
	f.Rerender = true
	if last := f.apply(`{"a": 1}`); maps.Equal(last.data("shown"), first.data("shown")) ||
		!maps.Equal(last.data("db"), first.data("db")) {
		t.Error(f.InForce)
	}
}

func TestAJobWithARandomNameIsANewOneAtEachChange(t *testing.T) {
	f := newFixture(t, files{"templates/a.yaml": object("Pod", "run-{{ randAlpha 12 | lower }}", "")})
	if first, second := f.apply("{}")[1].GetName(), f.apply(`{"a": 1}`)[1].GetName(); first == second {
		t.Error(first)
	}
}

func TestARandomAnnotationRestartsPodsAtEachChangeAndAChecksumDoesNot(t *testing.T) {
	chart := secretsChart()
	chart["templates/web.yaml"] = object("Deployment", "web", `spec: {template: {metadata: {annotations: {
  rollme: {{ randAlphaNum 12 | quote }}, sum: {{ include "app/templates/secret.yaml" . | sha256sum | quote }} } } } }`)
	f := newFixture(t, chart)
	annotationsWith := func(values string) map[string]string {
		web := f.apply(values).named("web").Object
		annotations, _, _ := unstructured.NestedStringMap(web, "spec", "template", "metadata", "annotations")
		return annotations
	}
	first, same, changed := annotationsWith("{}"), annotationsWith("{}"), annotationsWith(`{"host": "b"}`)
	if !maps.Equal(first, same) || first["rollme"] == changed["rollme"] || first["sum"] != changed["sum"] {
		t.Error(first, same, changed)
	}
}
