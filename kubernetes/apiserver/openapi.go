package apiserver

import (
	"cmp"
	_ "embed"
	"encoding/json"
	"net/http"
	"strings"
	"sync"

	"github.com/emicklei/go-restful/v3"
	extensionsopenapi "k8s.io/apiextensions-apiserver/pkg/generated/openapi"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/mux"
	"k8s.io/apiserver/pkg/server/routes"
	aggregatoropenapi "k8s.io/kube-aggregator/pkg/generated/openapi"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/handler3"
	"k8s.io/kube-openapi/pkg/validation/spec"
	"k8s.io/kubernetes/cmd/kube-apiserver/app"
)

// v3Hashes has a line "PATH HASH" for each built-in OpenAPI v3 document. With
// it, the index that admission reads every five seconds needs none of them. A
// stale hash costs a client a redirect; TestWhatIsDeferredIsStillDone prints the right ones.
//
//go:embed openapi-v3.txt
var v3Hashes string

// lateOpenAPI builds each OpenAPI document of the built-in APIs when it is first
// asked for, with upstream's code. Upstream builds them all at every start.
type lateOpenAPI struct {
	v2 *common.Config
	v3 *common.OpenAPIV3Config
	// building guards the configurations, which the builders write to.
	building sync.Mutex
}

// deferOpenAPI must be called before the configuration is completed.
func deferOpenAPI(config *app.Config) *lateOpenAPI {
	builtIn := config.KubeAPIs.ControlPlane.Generic
	builtIn.SkipOpenAPIInstallation = true
	// The other two servers describe a few types, and would make the definitions of all.
	narrow := func(c *server.Config, definitions common.GetOpenAPIDefinitions) {
		v2, v3 := *c.OpenAPIConfig, *c.OpenAPIV3Config
		v2.GetDefinitions, v3.GetDefinitions, v3.Definitions = definitions, definitions, nil
		c.OpenAPIConfig, c.OpenAPIV3Config = &v2, &v3
	}
	narrow(&config.ApiExtensions.GenericConfig.Config, extensionsopenapi.GetOpenAPIDefinitions)
	narrow(&config.Aggregator.GenericConfig.Config, aggregatoropenapi.GetOpenAPIDefinitions)
	return &lateOpenAPI{v2: builtIn.OpenAPIConfig, v3: builtIn.OpenAPIV3Config}
}

// install must be called once the built-in APIs are installed.
func (l *lateOpenAPI) install(handler *server.APIServerHandler) error {
	l.v3.Definitions = nil // They take megabytes, and nothing else needs them any more.
	handler.NonGoRestfulMux.Handle("/openapi/v2", l.once(func(m *mux.PathRecorderMux) {
		routes.OpenAPI{Config: l.v2}.InstallV2(handler.GoRestfulContainer, m)
	}))
	return l.installV3(handler)
}

// installV3 serves the index at once, and each document when it is first asked for.
func (l *lateOpenAPI) installV3(handler *server.APIServerHandler) error {
	hashes := map[string]string{}
	for line := range strings.Lines(v3Hashes) {
		path, hash, _ := strings.Cut(strings.TrimSpace(line), " ")
		hashes[path] = "?hash=" + hash
	}
	index := handler3.OpenAPIV3Discovery{Paths: map[string]handler3.OpenAPIV3DiscoveryGroupVersion{}}
	documents := map[string]http.Handler{}
	for _, service := range handler.GoRestfulContainer.RegisteredWebServices() {
		path := service.RootPath()[1:]
		index.Paths[path] = handler3.OpenAPIV3DiscoveryGroupVersion{
			ServerRelativeURL: "/openapi/v3/" + strings.TrimSuffix(path, "/") + hashes[path],
		}
		documents["/openapi/v3/"+path] = l.once(func(m *mux.PathRecorderMux) {
			l.keepDefinitions()
			routes.OpenAPI{V3Config: l.v3}.InstallV3(restful.NewContainer().Add(service), m)
		})
	}
	handler.NonGoRestfulMux.HandlePrefix("/openapi/v3/", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		cmp.Or(documents[r.URL.Path], http.NotFoundHandler()).ServeHTTP(w, r)
	}))
	encoded, err := json.Marshal(index)
	if err != nil {
		return err
	}
	handler.NonGoRestfulMux.HandleFunc("/openapi/v3", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(encoded) // the client reports a broken response
	})
	return nil
}

// keepDefinitions makes the definitions of the types once, for all of the v3 documents.
func (l *lateOpenAPI) keepDefinitions() {
	if l.v3.Definitions == nil {
		l.v3.Definitions = l.v3.GetDefinitions(func(name string) spec.Ref {
			short, _ := l.v3.GetDefinitionName(name)
			return spec.MustCreateRef("#/components/schemas/" + common.EscapeJsonPointer(short))
		})
	}
}

// once returns a handler that is built at its first request.
func (l *lateOpenAPI) once(build func(*mux.PathRecorderMux)) http.Handler {
	built := sync.OnceValue(func() http.Handler {
		l.building.Lock()
		defer l.building.Unlock()
		m := mux.NewPathRecorderMux("openapi")
		build(m)
		return m
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { built().ServeHTTP(w, r) })
}
