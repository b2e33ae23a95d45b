package helmchart

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	release "helm.sh/helm/v4/pkg/release/v1"
	releaseutil "helm.sh/helm/v4/pkg/release/v1/util"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/kustomize/kyaml/openapi"
	kyaml "sigs.k8s.io/kustomize/kyaml/yaml"
	"sigs.k8s.io/yaml"

	"github.com/keelson-os/keelson/api/config"
)

// A tree is a Kubernetes object, or a part of one, as templates see it.
type tree = map[string]any

// parts are the objects of a rendered chart.
type parts struct {
	// objects are in the order in which Helm installs them, and hooks in that in which it runs them.
	objects, hooks []*unstructured.Unstructured
	// leftOut names the hooks for a release's removal, which are never run.
	leftOut []string
}

func readObjects(manifest string) ([]*unstructured.Unstructured, error) {
	documents, err := config.Addon{Manifest: manifest}.Objects()
	if err != nil {
		return nil, err
	}
	var objects []*unstructured.Unstructured
	for _, data := range documents {
		o := &unstructured.Unstructured{}
		if o.UnmarshalJSON(data) != nil { // the error quotes the object
			return nil, fmt.Errorf("object %d cannot be decoded", len(objects)+1)
		}
		objects = append(objects, o)
	}
	return objects, nil
}

func split(files map[string]string) (parts, error) {
	hooks, manifests, err := releaseutil.SortManifests(files, nil, releaseutil.InstallOrder)
	if err != nil {
		return parts{}, err
	}
	var p parts
	for _, m := range manifests {
		objects, err := readObjects(m.Content)
		if err != nil {
			return parts{}, fmt.Errorf("a document that %s renders: %w", m.Name, err)
		}
		p.objects = append(p.objects, objects...)
	}
	slices.SortStableFunc(hooks, func(a, b *release.Hook) int {
		return cmp.Or(cmp.Compare(a.Weight, b.Weight), strings.Compare(a.Name, b.Name))
	})
	for _, hook := range hooks {
		if err := p.addHook(hook); err != nil {
			return parts{}, fmt.Errorf("a hook that %s renders: %w", hook.Path, err)
		}
	}
	return p, nil
}

func (p *parts) addHook(hook *release.Hook) error {
	var h config.Handling
	for _, event := range hook.Events {
		switch event {
		case release.HookPreInstall, release.HookPostInstall, release.HookPreUpgrade, release.HookPostUpgrade:
			h.Hooks = append(h.Hooks, event.String())
		case release.HookPreDelete, release.HookPostDelete:
			if name := hook.Kind + " " + hook.Name; hook.Kind == "Job" || hook.Kind == "Pod" {
				p.leftOut = append(p.leftOut, name)
			}
		}
	}
	if len(h.Hooks) == 0 {
		return nil
	}
	for _, policy := range hook.DeletePolicies {
		h.Delete = append(h.Delete, policy.String())
	}
	if len(h.Delete) == 0 {
		h.Delete = []string{config.BeforeHookCreation}
	}
	manifest, err := withName(hook)
	if err != nil {
		return err
	}
	objects, err := readObjects(manifest)
	for _, o := range objects {
		annotate(o, h.Annotations())
	}
	p.hooks = append(p.hooks, objects...)
	return err
}

// withName returns a hook's manifest. One that leaves its name to the apiserver gets its generateName for now.
func withName(hook *release.Hook) (string, error) {
	if hook.Name != "" {
		return hook.Manifest, nil
	}
	var o unstructured.Unstructured
	if err := yaml.Unmarshal([]byte(hook.Manifest), &o.Object); err != nil {
		return "", err
	}
	o.SetName(o.GetGenerateName())
	data, err := o.MarshalJSON()
	return string(data), err
}

// arrange returns a release's objects in the order of its manifest, with all that Helm adds when it installs them.
func (r Release) arrange(definitions []*unstructured.Unstructured, p parts, next record) []*unstructured.Unstructured {
	for _, o := range definitions {
		annotate(o, config.Handling{First: true, CreateOnly: !r.UpgradeCRDs, Keep: true}.Annotations())
	}
	for _, o := range p.objects {
		label(o, map[string]string{"app.kubernetes.io/managed-by": "Helm"})
		annotate(o, map[string]string{
			"meta.helm.sh/release-name":      r.Name,
			"meta.helm.sh/release-namespace": next.Namespace,
		})
	}
	for _, o := range p.hooks {
		if prefix := o.GetGenerateName(); prefix == o.GetName() {
			o.SetName(fmt.Sprintf("%.58s%.5s", prefix, digestOf(fmt.Sprint(next.Input, next.Revision))))
		}
	}
	all := r.withNamespace(slices.Concat(definitions, p.objects, p.hooks))
	for _, o := range all {
		if o.GetNamespace() == "" && !isClusterScoped(o) { // the cluster ignores it where it does not belong
			o.SetNamespace(next.Namespace)
		}
	}
	if len(p.leftOut) > 0 && next.Revision == 1 {
		r.Note("dropping it will not run the chart's hooks for removal: " + strings.Join(p.leftOut, ", "))
	}
	return all
}

// withNamespace sees to it that the release's namespace is there before all else, with the add-on's labels.
func (r Release) withNamespace(objects []*unstructured.Unstructured) []*unstructured.Unstructured {
	name := r.ChartNamespace()
	for _, o := range objects {
		if o.GetKind() == "Namespace" && o.GetName() == name && !isHook(o) {
			label(o, r.NamespaceLabels)
			annotate(o, config.Handling{First: true}.Annotations())
			return objects
		}
	}
	if isBuiltInNamespace(name) && len(r.NamespaceLabels) == 0 {
		return objects
	}
	o := &unstructured.Unstructured{Object: tree{"apiVersion": "v1", "kind": "Namespace"}}
	o.SetName(name)
	label(o, r.NamespaceLabels)
	// Without labels it must not take away those that another add-on gives the same namespace.
	annotate(o, config.Handling{First: true, CreateOnly: len(r.NamespaceLabels) == 0}.Annotations())
	return slices.Insert(objects, 0, o)
}

// isClusterScoped knows only Kubernetes' own kinds.
func isClusterScoped(o *unstructured.Unstructured) bool {
	return openapi.IsCertainlyClusterScoped(kyaml.TypeMeta{APIVersion: o.GetAPIVersion(), Kind: o.GetKind()})
}

func namespaceOf(o *unstructured.Unstructured) string { return cmp.Or(o.GetNamespace(), "default") }

func label(o *unstructured.Unstructured, labels map[string]string) {
	o.SetLabels(merged(o.GetLabels(), labels))
}

func annotate(o *unstructured.Unstructured, annotations map[string]string) {
	o.SetAnnotations(merged(o.GetAnnotations(), annotations))
}

func merged(into, more map[string]string) map[string]string {
	if into == nil {
		return more
	}
	maps.Copy(into, more)
	return into
}
