package addons

import (
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/rest"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/layout"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// An apiserver holds ConfigMaps and claims in one namespace. A name that begins with "claim" is a claim's.
// client-go's fake cannot say whether an apply has created an object, so this one speaks HTTP.
type apiserver struct {
	objects map[string]*unstructured.Unstructured
	// refuses has the names whose applies fail.
	refuses map[string]bool
	// created has the UIDs of the objects that an apply made.
	created map[types.UID]bool
	// deleting is called before an object is deleted.
	deleting func(*unstructured.Unstructured)
	applies  int
	serial   int
	// inventory stores the inventory's ConfigMap.
	inventory *fake.Clientset
}

func newAPIServer() *apiserver {
	return &apiserver{
		objects:   map[string]*unstructured.Unstructured{},
		refuses:   map[string]bool{},
		created:   map[types.UID]bool{},
		deleting:  func(*unstructured.Unstructured) {},
		inventory: fake.NewSimpleClientset(),
	}
}

func kindOf(name string) string {
	if strings.HasPrefix(name, "claim") {
		return "PersistentVolumeClaim"
	}
	return "ConfigMap"
}

func objectName(name string) config.ObjectName {
	return config.ObjectName{Kind: kindOf(name), Namespace: "default", Name: name}
}

func addonOf(name string, objects ...string) config.Addon {
	a := config.Addon{Name: name}
	for _, object := range objects {
		a.Manifest += fmt.Sprintf("---\n{apiVersion: v1, kind: %s, metadata: {name: %s}}\n", kindOf(object), object)
	}
	return a
}

// put makes an object as somebody other than an add-on would, in the place of any that has its name.
func (s *apiserver) put(name string) *unstructured.Unstructured {
	s.serial++
	o := &unstructured.Unstructured{}
	o.SetAPIVersion("v1")
	o.SetKind(kindOf(name))
	o.SetNamespace("default")
	o.SetName(name)
	o.SetUID(types.UID(fmt.Sprint("uid-", s.serial)))
	s.objects[name] = o
	return o
}

func (s *apiserver) own(owner, dependent string) {
	reference := metav1.OwnerReference{APIVersion: "v1", Kind: kindOf(owner), Name: owner}
	reference.UID = s.objects[owner].GetUID()
	s.objects[dependent].SetOwnerReferences([]metav1.OwnerReference{reference})
}

// labelOf returns an object's add-on, or "released", or "gone".
func (s *apiserver) labelOf(name string) string {
	o := s.objects[name]
	if o == nil {
		return "gone"
	}
	if addon := o.GetLabels()[layout.AddonLabel]; addon != "" {
		return addon
	}
	return "released"
}

func (s *apiserver) RoundTrip(r *http.Request) (*http.Response, error) {
	code, body := s.answer(r)
	w := httptest.NewRecorder()
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	w.Body.Write(body)
	return w.Result(), nil
}

func (s *apiserver) answer(r *http.Request) (int, []byte) {
	rest, namespaced := strings.CutPrefix(r.URL.Path, "/api/v1/namespaces/default/")
	if !namespaced {
		return http.StatusOK, s.list(r.URL.Path)
	}
	_, name, _ := strings.Cut(rest, "/")
	if r.Header.Get("Content-Type") == string(types.ApplyPatchType) {
		return s.apply(name, must(io.ReadAll(r.Body)))
	}
	o := s.objects[name]
	if o == nil {
		return http.StatusNotFound, nil
	}
	switch r.Method {
	case http.MethodPatch:
		o.SetLabels(nil)
	case http.MethodDelete:
		s.deleting(o)
		delete(s.objects, name)
	}
	return http.StatusOK, must(o.MarshalJSON())
}

func (s *apiserver) apply(name string, body []byte) (int, []byte) {
	s.applies++
	if s.refuses[name] {
		return http.StatusForbidden, nil
	}
	code := http.StatusOK
	if s.objects[name] == nil {
		code = http.StatusCreated
		s.created[s.put(name).GetUID()] = true
	}
	var applied metav1.PartialObjectMetadata
	must(0, json.Unmarshal(body, &applied))
	s.objects[name].SetLabels(applied.Labels)
	return code, must(s.objects[name].MarshalJSON())
}

func (s *apiserver) list(path string) []byte {
	list := metav1.PartialObjectMetadataList{
		TypeMeta: metav1.TypeMeta{APIVersion: "meta.k8s.io/v1", Kind: "PartialObjectMetadataList"},
	}
	for name, o := range s.objects {
		if path == "/api/v1/persistentvolumeclaims" && kindOf(name) == "PersistentVolumeClaim" {
			metadata := metav1.ObjectMeta{Namespace: "default", Name: name, OwnerReferences: o.GetOwnerReferences()}
			list.Items = append(list.Items, metav1.PartialObjectMetadata{ObjectMeta: metadata})
		}
	}
	return must(json.Marshal(list))
}

type fixedMapper struct{ meta.RESTMapper }

func (fixedMapper) Reset() {}

// newApplier returns the applier of a process that remembers nothing.
func (s *apiserver) newApplier() *applier {
	core := schema.GroupVersion{Version: "v1"}
	mapper := meta.NewDefaultRESTMapper([]schema.GroupVersion{core})
	mapper.Add(core.WithKind("ConfigMap"), meta.RESTScopeNamespace)
	mapper.Add(core.WithKind("PersistentVolumeClaim"), meta.RESTScopeNamespace)
	c := must(newClient(&rest.Config{Host: "http://apiserver.invalid", Transport: s}))
	c.mapper, c.configMaps = fixedMapper{mapper}, s.inventory.CoreV1().ConfigMaps(metav1.NamespaceSystem)
	ap := &applier{client: c, store: &store{client: c}, log: slog.New(slog.DiscardHandler), timeout: time.Minute}
	ap.inForce = func() int64 { return ap.revision }
	return ap
}
