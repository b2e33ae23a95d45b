package addons

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/layout"
)

const fieldManager = "keelson"

// A client reaches objects of any kind by their names.
type client struct {
	configMaps coreclient.ConfigMapInterface
	mapper     meta.ResettableRESTMapper
	objects    dynamic.Interface
	metadata   metadata.Interface
	// raw is the client beneath objects. Only it tells whether an apply has created the object.
	raw rest.Interface
}

func newClient(settings *rest.Config) (client, error) {
	settings = rest.CopyConfig(settings)
	settings.QPS = -1 // requests go one at a time, and an operator waits for the plan
	typed, err := kubernetes.NewForConfig(settings)
	if err != nil {
		return client{}, err
	}
	partial, err := metadata.NewForConfig(settings)
	if err != nil {
		return client{}, err
	}
	raw, err := rest.UnversionedRESTClientFor(dynamic.ConfigFor(settings))
	if err != nil {
		return client{}, err
	}
	return client{
		configMaps: typed.CoreV1().ConfigMaps(metav1.NamespaceSystem),
		mapper:     restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(typed.Discovery())),
		objects:    dynamic.New(raw),
		metadata:   partial,
		raw:        raw,
	}, nil
}

// A place is where the apiserver has an object. Its name has a namespace only if its kind has one.
type place struct {
	name     config.ObjectName
	resource schema.GroupVersionResource
}

// locate finds an object's resource, in the preferred version of its kind unless it is given one.
func (c client) locate(name config.ObjectName, version ...string) (place, error) {
	mapping, err := c.mapper.RESTMapping(schema.GroupKind{Group: name.Group, Kind: name.Kind}, version...)
	if err != nil {
		return place{}, err
	}
	if mapping.Scope.Name() == meta.RESTScopeNameRoot {
		name.Namespace = ""
	}
	return place{name, mapping.Resource}, nil
}

func (c client) at(p place) dynamic.ResourceInterface {
	return c.objects.Resource(p.resource).Namespace(p.name.Namespace)
}

// find returns no object, and no error, if there is no such object or no such kind.
func (c client) find(ctx context.Context, name config.ObjectName) (place, *unstructured.Unstructured, error) {
	p, err := c.locate(name)
	if meta.IsNoMatchError(err) {
		return p, nil, nil
	}
	if err != nil {
		return p, nil, err
	}
	live, err := c.get(ctx, p)
	return p, live, err
}

// get returns no object, and no error, if there is none.
func (c client) get(ctx context.Context, p place) (*unstructured.Unstructured, error) {
	live, err := c.at(p).Get(ctx, p.name.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return live, err
}

func (c client) apply(ctx context.Context, p place, o *unstructured.Unstructured, force bool) (
	live *unstructured.Unstructured, created bool, err error,
) {
	o = o.DeepCopy()
	o.SetNamespace(p.name.Namespace)
	body, err := o.MarshalJSON()
	if err != nil {
		return nil, false, err
	}
	live = &unstructured.Unstructured{}
	root := "/apis/"
	if p.resource.Group == "" {
		root = "/api/"
	}
	err = c.raw.Patch(types.ApplyPatchType).
		AbsPath(root+p.resource.GroupVersion().String()).
		NamespaceIfScoped(p.name.Namespace, p.name.Namespace != "").
		Resource(p.resource.Resource).
		Name(p.name.Name).
		Param("fieldManager", fieldManager).
		Param("force", fmt.Sprint(force)).
		Body(body).
		Do(ctx).WasCreated(&created).Into(live)
	return live, created, err
}

// delete fails if another object has taken the place of the one with this UID.
func (c client) delete(ctx context.Context, p place, uid types.UID) error {
	return c.at(p).Delete(ctx, p.name.Name, metav1.DeleteOptions{
		Preconditions:     metav1.NewUIDPreconditions(string(uid)),
		PropagationPolicy: new(metav1.DeletePropagationBackground),
	})
}

// release takes the add-on's label off, and changes nothing else.
func (c client) release(ctx context.Context, p place) error {
	patch := fmt.Appendf(nil, `{"metadata": {"labels": {%q: null}}}`, layout.AddonLabel)
	_, err := c.at(p).Patch(ctx, p.name.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

// deleteCommand returns what an operator would type to delete an object.
func deleteCommand(name config.ObjectName) string {
	command := "keelson kubectl "
	if name.Namespace != "" {
		command += "-n " + name.Namespace + " "
	}
	kind := schema.GroupKind{Group: name.Group, Kind: strings.ToLower(name.Kind)}
	word := name.Name
	if !plainWord.MatchString(word) { // a role's name may hold nearly anything
		word = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	return command + "delete " + kind.String() + " " + word
}

// plainWord matches what a shell takes without quotes.
var plainWord = regexp.MustCompile(`^[\w.:@-]+$`)
