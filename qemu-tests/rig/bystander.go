package rig

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/keelson-os/keelson/base/graph/graphtest"
)

// The pod "bystander" serves the file /bin/word of its image, whatever happens to the first node.
const (
	// BystanderImage is busybox with that file.
	BystanderImage = Registry + "/busybox:1"
	// AsBuilt is the file's content.
	AsBuilt = "as it was built"
)

// BystanderRegistry returns one that holds [BystanderImage].
func BystanderRegistry(t testing.TB) http.Handler {
	t.Helper()
	spec := Busybox(t)
	spec.Programs["bin/word"] = []byte(AsBuilt)
	return NewRegistry(t, spec, "busybox:1")
}

// StartBystander needs [BystanderRegistry] at the gateway's port 5000.
func (c Cluster) StartBystander(t testing.TB) {
	t.Helper()
	c.AllowPrivileges(t)
	c.ApplyTestdata(t, "bystander.yaml")
	c.AwaitBystander(t, AsBuilt)
}

// AwaitBystander waits until the pod serves a word at its host port.
func (c Cluster) AwaitBystander(t testing.TB, want string) {
	t.Helper()
	dial := c.NodeDialer(t, Node, 8088)
	graphtest.Eventually(t, c.Patience, func() error {
		word, err := GetThrough(t.Context(), dial, "http://bystander/word")
		if err == nil && word != want {
			return fmt.Errorf("the bystander says %q", word)
		}
		return err
	})
}
