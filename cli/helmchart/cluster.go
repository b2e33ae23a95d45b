package helmchart

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"

	"helm.sh/helm/v4/pkg/chart/common"
	"helm.sh/helm/v4/pkg/engine"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/component-base/version"

	"github.com/keelson-os/keelson/api/config"
)

// A clusterView is the cluster as a chart sees it: as it is, with what will have been applied before the chart.
type clusterView struct {
	capabilities *common.Capabilities
	// served has the APIs that are there already, as "GROUP/VERSION" and "GROUP/VERSION/KIND".
	served common.VersionSet
	// declared has the objects of earlier add-ons, and the chart's own definitions.
	declared []*unstructured.Unstructured
	// ask is Helm's lookup, or nil if there is no cluster yet.
	ask     func(apiVersion, kind, namespace, name string) (tree, error)
	answers map[query]tree

	// guessed has the lookups that found nothing only because there is no cluster yet.
	guessed []query
	// pretend makes them find something.
	pretend bool
}

// Declared returns the objects that an add-on keeps applied. The caller must not change them.
type Declared func() ([]*unstructured.Unstructured, error)

// Declare reads an add-on's manifest when a chart first needs it.
func Declare(a config.Addon) Declared {
	return sync.OnceValues(func() ([]*unstructured.Unstructured, error) {
		objects, err := readObjects(a.Manifest)
		if err != nil {
			return nil, fmt.Errorf("add-on %s: %w", a.Name, err)
		}
		return slices.DeleteFunc(objects, isHook), nil
	})
}

// A query is the arguments of a lookup. Without a name it asks for a list.
type query struct{ apiVersion, kind, namespace, name string }

func (q query) String() string {
	return fmt.Sprintf("lookup %q %q %q %q", q.apiVersion, q.kind, q.namespace, q.name)
}

func (r Release) viewCluster(ctx context.Context, definitions []*unstructured.Unstructured) (*clusterView, error) {
	v := &clusterView{capabilities: common.DefaultCapabilities.Copy(), answers: map[query]tree{}}
	kubernetes := builtInVersion()
	if r.Cluster == nil {
		v.served = builtInAPIs()
	} else {
		settings, err := r.Cluster(ctx)
		if err != nil {
			return nil, fmt.Errorf("rendering a chart takes the apiserver: %w", err)
		}
		if kubernetes, v.served, err = discover(settings); err != nil {
			return nil, fmt.Errorf("rendering a chart takes the apiserver: %w", err)
		}
		v.ask = engine.NewLookupFunction(settings)
	}
	parsed, err := common.ParseKubeVersion(kubernetes)
	if err != nil {
		return nil, err
	}
	for _, earlier := range r.Earlier {
		objects, err := earlier()
		if err != nil {
			return nil, err
		}
		v.declared = append(v.declared, objects...)
	}
	v.declared = append(v.declared, definitions...)
	v.capabilities.KubeVersion = *parsed
	apis := append(definedBy(v.declared), v.served...)
	slices.Sort(apis)
	v.capabilities.APIVersions = slices.Compact(apis)
	return v, nil
}

func isHook(o *unstructured.Unstructured) bool {
	return len(config.HandlingOf(o.GetAnnotations()).Hooks) > 0
}

func discover(settings *rest.Config) (kubernetes string, served common.VersionSet, err error) {
	client, err := discovery.NewDiscoveryClientForConfig(settings)
	if err != nil {
		return "", nil, err
	}
	info, err := client.ServerVersion()
	if err != nil {
		return "", nil, err
	}
	groups, lists, err := client.ServerGroupsAndResources()
	if err != nil && !discovery.IsGroupDiscoveryFailedError(err) { // Helm too passes over an APIService that is down
		return "", nil, err
	}
	for _, group := range groups {
		for _, v := range group.Versions {
			served = append(served, v.GroupVersion)
		}
	}
	for _, list := range lists {
		for _, resource := range list.APIResources {
			served = append(served, list.GroupVersion+"/"+resource.Kind)
		}
	}
	return info.GitVersion, served, nil
}

// builtInVersion returns the Kubernetes of this release. A plain "go build" stamps none.
func builtInVersion() string {
	if stamped := version.Get().GitVersion; strings.HasPrefix(stamped, "v1.") {
		return stamped
	}
	return "v" + version.DefaultKubeBinaryVersion + ".0"
}

// builtInAPIs returns those of a new cluster. Helm's own list also has the alpha and beta versions, which are off.
func builtInAPIs() common.VersionSet {
	served := common.VersionSet{"apiregistration.k8s.io/v1", "apiregistration.k8s.io/v1/APIService"}
	for _, metrics := range []string{"metrics.k8s.io/v1", "metrics.k8s.io/v1beta1"} {
		served = append(served, metrics, metrics+"/NodeMetrics", metrics+"/PodMetrics")
	}
	stable := regexp.MustCompile(`^v\d+$`)
	for kind, goType := range scheme.Scheme.AllKnownTypes() {
		if stable.MatchString(kind.Version) && reflect.PointerTo(goType).Implements(reflect.TypeFor[metav1.Object]()) {
			served = append(served, kind.GroupVersion().String(), kind.GroupVersion().String()+"/"+kind.Kind)
		}
	}
	return served
}

