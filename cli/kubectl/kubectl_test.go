package kubectl

import (
	"strings"
	"testing"
)

func TestOnlyACommandForTheClusterNeedsCredentials(t *testing.T) {
	for line, want := range map[string]bool{
		"":                             false,
		"help get":                     false,
		"get --help":                   false,
		"version --client":             false,
		"get pods --kubeconfig=mine":   false,
		"get pods":                     true,
		"version --client=false":       true,
		"exec web -- grep --help help": true,
	} {
		if got := needsCredentials(strings.Fields(line)); got != want {
			t.Errorf("kubectl %s: got %t", line, got)
		}
	}
}
