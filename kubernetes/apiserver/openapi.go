package apiserver

import (
	"context"
	_ "embed"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/emicklei/go-restful/v3"
	extensionsopenapi "k8s.io/apiextensions-apiserver/pkg/generated/openapi"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/endpoints/openapi"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/mux"
	"k8s.io/apiserver/pkg/server/routes"
	aggregatoropenapi "k8s.io/kube-aggregator/pkg/generated/openapi"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/handler3"
	"k8s.io/kube-openapi/pkg/validation/spec"
	"k8s.io/kubernetes/cmd/kube-apiserver/app"

	"github.com/keelson-os/keelson/kubernetes/resourcemetrics"
)

// v3Hashes has a line "PATH HASH" for each built-in OpenAPI v3 document. With
// it, the index that admission reads every five seconds needs none of them. A
// stale hash costs a client a redirect; TestWhatIsDeferredIsStillDone prints the right ones.
//
//go:embed openapi-v3.txt
var v3Hashes string

// lateOpenAPI builds each OpenAPI document of the built-in APIs once the node is Ready, or when it is asked for
// before that, with upstream's code. Upstream builds them all before it is ready.
type lateOpenAPI struct {
	v2 *common.Config
	v3 *common.OpenAPIV3Config
	// documents are those of v3, by their paths.
	documents map[string]document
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
func (l *lateOpenAPI) install(handler *server.APIServerHandler, metrics *resourcemetrics.API) error {
	l.v3.Definitions = nil // They take megabytes, and nothing else needs them any more.
	handler.NonGoRestfulMux.Handle("/openapi/v2", l.document("/openapi/v2", func(m *mux.PathRecorderMux) {
		routes.OpenAPI{Config: l.v2}.InstallV2(handler.GoRestfulContainer, m)
	}))
	l.nameKinds(metrics.Scheme())
	return l.installV3(handler, metrics)
}

// nameKinds has the v3 schemas of the metrics API say which kind each is, or "kubectl explain" would not find them.
func (l *lateOpenAPI) nameKinds(metrics *runtime.Scheme) {
	upstream, ours := l.v3.GetDefinitionName, openapi.NewDefinitionNamer(metrics)
	l.v3.GetDefinitionName = func(name string) (string, spec.Extensions) {
		if strings.HasPrefix(name, "io.k8s.metrics.") {
			return ours.GetDefinitionName(name)
		}
		return upstream(name)
	}
}

// installV3 serves the index at once, and each document when it is first asked for.
func (l *lateOpenAPI) installV3(handler *server.APIServerHandler, metrics *resourcemetrics.API) error {
	builtIn := handler.GoRestfulContainer.RegisteredWebServices()
	all := slices.Concat(builtIn, metrics.WebServices())
	l.documents = map[string]document{}
	for _, service := range all {
		path := "/openapi/v3" + service.RootPath()
		l.documents[path] = l.document(path, func(m *mux.PathRecorderMux) {
			l.keepDefinitions()
			routes.OpenAPI{V3Config: l.v3}.InstallV3(restful.NewContainer().Add(service), m)
		})
	}
	handler.NonGoRestfulMux.HandlePrefix("/openapi/v3/", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		d, ok := l.documents[r.URL.Path]
		if !ok {
			http.NotFound(w, r)
			return
		}
		d.ServeHTTP(w, r)
	}))
	withoutMetrics, err := v3Index(builtIn)
	if err != nil {
		return err
	}
	withMetrics, err := v3Index(all)
	if err != nil {
		return err
	}
	handler.NonGoRestfulMux.HandleFunc("/openapi/v3", func(w http.ResponseWriter, _ *http.Request) {
		index := withoutMetrics
		if metrics.Serving() {
			index = withMetrics
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(index) // the client reports a broken response
	})
	return nil
}

func v3Index(services []*restful.WebService) ([]byte, error) {
	hashes := map[string]string{}
	for line := range strings.Lines(v3Hashes) {
		path, hash, _ := strings.Cut(strings.TrimSpace(line), " ")
		hashes[path] = "?hash=" + hash
	}
	index := handler3.OpenAPIV3Discovery{Paths: map[string]handler3.OpenAPIV3DiscoveryGroupVersion{}}
	for _, service := range services {
		path := service.RootPath()[1:]
		index.Paths[path] = handler3.OpenAPIV3DiscoveryGroupVersion{
			ServerRelativeURL: "/openapi/v3/" + strings.TrimSuffix(path, "/") + hashes[path],
		}
	}
	return json.Marshal(index)
}

// buildAfter waits for a signal, and then builds each document in the form that kubectl asks for, one at a time. The v2
// document comes last, because it takes longest and is needed least. The aggregator merges that one.
func (l *lateOpenAPI) buildAfter(ctx context.Context, signal <-chan struct{}, aggregator http.Handler) {
	select {
	case <-signal:
	case <-ctx.Done():
		return
	}
	for _, path := range slices.Sorted(maps.Keys(l.documents)) {
		if ctx.Err() != nil {
			return
		}
		l.documents[path].json()
	}
	l.building.Lock()
	l.v3.Definitions = nil
	l.building.Unlock()
	const protobuf = "application/com.github.proto-openapi.spec.v2@v1.0+protobuf"
	download(ctx, &statusRecorder{header: http.Header{}}, aggregator, "/openapi/v2", protobuf)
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

// document returns one that is built when it is first needed.
func (l *lateOpenAPI) document(path string, install func(*mux.PathRecorderMux)) document {
	return newDocument(path, func() http.Handler {
		l.building.Lock()
		defer l.building.Unlock()
		m := mux.NewPathRecorderMux("openapi")
		install(m)
		return m
	})
}
