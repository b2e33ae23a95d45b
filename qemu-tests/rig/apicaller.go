package rig

import (
	"fmt"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/base/graph/graphtest"
)

// StartCaller runs the pod "caller" on a node. It keeps calling the apiserver, and logs each result.
func (c Cluster) StartCaller(t testing.TB, node string) {
	t.Helper()
	const image = "imported.test/caller:1"
	c.Run(t, "--node", node, "images", "import", Archive(t, Caller(t), image))
	c.Apply(t, fmt.Sprintf(`{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "caller"},
		"spec": {"nodeName": %q, "containers": [{"name": "main", "image": %q}]}}`, node, image))
	c.AwaitCaller(t)
}

// AwaitCaller waits for a request that the pod makes from now on, and that works.
// It counts lines, since a line's time says nothing on a node whose clock has been set back.
func (c Cluster) AwaitCaller(t testing.TB) {
	t.Helper()
	seen := map[string]bool{}
	graphtest.Eventually(t, c.Patience, func() error {
		last, err := c.Try(t.Context(), "kubectl", "logs", "caller", "--tail=1", "--timestamps")
		if err != nil {
			return err
		}
		// The first line is old, and the request of the second may have been under way.
		seen[last] = true
		if len(seen) < 3 || !strings.HasSuffix(last, " 200 OK\n") {
			return fmt.Errorf("after %d lines, the caller's last is %q", len(seen), last)
		}
		return nil
	})
}
