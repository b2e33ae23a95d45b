package helmchart

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	releaseutil "helm.sh/helm/v4/pkg/release/v1/util"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

// differences returns the places at which two renderings differ, such as "Secret shop/db: data.password".
func differences(a, b map[string]string, namespace string) (places []string) {
	for name := range a {
		if a[name] == b[name] {
			continue
		}
		was, is := fieldsOf(a[name], namespace), fieldsOf(b[name], namespace)
		for place, text := range was {
			// An object whose very name is random has no place in both. It is meant to be a new one each time.
			if changed, ok := is[place]; ok && changed != text && !restartsPods(place, text) {
				places = append(places, place)
				places = append(places, changedSettings(place, text, changed)...)
			}
		}
	}
	slices.Sort(places)
	// A checksum in an annotation changes with every value, and so tells none from another.
	isAnnotation := func(place string) bool { return strings.Contains(place, "metadata.annotations.") }
	if telling := slices.DeleteFunc(slices.Clone(places), isAnnotation); len(telling) > 0 {
		return telling
	}
	return places
}

// checksum matches the text of a field that holds one.
var checksum = regexp.MustCompile(`^[0-9a-f]{40,}\n$`)

// restartsPods is true for a random annotation of a pod template, which is there to restart the pods at each upgrade.
// If it were kept, they would not see their new settings. A checksum follows the settings, and so can be kept.
func restartsPods(place, text string) bool {
	return strings.Contains(place, "template.metadata.annotations.") && !checksum.MatchString(text)
}

// changedSettings tells apart the values in one field that holds a whole file, by the names in lines such as
// "password = ...".
func changedSettings(place, a, b string) (places []string) {
	setting := regexp.MustCompile(`^[-\s"]*([\w.-]{1,60})"?\s*[=:\s]`)
	was, is := strings.Split(a, "\n"), strings.Split(b, "\n")
	for i := range min(len(was), len(is)) {
		if was[i] == is[i] {
			continue
		}
		if name := setting.FindStringSubmatch(was[i]); name != nil && strings.HasPrefix(is[i], name[0]) {
			places = append(places, place+" ("+name[1]+")")
		}
	}
	return places
}

// fields has the text of single values, by their places.
type fields map[string]string

// fieldsOf reads a rendered template. It passes over what is no YAML, which is reported later.
func fieldsOf(text, namespace string) fields {
	f, documents := fields{}, releaseutil.SplitManifests(text)
	for _, key := range slices.Sorted(maps.Keys(documents)) {
		var object tree
		if yaml.Unmarshal([]byte(documents[key]), &object) == nil {
			f.addObject(unstructured.Unstructured{Object: object}, namespace)
		}
	}
	return f
}

func (f fields) addObject(o unstructured.Unstructured, namespace string) {
	if items, isList := o.Object["items"].([]any); isList && strings.HasSuffix(o.GetKind(), "List") {
		for _, item := range items {
			inner, _ := item.(tree)
			f.addObject(unstructured.Unstructured{Object: inner}, namespace)
		}
		return
	}
	name := fmt.Sprintf("%s %s/%s: ", o.GetKind(), cmp.Or(o.GetNamespace(), namespace), o.GetName())
	if o.GetKind() == "Secret" { // its two ways to hold a value are one place
		data, _ := o.Object["data"].(tree)
		for key, value := range data {
			if decoded, err := base64.StdEncoding.DecodeString(fmt.Sprint(value)); err == nil {
				data[key] = string(decoded)
			}
		}
		f.add(name+"data", o.Object["stringData"])
		delete(o.Object, "stringData")
	}
	for key, value := range o.Object {
		f.add(name+key, value)
	}
}

func (f fields) add(place string, value any) {
	switch value := value.(type) {
	case tree:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			f.add(place+"."+key, value[key])
		}
	case []any:
		for i, inner := range value {
			entry, _ := inner.(tree)
			name, _ := entry["name"].(string) // as of a container or a variable, whose position may change
			f.add(place+"["+cmp.Or(name, fmt.Sprint(i))+"]", inner)
		}
	default:
		f[place] += fmt.Sprintln(value)
	}
}
