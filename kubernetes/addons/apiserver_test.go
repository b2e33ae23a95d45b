package addons

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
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

// An apiserver holds ConfigMaps, claims and Jobs in one namespace. A name that begins with "claim" or "job" is of that
// kind.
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
	// requests counts all, and events has the creations and deletions, as "+NAME" and "-NAME".
	requests int
	events   []string
	// noWebhook has the names whose webhook does not answer.
	noWebhook map[string]bool
	// inventory stores the inventory's ConfigMap.
	inventory *fake.Clientset
}

func newAPIServer() *apiserver {
	return &apiserver{
		objects:   map[string]*unstructured.Unstructured{},
		refuses:   map[string]bool{},
		noWebhook: map[string]bool{},
		created:   map[types.UID]bool{},
		deleting:  func(*unstructured.Unstructured) {},
		inventory: fake.NewSimpleClientset(),
	}
}

func kindOf(name string) string {
	if strings.HasPrefix(name, "claim") {
		return "PersistentVolumeClaim"
	}
	if strings.HasPrefix(name, "job") {
		return "Job"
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
	if o.GetKind() == "Job" {
		o.SetAPIVersion("batch/v1")
	}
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
	s.requests++
	_, rest, namespaced := strings.Cut(r.URL.Path, "/v1/namespaces/default/")
	if !namespaced {
		return http.StatusOK, s.list(r.URL)
	}
	_, name, _ := strings.Cut(rest, "/")
	if r.Header.Get("Content-Type") == string(types.ApplyPatchType) {
		return s.apply(name, parsed(string(must(io.ReadAll(r.Body)))))
	}
	if r.Method == http.MethodPost { // a dry run, for a name that is taken
		if strings.Contains(string(must(io.ReadAll(r.Body))), "invalid") {
			return http.StatusUnprocessableEntity, nil
		}
		return http.StatusConflict, nil
	}
	o := s.objects[name]
	if o == nil {
		return http.StatusNotFound, nil
	}
	switch r.Method {
	case http.MethodPatch:
		var patch struct{ Spec *batchv1.JobSpec }
		if must(0, json.NewDecoder(r.Body).Decode(&patch)); patch.Spec == nil {
			o.SetLabels(nil)
			break
		}
		seconds := int64(*patch.Spec.TTLSecondsAfterFinished)
		must(0, unstructured.SetNestedField(o.Object, seconds, "spec", "ttlSecondsAfterFinished"))
	case http.MethodDelete:
		s.deleting(o)
		delete(s.objects, name)
		s.events = append(s.events, "-"+name)
	}
	return http.StatusOK, must(versioned(o).MarshalJSON())
}

// versioned gives an object a resourceVersion that changes with it, however a test changes it.
func versioned(o *unstructured.Unstructured) *unstructured.Unstructured {
	o = o.DeepCopy()
	o.SetResourceVersion(fmt.Sprint(crc32.ChecksumIEEE(must(o.MarshalJSON()))))
	return o
}

func (s *apiserver) apply(name string, applied *unstructured.Unstructured) (int, []byte) {
	s.applies++
	code, o := http.StatusOK, s.objects[name]
	switch {
	case s.refuses[name]:
		return http.StatusForbidden, nil
	case s.noWebhook[name]:
		status := apierrors.NewInternalError(errors.New(`failed calling webhook "w": connection refused`)).Status()
		status.Kind, status.APIVersion = "Status", "v1"
		return http.StatusInternalServerError, must(json.Marshal(status))
	case o == nil:
		code, o = http.StatusCreated, s.put(name)
		s.created[o.GetUID()] = true
		s.events = append(s.events, "+"+name)
	case templateOf(o) != templateOf(applied):
		return http.StatusUnprocessableEntity, nil
	}
	o.SetLabels(applied.GetLabels())
	o.SetAnnotations(applied.GetAnnotations())
	if applied.Object["spec"] != nil {
		o.Object["spec"] = applied.Object["spec"]
	}
	return code, must(versioned(o).MarshalJSON())
}

// templateOf returns what a Job of these tests has in place of a template, which cannot be changed.
func templateOf(o *unstructured.Unstructured) string {
	template, _, _ := unstructured.NestedString(o.Object, "spec", "template")
	return template
}

// end gives a Job the condition Complete or Failed, and clears it away if it has a TTL.
func (s *apiserver) end(name, condition string) {
	o := s.objects[name]
	status := fmt.Sprintf(`{kind: Job, status: {conditions: [{type: %s, status: "True", reason: Why}]}}`, condition)
	o.Object["status"] = parsed(status).Object["status"]
	if _, hasTTL, _ := unstructured.NestedInt64(o.Object, "spec", "ttlSecondsAfterFinished"); hasTTL {
		delete(s.objects, name)
	}
}

func (s *apiserver) list(at *url.URL) []byte {
	list := metav1.PartialObjectMetadataList{
		TypeMeta: metav1.TypeMeta{APIVersion: "meta.k8s.io/v1", Kind: "PartialObjectMetadataList"},
	}
	label := at.Query().Get("labelSelector")
	for name, o := range s.objects {
		if path.Base(at.Path) == strings.ToLower(kindOf(name))+"s" && (label == "" || o.GetLabels()[label] != "") {
			var item metav1.PartialObjectMetadata
			must(0, json.Unmarshal(must(versioned(o).MarshalJSON()), &item))
			list.Items = append(list.Items, item)
		}
	}
	return must(json.Marshal(list))
}

type fixedMapper struct{ meta.RESTMapper }

func (fixedMapper) Reset() {}

// newApplier returns the applier of a process that remembers nothing.
func (s *apiserver) newApplier() *applier {
	core := schema.GroupVersion{Version: "v1"}
	mapper := meta.NewDefaultRESTMapper([]schema.GroupVersion{core, batchv1.SchemeGroupVersion})
	mapper.Add(batchv1.SchemeGroupVersion.WithKind("Job"), meta.RESTScopeNamespace)
	mapper.Add(core.WithKind("ConfigMap"), meta.RESTScopeNamespace)
	mapper.Add(core.WithKind("PersistentVolumeClaim"), meta.RESTScopeNamespace)
	c := must(newClient(&rest.Config{Host: "http://apiserver.invalid", Transport: s}))
	c.mapper, c.configMaps = fixedMapper{mapper}, s.inventory.CoreV1().ConfigMaps(metav1.NamespaceSystem)
	ap := &applier{client: c, store: &store{client: c}, log: slog.New(slog.DiscardHandler), timeout: time.Minute}
	ap.inForce = func() int64 { return ap.revision }
	return ap
}
