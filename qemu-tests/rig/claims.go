package rig

import (
	"fmt"
	"testing"

	"github.com/keelson-os/keelson/cli/clitest"
)

// Claim creates a claim in the namespace "default". spec has further fields of it, in YAML's flow style.
func (c Cluster) Claim(t testing.TB, name, size, spec string) {
	t.Helper()
	c.Apply(t, fmt.Sprintf(`
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: %s}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: %s}}, %s}
`, name, size, spec))
}

// GrowClaim asks for a larger size, and waits until the claim has it.
func (c Cluster) GrowClaim(t testing.TB, name, size string) {
	t.Helper()
	c.Kubectl(t, "patch", "pvc", name, "-p",
		fmt.Sprintf(`{"spec": {"resources": {"requests": {"storage": %q}}}}`, size))
	c.AwaitJSONPath(t, size, "{.status.capacity.storage}", "pvc", name)
}

// VolumeOf returns the name of a claim's volume.
func (c Cluster) VolumeOf(t testing.TB, claim string) string {
	t.Helper()
	volume := c.Kubectl(t, "get", "pvc", claim, "-o", "jsonpath={.spec.volumeName}")
	if volume == "" {
		t.Fatalf("the claim %s has no volume", claim)
	}
	return volume
}

// AwaitVolume waits until "keelson volumes list" shows a volume with a claim, as NAMESPACE/NAME, and in a state.
func (c Cluster) AwaitVolume(t testing.TB, name, claim, state string) {
	t.Helper()
	type row struct{ Name, Claim, State string }
	clitest.AwaitRow(t, c.CLI, func(r row) bool { return r == row{name, claim, state} }, "volumes", "list")
}
