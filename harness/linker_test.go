package harness_test

import (
	"bytes"
	"os"
	"testing"

	"github.com/keelson-os/keelson/layout"
)

// One reachable call of a method by its name, as text/template makes, keeps them all.
// The linker's -dumpdep marks such a caller with <ReflectMethod>.
func TestTheLinkerDropsMethodsThatNothingCalls(t *testing.T) {
	program := must[[]byte](t)(os.ReadFile(programs.Files()[layout.Kubernetes]))
	for method, called := range map[string]bool{"math/big.(*Int).Exp": true, "math/big.(*Int).Binomial": false} {
		if linked := bytes.Contains(program, []byte(method)); linked != called {
			t.Errorf("%s: linked %t, called %t", method, linked, called)
		}
	}
}
