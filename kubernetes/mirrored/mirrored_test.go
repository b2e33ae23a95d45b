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

func TestUpstreamStillDoesWhatWeStandInFor(t *testing.T) {
	for _, m := range []struct{ ours, file, function, hash string }{
		{"apiserver/storage.go", "k8s.io/apiserver/pkg/storage/storagebackend/factory/etcd3.go", "newETCD3Storage", "6618bc69d766"},
		{"apiserver/storage.go", "k8s.io/apiserver/pkg/registry/generic/registry/storage_factory.go", "StorageWithCacher", "0d2ac55aa736"},
		{"apiserver/storage.go", "k8s.io/apiserver/pkg/server/options/etcd.go", "GetRESTOptions", "8012ec36a65d"},
		{"apiserver/roles.go", "k8s.io/kubernetes/pkg/registry/rbac/rest/storage_rbac.go", "PostStartHook", "72dfba24b07b"},
		{"apiserver/openapi.go", "k8s.io/apiserver/pkg/server/genericapiserver.go", "PrepareRun", "2888a8b03670"},
		{"apiserver/openapi.go", "k8s.io/apiserver/pkg/server/config.go", "DefaultOpenAPIV3Config", "a36586821a5d"},
		{"apiserver/build.go", "k8s.io/kubernetes/cmd/kube-apiserver/app/server.go", "Run", "78064056c1d7"},
		{"../services/cluster/etcd/etcd.go", "go.etcd.io/etcd/server/v3/embed/etcd.go", "serveClients", "2c232732273c"},
		{"../services/cluster/etcd/etcd.go", "go.etcd.io/etcd/server/v3/embed/serve.go", "serve", "266aad4f326d"},
		{"../services/cluster/etcd/etcd.go", "go.etcd.io/etcd/server/v3/storage/wal/wal.go", "Save", "9c0937163824"},
		{"kubelet/kubelet.go", "k8s.io/kubernetes/cmd/kubelet/app/server.go", "run", "7e14bc5168b2"},
		{"controllers/controllers.go", "k8s.io/kubernetes/cmd/kube-controller-manager/app/controllermanager.go", "CreateControllerContext", "987978216f9f"},
		{"controllers/ondemand.go", "k8s.io/kubernetes/cmd/kube-controller-manager/app/controllermanager.go", "createClientBuilders", "46561d208cad"},
	} {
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
		if got := fmt.Sprintf(
			"%.6x",
			sha256.Sum256(bytes.Join(bytes.Fields(text), nil)),
		); len(text) == 0 ||
			got != m.hash {
			t.Errorf(
				"%s in %s has changed, and %s stands in for it or relies on it; its hash was %s and is %s",
				m.function,
				m.file,
				m.ours,
				m.hash,
				got,
			)
		}
	}
}
