package helmchart

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v2"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

const (
	recordFormat = 1
	recordType   = "keelson.io/release"
	recordKey    = "record"
	// maxRecordSize is what Kubernetes allows a Secret.
	maxRecordSize = 1 << 20
)

// A record is what is known of how a manifest was rendered.
type record struct {
	Format    int    `json:"format"`
	Chart     string `json:"chart"`
	Version   string `json:"version"`
	Namespace string `json:"namespace"`
	// Revision is the .Release.Revision that the chart saw.
	Revision int `json:"revision"`
	// These three are digests: of the chart's path or address, of the whole [input], and of the other objects.
	Source string `json:"source"`
	Input  string `json:"input"`
	Output string `json:"output"`

	Generated []generated `json:"generated,omitempty"`
}

func recordName(release string) string { return "keelson.release." + release }

// readRecord returns the zero record for a manifest that has none. intact is false if the other objects are not those
// that were rendered, because somebody has edited what "config get" printed.
func readRecord(release, manifest string) (r record, intact bool, err error) {
	if !strings.Contains(manifest, recordName(release)) {
		return record{}, false, nil
	}
	objects, err := readObjects(manifest)
	if err != nil {
		return record{}, false, fmt.Errorf("its manifest in the cluster cannot be read: %w", err)
	}
	i := slices.IndexFunc(objects, func(o *unstructured.Unstructured) bool {
		return o.GetKind() == "Secret" && o.GetName() == recordName(release)
	})
	if i < 0 {
		return record{}, false, nil
	}
	encoded, _, _ := unstructured.NestedString(objects[i].Object, "data", recordKey)
	data, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil || json.Unmarshal(data, &r) != nil || slices.ContainsFunc(r.Generated, generated.isNowhere) {
		return record{}, false, fmt.Errorf("the Secret %s in its manifest is damaged", recordName(release))
	}
	if r.Format > recordFormat {
		return record{}, false, fmt.Errorf("a newer keelson than this one has rendered it (format %d)", r.Format)
	}
	output, err := digestOfObjects(slices.Delete(objects, i, i+1))
	return r, output == r.Output, err
}

func digestOfObjects(objects []*unstructured.Unstructured) (string, error) {
	data, err := json.Marshal(append([]*unstructured.Unstructured{}, objects...))
	return digestOf(string(data)), err
}

// writeManifest returns the objects as YAML, and after them the record.
func writeManifest(release string, objects []*unstructured.Unstructured, r record) (string, error) {
	text, err := asDocuments(objects...)
	if err != nil {
		return "", err
	}
	readBack, err := readObjects(text)
	if err != nil {
		return "", fmt.Errorf("the rendered chart: %w", err)
	}
	if r.Output, err = digestOfObjects(readBack); err != nil {
		return "", err
	}
	data, err := json.Marshal(r)
	if err != nil {
		return "", err
	}
	if len(data) > maxRecordSize {
		return "", fmt.Errorf("the chart generates more than %d MiB of passwords and keys", maxRecordSize>>20)
	}
	secret, err := asDocuments(&unstructured.Unstructured{Object: tree{
		"apiVersion": "v1",
		"kind":       "Secret",
		"metadata":   tree{"name": recordName(release), "namespace": r.Namespace},
		"type":       recordType,
		"data":       tree{recordKey: base64.StdEncoding.EncodeToString(data)},
	}})
	title := fmt.Sprintf("# The chart %q, version %q, revision %d\n", r.Chart, r.Version, r.Revision)
	return title + text + secret, err
}

func asDocuments(objects ...*unstructured.Unstructured) (string, error) {
	var text strings.Builder
	for _, o := range objects {
		document, err := yaml.Marshal(o.Object) // YAML 1.1, as manifests are read
		if err != nil {
			return "", fmt.Errorf("%s %s: %w", o.GetKind(), o.GetName(), err)
		}
		text.WriteString("---\n" + string(document))
	}
	return text.String(), nil
}
