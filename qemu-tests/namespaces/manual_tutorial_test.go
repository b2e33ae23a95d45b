package namespaces

import (
	"fmt"
	"net/url"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/qemu-tests/manual"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// This follows the tutorial, and then tries on the same cluster the other pages that need no more than it has.
// The tutorial's upgrade needs QEMU, so the manual's test on machines types that.
func TestLongTheManualsTutorialWorks(t *testing.T) {
	t.Parallel()
	c, r := rig.New(t, localcluster.Namespaces), manual.Open(t, manual.LocalCluster)
	r.CLI, r.Page = c.CLI, "tutorial.md"
	clitest.InTurn(t, []clitest.Step{
		{Name: "Starting", Run: func(t *testing.T) { startTutorialCluster(t, r) }},
		{Name: "TheApplication", Run: func(t *testing.T) { runTutorialApplication(t, r, c) }},
		{Name: "BackingUp", Run: func(t *testing.T) {
			r.Type(t, "keelson backup")
			page := []string{"kubectl", "exec", "deployment/web", "--", "cat", "/data/index.html"}
			before := c.Run(t, page...)
			r.Type(t, "rm /data/index.html")
			r.Type(t, "volumes restore")
			c.Await(t, before, page...)
		}},
		{Name: "Volumes", Run: func(t *testing.T) { readVolumesPage(t, r.On("volumes.md")) }},
		{Name: "Images", Run: func(t *testing.T) {
			r := r.On("images.md")
			r.Type(t, "images import")
			clitest.Mentions(t, r.Type(t, "images list"), "example.com/busybox:1")
			r.Type(t, "images remove")
		}},
		{Name: "Addons", Run: func(t *testing.T) {
			r := r.On("addons.md")
			r.Save(t, "cluster.yaml", c.Run(t, "config", "get")+r.YAML(t))
			r.Type(t, "config apply")
			c.AwaitJSONPath(t, "EUR", "{.data.currency}", "-n", "shop", "configmap", "prices")
			clitest.Mentions(t, r.Type(t, "get configmaps"), "prices")
		}},
		{Name: "Restoring", Run: func(t *testing.T) {
			r.On("restore.md").Type(t, "keelson restore")
			c.Await(t, "Started at", "kubectl", "exec", "deployment/web", "--", "cat", "/data/index.html")
		}},
		{Name: "MoreMachines", Run: func(t *testing.T) { readLocalClustersPage(t, r.On("local.md")) }},
		{Name: "CleaningUp", Run: func(t *testing.T) { r.Type(t, "down --delete") }},
	})
}

func startTutorialCluster(t *testing.T, r manual.Reader) {
	// The suite runs on what "make build" has written, so only the last step of "make up" is left to do.
	r.Type(t, "make up", "make up", "KEELSON_DRIVER=namespaces keelson up")
	r.Type(t, "export PATH")
	clitest.Mentions(t, r.Type(t, "get nodes"), rig.Node, " Ready ")
	clitest.Mentions(t, r.Type(t, "keelson status"), rig.Node, " ready ")
}

func runTutorialApplication(t *testing.T, r manual.Reader, c rig.Cluster) {
	r.Shell(t, fmt.Sprintf("ln -s %q docs", rig.Out("../docs")))
	busybox := filepath.Join(rig.Debian(t, "busybox-static"), "usr/bin/busybox")
	r.Type(t, "pack-busybox", "pack-busybox", fmt.Sprintf("pack-busybox %q", busybox))
	r.Type(t, "images import")

	r.Save(t, "app.yaml", r.YAML(t))
	r.Type(t, "kubectl apply")
	r.Type(t, "rollout status")
	clitest.Mentions(t, r.Type(t, "volumes list"), "default/web", "bound")

	site := c.NodePortURL(t, rig.Node, 30080)
	clitest.Mentions(t, r.Type(t, "vm list"), hostOf(t, site))
	curlTutorialApplication(t, r, site, 1)

	r.Type(t, "rollout restart")
	r.Type(t, "rollout status")
	curlTutorialApplication(t, r, site, 2)
}

func hostOf(t *testing.T, site string) string {
	t.Helper()
	return must[*url.URL](t)(url.Parse(site)).Hostname()
}

// curlTutorialApplication checks that the application has recorded so many starts on its volume.
func curlTutorialApplication(t *testing.T, r manual.Reader, site string, starts int) {
	t.Helper()
	// The service proxy learns of a ready pod a moment after kubectl does.
	graphtest.Eventually(t, r.Patience, func() error {
		_, err := rig.Get(t.Context(), site)
		return err
	})
	page := r.Type(t, "curl", "ADDRESS", hostOf(t, site))
	rig.Equal(t, "the starts that the application recorded", strings.Count(page, "Started at"), starts)
}

func readVolumesPage(t *testing.T, r manual.Reader) {
	type volume struct{ Name, State string }
	isDeleted := func(v volume) bool { return v.State == "deleted" }

	r.Run(t, "kubectl", "delete", "-f", r.Path("app.yaml"))
	name := clitest.AwaitRow(t, r.CLI, isDeleted, "volumes", "list").Name
	clitest.Mentions(t, r.Type(t, "volumes list"), name, "deleted")
	r.Type(t, "undelete", "VOLUME", name)
	r.AwaitJSONPath(t, name, "{.spec.volumeName}", "pvc", "web")

	r.Run(t, "kubectl", "delete", "pvc", "web")
	clitest.AwaitRow(t, r.CLI, isDeleted, "volumes", "list")
	r.Type(t, "purge", "VOLUME", name)
	// What the tutorial's restore has replaced stays.
	onlyReplaced := func(left []volume) bool { return len(left) == 1 && left[0].State == "orphaned" }
	clitest.AwaitRows(t, r.CLI, onlyReplaced, "volumes", "list")
}

func readLocalClustersPage(t *testing.T, r manual.Reader) {
	r.Type(t, "keelson up")
	clitest.Mentions(t, r.Type(t, "vm list"), rig.Node, rig.Worker)
	r.On("cluster.md").Type(t, "keelson reboot")
	r.Type(t, "vm cut")
	r.Type(t, "vm start")
	r.AwaitAllReady(t, 2)
	r.Type(t, "keelson down")
}
