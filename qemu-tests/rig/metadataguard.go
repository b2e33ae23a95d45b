package rig

import (
	"fmt"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/base/graph/graphtest"
)

// MetadataNamespace is the one that [Cluster.CheckPodsOnGCP] expects in the node's firewall.metadataNamespaces.
const MetadataNamespace = "cloud-agents"

// CheckPodsOnGCP checks that a pod cannot read the user data but resolves names, and that one on the node's network,
// and one of [MetadataNamespace], can read it. The cluster must be one node on GCP's stand-in, whose user data
// contains mark.
func (c Cluster) CheckPodsOnGCP(t *testing.T, mark string) {
	t.Helper()
	// Each pod asks at once, so a rule that comes after its start is too late.
	const ask = `wget -qO- --header 'Metadata-Flavor: Google' ` +
		`http://169.254.169.254/computeMetadata/v1/instance/attributes/user-data 2>&1; echo; echo asked; sleep 99999`
	c.AllowPrivileges(t)
	c.ImportBusybox(t)
	c.Kubectl(t, "create", "namespace", MetadataNamespace)
	c.AwaitJSONPath(t, "default", "{.metadata.name}", "serviceaccount", "default", "-n", MetadataNamespace)
	c.Kubectl(t, "run", "agent", "-n", MetadataNamespace, "--image", BusyboxImage, "--command", "--", "sh", "-c", ask)
	c.CreatePod(t, Pod{Name: "tenant", Script: ask})
	c.CreatePod(t, Pod{Name: "on-host", Script: ask, HostNetwork: true})
	for _, pod := range []struct{ namespace, name, want string }{
		{"default", "on-host", mark},
		{MetadataNamespace, "agent", mark},
		{"default", "tenant", "Connection refused"},
	} {
		t.Run(pod.name, func(t *testing.T) {
			graphtest.Eventually(t, c.Patience, func() error {
				out, err := c.Try(t.Context(), "kubectl", "logs", "-n", pod.namespace, pod.name)
				if err != nil {
					return err
				}
				if !strings.HasSuffix(out, "asked\n") {
					return fmt.Errorf("the pod has printed only %q", out)
				}
				if !strings.Contains(out, pod.want) {
					t.Errorf("want %q in %q", pod.want, out)
				}
				return nil
			})
		})
	}
	t.Run("DNS", func(t *testing.T) {
		// The first query goes through cluster DNS, and the second straight to the platform's server.
		const resolve = `for server in "" 169.254.169.254; do ` +
			`nslookup -type=a registry.keelson.test. $server | grep -x 'Address: 192.0.2.1'; done`
		c.AwaitShell(t, "tenant", resolve, "Address: 192.0.2.1\nAddress: 192.0.2.1")
	})
}
