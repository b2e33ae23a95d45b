//go:build qemu

package qemutests

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/layout"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// debugsTheHost needs a node that has busybox.
func (n *node) debugsTheHost(t *testing.T) {
	equal(t, "what it sees", n.on(t, rig.Node, "hostname; cat /proc/1/comm; ls /host/state/identity.json"), rig.Node+"\nkeelson-init\n/host/state/identity.json")
	n.With("typed\n").Shows(t, "typed", "debug", busybox, "cat")
	n.Refuses(t, "complaint", "debug", busybox, "--", "sh", "-c", "sleep 999 & echo complaint >&2; exit 3")
	n.Refuses(t, "executable file not found", "debug", busybox, "absent")
	if left := n.Run(t, "inspect", "mounts"); strings.Contains(left, "debug-") {
		t.Errorf("a container is left:\n%s", left)
	}
	n.Shows(t, " partition ", "disks")
	n.Shows(t, `containerd_cri_`, "metrics")
}

func (c *configured) withEtcdStopped(t *testing.T) {
	c.debugsTheHost(t)
	c.planted = append(c.planted, "planted", strings.TrimSpace(c.Run(t, "tokens", "create")))
	c.kubectl(t, "run", "careless", "--image="+busybox, "--env=PASSWORD=planted-variable", `--overrides={"spec": {"nodeName": "controller-1"}}`, "--", "sh", "-c", "echo hello planted-argument; sleep 9999")
	c.awaitPods(t, "careless")
	// Every key and secret that the controller or the CLI holds, as any long run of characters in their files.
	keys := c.on(t, rig.Node, fmt.Sprintf("cd /host; cat .%s .%s .%s/*.key .%[3]s/kubelet.pem; grep -o '\"secret\":\"[^\"]*' .%s", layout.Seat, layout.PKICache, layout.KubeCredentials, layout.Identity))
	keys += string(must[[]byte](t)(os.ReadFile(filepath.Join(c.Home, "keys/admin.pem"))))
	c.planted = append(c.planted, regexp.MustCompile(`[\w+/]{24,}`).FindAllString(keys, -1)...)
	c.on(t, rig.Node, "echo 'spilled: planted-registry "+c.planted[0]+"' >/dev/kmsg")

	healthy := c.Run(t, "support", "--file", "-")
	c.on(t, rig.Node, fmt.Sprintf("cd /host%s; mv etcd etcd.away; echo >etcd; kill -9 %d", layout.State, c.Services(t)["consensus"].PID))
	const cause = "not a directory"
	c.Await(t, cause, "status")
	c.Await(t, cause, "services")
	c.Shows(t, cause, "logs", "consensus", "--severity=error")
	c.Shows(t, "hello", "logs", "pod/default/careless")
	c.Shows(t, "careless", "inspect", "containers")
	files := c.search(t, c.Run(t, "support", "--file", "-"))
	contains(t, files["status.json"], cause)
	contains(t, files[rig.Node+"/logs/kernel.log"], "spilled: (hidden) (hidden)")
	contains(t, files[worker+"/links.json"], "bond0")
	contains(t, files["missing.txt"], "config.yaml")
	contains(t, c.search(t, healthy)["config.yaml"], "username: puller")

	c.on(t, rig.Node, "cd /host"+layout.State+"; mv etcd etcd.file; mv etcd.away etcd")
	c.AwaitAllReady(t, 2)
}

// search looks for every secret in an archive, and returns its files.
func (c *configured) search(t *testing.T, packed string) map[string]string {
	files, archive := map[string]string{}, tar.NewReader(must[*gzip.Reader](t)(gzip.NewReader(strings.NewReader(packed))))
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			t.Logf("searched %d files for %d secrets", len(files), len(c.planted))
			return files
		} else if err != nil {
			t.Fatal(err)
		}
		content := string(must[[]byte](t)(io.ReadAll(archive)))
		files[strings.TrimPrefix(header.Name, "keelson-support/")] = content
		for _, secret := range c.planted {
			if i := strings.Index(content, secret); i >= 0 {
				t.Errorf("%s holds %q: %.300s", header.Name, secret, content[max(i-100, 0):])
			}
		}
	}
}
