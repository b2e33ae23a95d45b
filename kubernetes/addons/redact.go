package addons

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/keelson-os/keelson/base/layout"
)

// minHidden is the length below which hiding a value would garble more than it protects.
const minHidden = 5

// withoutValues takes an object's values out of an error about it, which readers see in the node's status and logs.
// The apiserver may quote any of them, and any may be a password. What names a place in the object stays.
func withoutValues(cause string, o *unstructured.Unstructured) string {
	data, _ := o.MarshalJSON() // it was read from JSON
	values := valuesIn("", data)
	slices.SortFunc(values, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	var pairs []string
	for _, value := range values {
		if len(value) >= minHidden && value != o.GetName() {
			quoted := strconv.Quote(value)
			pairs = append(pairs, quoted[1:len(quoted)-1], "(hidden)", value, "(hidden)")
		}
	}
	return strings.NewReplacer(pairs...).Replace(cause)
}

func valuesIn(key string, data json.RawMessage) (values []string) {
	var (
		fields map[string]json.RawMessage
		items  []json.RawMessage
		text   string
	)
	switch {
	case json.Unmarshal(data, &fields) == nil:
		for name, value := range fields {
			values = append(values, valuesIn(name, value)...)
		}
	case json.Unmarshal(data, &items) == nil:
		for _, value := range items {
			values = append(values, valuesIn(key, value)...)
		}
	case slices.Contains([]string{"apiVersion", "kind", "name", "namespace", layout.AddonLabel}, key):
	case json.Unmarshal(data, &text) == nil:
		return []string{text}
	case string(data) != "false":
		return []string{string(data)}
	}
	return values
}