// definedBy returns the APIs that the CustomResourceDefinitions among the objects add.
func definedBy(objects []*unstructured.Unstructured) (apis []string) {
	for _, o := range objects {
		if o.GetKind() != "CustomResourceDefinition" {
			continue
		}
		group, _, _ := unstructured.NestedString(o.Object, "spec", "group")
		kind, _, _ := unstructured.NestedString(o.Object, "spec", "names", "kind")
		versions, _, _ := unstructured.NestedSlice(o.Object, "spec", "versions")
		for _, entry := range versions {
			if fields, _ := entry.(tree); fields["served"] == true {
				apiVersion := fmt.Sprintf("%s/%v", group, fields["name"])
				apis = append(apis, apiVersion, apiVersion+"/"+kind)
			}
		}
	}
	return apis
}

func (v *clusterView) hasSecret(namespace, name string) (bool, error) {
	found, err := v.live(query{"v1", "Secret", namespace, name})
	return len(found) > 0, err
}

// live asks the apiserver, once for each query.
func (v *clusterView) live(q query) (tree, error) {
	if found, asked := v.answers[q]; asked || v.ask == nil || !v.served.Has(q.apiVersion+"/"+q.kind) {
		return runtime.DeepCopyJSON(found), nil
	}
	found, err := v.ask(q.apiVersion, q.kind, q.namespace, q.name)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", q, err)
	}
	v.answers[q] = found
	return runtime.DeepCopyJSON(found), nil
}

// lookup is the templates' function of that name.
func (v *clusterView) lookup(apiVersion, kind, namespace, name string) (tree, error) {
	q := query{apiVersion, kind, namespace, name}
	found, err := v.live(q)
	if err != nil || name != "" && len(found) > 0 {
		return found, err
	}
	items, _ := found["items"].([]any)
	for _, o := range v.declared {
		isListed := slices.ContainsFunc(items, func(item any) bool {
			listed := unstructured.Unstructured{Object: item.(tree)}
			return listed.GetName() == o.GetName() && namespaceOf(&listed) == namespaceOf(o)
		})
		if q.matches(o) && !isListed {
			items = append(items, asStored(o))
		}
	}
	if v.ask == nil && (name == "" || len(items) == 0) && v.served.Has(apiVersion+"/"+kind) && q.mayBeBuiltIn() {
		if !slices.Contains(v.guessed, q) {
			v.guessed = append(v.guessed, q)
		}
		if v.pretend {
			items = append(items, tree{"metadata": tree{"name": "x", "uid": "x"}})
		}
	}
	switch {
	case name != "" && len(items) > 0:
		return items[0].(tree), nil
	case name == "" && v.capabilities.APIVersions.Has(apiVersion+"/"+kind):
		return tree{"apiVersion": apiVersion, "kind": kind + "List", "items": append([]any{}, items...)}, nil
	}
	return tree{}, nil
}

func (q query) matches(o *unstructured.Unstructured) bool {
	return o.GetAPIVersion() == q.apiVersion && o.GetKind() == q.kind && (q.name == "" || o.GetName() == q.name) &&
		(q.namespace == "" || isClusterScoped(o) || namespaceOf(o) == q.namespace)
}

// mayBeBuiltIn reports whether a cluster with no add-ons may have what the query asks for.
func (q query) mayBeBuiltIn() bool {
	switch {
	case q.kind == "Node", q.kind == "StorageClass":
		return true
	case q.namespace != "" && !isBuiltInNamespace(q.namespace), q.kind == "Secret", q.kind == "PersistentVolumeClaim":
		return false
	}
	return q.name == "" ||
		regexp.MustCompile(`^(kube|keelson|system|extension-apiserver|(default|cluster-admin|admin|edit|view)$)`).
			MatchString(q.name)
}

func isBuiltInNamespace(name string) bool {
	return slices.Contains([]string{"default", "kube-system", "kube-public", "kube-node-lease"}, name)
}

// asStored returns a copy of a declared object as the apiserver would return it.
func asStored(o *unstructured.Unstructured) tree {
	o = o.DeepCopy()
	if texts, _ := o.Object["stringData"].(tree); o.GetKind() == "Secret" {
		for key, text := range texts {
			encoded := base64.StdEncoding.EncodeToString(fmt.Append(nil, text))
			_ = unstructured.SetNestedField(o.Object, encoded, "data", key) // the apiserver refuses other data
		}
		delete(o.Object, "stringData")
	}
	return o.Object
}

// checkGuesses refuses a chart whose objects depend on a lookup that only a cluster could answer. Many charts make one
// just to see whether they have a cluster.
func (r Release) checkGuesses(ctx context.Context, j *job, out rendering, with parts) error {
	if len(j.cluster.guessed) == 0 {
		return nil
	}
	j.cluster.pretend = true
	files, err := j.render(ctx, replay(out.calls).functions())
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err == nil {
		if other, err := split(files); err == nil && reflect.DeepEqual(with, other) {
			return nil
		}
	}
	cause := fmt.Sprintf("its objects depend on %s, which only a running cluster can answer", j.cluster.guessed[0])
	if r.OnlyCheck {
		r.Note(cause)
		return nil
	}
	return errors.New(cause + `; make the cluster without this add-on, and add it with "keelson config apply"`)
}
