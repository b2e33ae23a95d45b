package namespaces

import (
	"bytes"
	"crypto/sha512"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/pprof/profile"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// What the apiserver and the controllers leave until it is needed must be there then.
func TestWhatIsDeferredIsStillDone(t *testing.T) {
	if !apart(t) {
		return
	}
	n := bootstrapped(t)
	t.Run("TheLinkerDropsMethodsThatNothingCalls", n.theLinkerDropsMethodsThatNothingCalls)
	t.Run("OpenAPIIndexHasEachDocumentsHash", n.openAPIIndexHasEachDocumentsHash)
	t.Run("TokensAreSignedWithRS256", n.tokensAreSignedWithRS256)
	t.Run("AReaderSeesWhatTheNodeUses", n.aReaderSeesWhatTheNodeUses)
	// A kind that cannot be patched is validated by kubectl itself, against the v2 document.
	t.Run("KubectlValidatesWithOpenAPIV2", func(t *testing.T) {
		const review = `{"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview",
			"spec": {"token": "x", "colour": "teal"}}`
		n.With(review).Refuses(t, `unknown field "colour" in io.k8s.api.authentication.v1.TokenReviewSpec`,
			"kubectl", "create", "-f", "-")
	})
	t.Run("PoliciesAreCheckedAndApplied", func(t *testing.T) {
		n.Run(t, "kubectl", "apply", "-f", "testdata/policies.yaml")
		n.Await(t, "undefined field 'colour'", "kubectl", "get", "validatingadmissionpolicy", "mistyped",
			"-o", "jsonpath={.status.typeChecking}")
		n.AwaitOutput(t, "yes", "kubectl", "create", "configmap", "x", "--dry-run=server",
			"-o", "jsonpath={.metadata.labels.stamped}")
	})
	t.Run("ControllersActUnderTheirOwnAccounts", func(t *testing.T) {
		n.Run(t, "kubectl", "delete", "clusterrolebinding", "system:controller:job-controller")
		n.Run(t, "kubectl", "create", "job", "j", "--image=unused.test/unused")
		n.Await(t, `User \"system:serviceaccount:kube-system:job-controller\" cannot`, "logs", "controller-manager")
	})
	t.Run("DefaultRolesAreRestored", func(t *testing.T) {
		n.Run(t, "kubectl", "-n", "kube-system", "delete", "role", "extension-apiserver-authentication-reader")
		n.Run(t, "kubectl", "patch", "clusterrole", "system:discovery", "--type=merge", "-p", `{"rules": []}`)
		n.Run(t, "kubectl", "delete", "clusterrolebinding", "keelson:admins")
		n.Run(t, "services", "restart", "apiserver")
		n.AwaitService(t, "apiserver", func(s clitest.Service) bool {
			return s.Restarts == 1 && s.State == "running"
		})
		n.Await(t, "/openapi", "kubectl", "get", "clusterrole", "system:discovery", "-o", "yaml")
		n.Run(t, "kubectl", "-n", "kube-system", "get", "role/extension-apiserver-authentication-reader",
			"clusterrolebinding/system:controller:job-controller")
	})
	t.Run("EachProcessGivesProfiles", func(t *testing.T) {
		functions := map[string]string{"init": "nodeapi", "consensus": "etcdserver", "kubernetes": "cacher"}
		for process, function := range functions {
			p, err := profile.ParseData([]byte(n.Run(t, "profile", process, "--kind=goroutine")))
			if err != nil || !strings.Contains(p.String(), function) {
				t.Errorf("the profile of %s lacks %s: %v", process, function, err)
			}
		}
		p, err := profile.ParseData([]byte(n.Run(t, "profile", "kubernetes", "--duration=1s")))
		if err != nil || p.PeriodType.Type != "cpu" {
			t.Errorf("the CPU profile is %v: %v", p, err)
		}
		n.Refuses(t, `there is no process "../etcd"`, "profile", "../etcd")
		n.Refuses(t, "at most 10 minutes", "profile", "init", "--duration=1h")
	})
}

func (n node) openAPIIndexHasEachDocumentsHash(t *testing.T) {
	var index struct {
		Paths map[string]struct{ ServerRelativeURL string }
	}
	err := json.Unmarshal([]byte(n.Run(t, "kubectl", "get", "--raw", "/openapi/v3")), &index)
	if err != nil || len(index.Paths) < 40 {
		t.Fatalf("the index is %v: %v", index, err)
	}
	var table, stale string
	for _, path := range slices.Sorted(maps.Keys(index.Paths)) {
		url := index.Paths[path].ServerRelativeURL
		hash := fmt.Sprintf("%X", sha512.Sum512([]byte(n.Run(t, "kubectl", "get", "--raw", url))))
		if table += path + " " + hash + "\n"; !strings.HasSuffix(url, "?hash="+hash) {
			stale += " " + path
		}
	}
	if stale != "" {
		fresh := rig.Out("openapi-v3.txt")
		err := os.WriteFile(fresh, []byte(table), 0o644)
		t.Errorf("wrong hashes for%s; copy %s to kubernetes/apiserver/ (%v)", stale, fresh, err)
	}
}

// One reachable call of a method by its name, as text/template makes, keeps them all.
// The linker's -dumpdep marks such a caller with <ReflectMethod>.
func (n node) theLinkerDropsMethodsThatNothingCalls(t *testing.T) {
	program := must[[]byte](t)(os.ReadFile(n.Inside().Path(layout.Kubernetes)))
	for method, called := range map[string]bool{"math/big.(*Int).Exp": true, "math/big.(*Int).Binomial": false} {
		if linked := bytes.Contains(program, []byte(method)); linked != called {
			t.Errorf("%s: linked %t, called %t", method, linked, called)
		}
	}
}
