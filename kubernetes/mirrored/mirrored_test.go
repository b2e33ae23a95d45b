package mirrored_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"testing"
)

// A mirror is an upstream function, and our file that stands in for it or relies on it.
type mirror struct{ ours, file, function, hash string }

var mirrors = []mirror{
	{
		ours:     "apiserver/storage.go",
		file:     "k8s.io/apiserver/pkg/storage/storagebackend/factory/etcd3.go",
		function: "newETCD3Storage",
		hash:     "6618bc69d766",
	},
	{
		ours:     "apiserver/storage.go",
		file:     "k8s.io/apiserver/pkg/registry/generic/registry/storage_factory.go",
		function: "StorageWithCacher",
		hash:     "0d2ac55aa736",
	},
	{
		ours:     "apiserver/storage.go",
		file:     "k8s.io/apiserver/pkg/server/options/etcd.go",
		function: "GetRESTOptions",
		hash:     "8012ec36a65d",
	},
	{
		ours:     "apiserver/roles.go",
		file:     "k8s.io/kubernetes/pkg/registry/rbac/rest/storage_rbac.go",
		function: "PostStartHook",
		hash:     "72dfba24b07b",
	},
	{
		ours:     "apiserver/openapi.go",
		file:     "k8s.io/apiserver/pkg/server/genericapiserver.go",
		function: "PrepareRun",
		hash:     "2888a8b03670",
	},
	{
		ours:     "apiserver/openapi.go",
		file:     "k8s.io/apiserver/pkg/server/config.go",
		function: "DefaultOpenAPIV3Config",
		hash:     "a36586821a5d",
	},
	{
		ours:     "apiserver/build.go",
		file:     "k8s.io/kubernetes/cmd/kube-apiserver/app/server.go",
		function: "Run",
		hash:     "78064056c1d7",
	},
	{
		ours:     "proxy/ports.go",
		file:     "k8s.io/kubernetes/pkg/proxy/metrics/metrics.go",
		function: "RegisterMetrics",
		hash:     "433867934f10",
	},
	{
		ours:     "secureport/secureport.go",
		file:     "k8s.io/kubernetes/cmd/kube-scheduler/app/server.go",
		function: "newEndpointsHandler",
		hash:     "0e8d5d73d7cf",
	},
	{
		ours:     "kubelet/metrics.go",
		file:     "k8s.io/kubernetes/pkg/kubelet/server/server.go",
		function: "InstallAuthFilter",
		hash:     "83de8fc7a6b7",
	},
	{
		ours:     "../services/cluster/etcd/etcd.go",
		file:     "go.etcd.io/etcd/server/v3/embed/etcd.go",
		function: "serveClients",
		hash:     "2c232732273c",
	},
	{
		ours:     "../services/cluster/etcd/etcd.go",
		file:     "go.etcd.io/etcd/server/v3/embed/serve.go",
		function: "serve",
		hash:     "266aad4f326d",
	},
	{
		ours:     "../services/cluster/etcd/etcd.go",
		file:     "go.etcd.io/etcd/server/v3/storage/wal/wal.go",
		function: "Save",
		hash:     "9c0937163824",
	},
	{
		ours:     "kubelet/kubelet.go",
		file:     "k8s.io/kubernetes/cmd/kubelet/app/server.go",
		function: "run",
		hash:     "7e14bc5168b2",
	},
	{
		ours:     "controllers/controllers.go",
		file:     "k8s.io/kubernetes/cmd/kube-controller-manager/app/controllermanager.go",
		function: "CreateControllerContext",
		hash:     "987978216f9f",
	},
	{
		ours:     "controllers/ondemand.go",
		file:     "k8s.io/kubernetes/cmd/kube-controller-manager/app/controllermanager.go",
		function: "createClientBuilders",
		hash:     "46561d208cad",
	},
	{
		ours:     "../services/cluster/etcd/atrest.go",
		file:     "go.etcd.io/etcd/server/v3/etcdserver/bootstrap.go",
		function: "recoverSnapshot",
		hash:     "23a124980819",
	},
	{
		ours:     "../services/cluster/etcd/atrest.go",
		file:     "go.etcd.io/etcd/server/v3/etcdserver/bootstrap.go",
		function: "openWALFromSnapshot",
		hash:     "6beb6f11197f",
	},
	{
		ours:     "../services/cluster/etcd/atrest.go",
		file:     "go.etcd.io/etcd/server/v3/storage/backend.go",
		function: "RecoverSnapshotBackend",
		hash:     "23dbb056bdcd",
	},
	{
		ours:     "../services/cluster/etcd/logger.go",
		file:     "go.etcd.io/raft/v3/log.go",
		function: "commitTo",
		hash:     "f96c9a89eef0",
	},
}

func TestUpstreamStillDoesWhatWeStandInFor(t *testing.T) {
	for _, m := range mirrors {
		if _, err := os.Stat(filepath.Join("..", m.ours)); err != nil {
			t.Errorf("the file that stands in for %s has moved: %v", m.function, err)
		}
		if got := m.currentHash(t); got != m.hash {
			t.Errorf("%s in %s has changed, and %s stands in for it or relies on it; its hash was %s and is %s",
				m.function, m.file, m.ours, m.hash, got)
		}
	}
}

// currentHash covers all functions and methods of the name, but for their white space.
func (m mirror) currentHash(t *testing.T) string {
	dir, err := exec.CommandContext(t.Context(), "go", "list", "-find", "-f", "{{.Dir}}", path.Dir(m.file)).Output()
	if err != nil {
		t.Fatalf("find %s: %v", m.file, err)
	}
	source, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(dir)), path.Base(m.file)))
	if err != nil {
		t.Fatal(err)
	}
	file, err := parser.ParseFile(token.NewFileSet(), "", source, 0)
	if err != nil {
		t.Fatal(err)
	}
	var text []byte
	for _, declaration := range file.Decls {
		if f, ok := declaration.(*ast.FuncDecl); ok && f.Name.Name == m.function {
			text = append(text, source[f.Pos()-1:f.End()-1]...)
		}
	}
	if len(text) == 0 {
		t.Fatalf("%s is gone from %s, and %s stands in for it or relies on it", m.function, m.file, m.ours)
	}
	return fmt.Sprintf("%.6x", sha256.Sum256(bytes.Join(bytes.Fields(text), nil)))
}
