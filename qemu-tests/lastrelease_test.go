//go:build qemu

package qemutests

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/cli/localcluster/qemu"
	"github.com/keelson-os/keelson/image/builder"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// releasedSettings are as the last release took them. A new file may not say "keep: 0", but a stored one must load.
const releasedSettings = slowCluster + `
backups: {keep: 0}
disks: [{name: bulk, match: {serial: BULK}}]
`

const releasedAddon = `addons:
  - name: shop
    manifest: |
      apiVersion: v1
      kind: Namespace
      metadata: {name: shop}
      ---
      apiVersion: v1
      kind: ConfigMap
      metadata: {name: prices, namespace: shop}
      data: {apple: "3"}
`

// A heritage is what the last release has stored, on a node and in the CLI's homes.
type heritage struct {
	// node has the program that is in use: first the release's, and then this build's.
	*node
	released        clitest.CLI
	reader, revoked clitest.CLI
	backup          string
	// config is a kubeconfig that the release wrote.
	config string
	// tokens are those of a service account, from the release and then from this build.
	tokens []string
	// listed is what each of heritageLists printed under the release.
	listed map[string]string
	users  []releasedUser
}

// A releasedUser has the fields that "users list" had in the release.
type releasedUser struct{ Name, Role, State, Key string }

// heritageLists are the commands whose output an upgrade must not change.
var heritageLists = []string{
	"config get",
	"kubectl get pvc -o jsonpath={..uid}{..volumeName}{..phase}",
	"kubectl -n shop get configmap prices -o jsonpath={.metadata.uid}{.data}",
}

func TestTheLastReleaseIsUpgradedAndItsBackupRestored(t *testing.T) {
	release := rig.BuildLastRelease(t)
	n := &node{Cluster: rig.New(t, localcluster.QEMU)}
	n.Patience = 20 * time.Minute
	n.Program = filepath.Join(release, builder.CLIFile)
	h := &heritage{node: n, released: n.CLI, backup: filepath.Join(t.TempDir(), "cluster.backup")}
	up := n.Up("--image", filepath.Join(release, builder.DiskFile))
	driverFlag := slices.Index(up, "--driver") // which the release does not have
	n.Run(t, slices.Delete(up, driverFlag, driverFlag+2)...)
	rig.Equal(t, "the version", n.Status(t).Version, rig.LastRelease)
	h.store(t)

	n.Program = rig.Out(builder.CLIFile)
	h.reader.Program, h.revoked.Program = n.Program, n.Program
	version := rig.Must[builder.Manifest](t)(builder.ManifestFormat.Load(rig.Out(builder.ManifestFile))).Version
	clitest.InTurn(t, []clitest.Step{
		{Name: "AllIsWholeAfterTheUpgrade", Run: func(t *testing.T) {
			n.Run(t, "upgrade", rig.Out(builder.UpdateFile))
			rig.Equal(t, "the version", n.Status(t).Version, version)
			h.isWhole(t)
			h.tokens = append(h.tokens, rig.NewToken(t, h.CLI)) // The old backup is to accept it too.
			saved := rig.Must[[]string](t)(fs.Glob(os.DirFS(n.Home), "backups/before-upgrade-*.backup"))
			rig.Equal(t, "the backups from before the upgrade", len(saved), 1)
		}},
		{Name: "ThisBuildTakesBackups", Run: n.takesBackups},
		{Name: "TheReleasesCLIStillWorks", Run: func(t *testing.T) {
			rig.Equal(t, "the state", h.released.Status(t).State, "ready")
			h.released.HasSecret(t)
		}},
		{Name: "TheOldBackupIsRestored", Run: func(t *testing.T) {
			n.Kubectl(t, "delete", "secret", "kept")
			n.AddUser(t, "carl", "reader")
			n.Run(t, "restore", h.backup, "--yes")
			h.isWhole(t)
			n.Shows(t, `"kept": "restore"`, "backups", "list", "-o", "json")
		}},
		{Name: "WhatItsAddonsAppliedIsNeverPruned", Run: h.addonIsReleased},
	})
}

func (h *heritage) store(t *testing.T) {
	h.plugDisk(t, "BULK")
	h.Run(t, "config", "apply", "--yes", rig.File(t, "cluster.yaml", releasedSettings+releasedAddon))
	h.ImportBusybox(t)
	h.KeepSecret(t)
	h.reader, h.revoked = h.AddUser(t, "ada", "reader"), h.AddUser(t, "bob", "admin")
	h.Run(t, "users", "revoke", "bob")
	h.config = h.Kubeconfig(t, "--ttl=1d")
	h.tokens = []string{rig.NewToken(t, h.CLI)}
	h.AwaitJSONPath(t, "local-bulk", "{.metadata.name}", "storageclass", "local-bulk")
	h.Claim(t, "near", "8Mi", "")
	h.Claim(t, "far", "8Mi", "storageClassName: local-bulk")
	for _, name := range []string{"near", "far"} {
		h.CreatePod(t, rig.Pod{Name: name, Claim: name})
		h.AwaitShell(t, name, "echo "+name+" >/data/note && sync && echo written", "written")
	}
	h.AwaitJSONPath(t, "3", "{.data.apple}", "-n", "shop", "configmap", "prices")
	h.listed, h.users = map[string]string{}, clitest.Rows[releasedUser](t, h.CLI, "users", "list")
	for _, command := range heritageLists {
		h.listed[command] = h.Run(t, strings.Fields(command)...)
	}
	// New pods read the volumes after each step, and so show that they can still be mounted.
	h.Kubectl(t, "delete", "pod", "near", "far")
	h.Run(t, "backup", h.backup)
}

// plugDisk gives the running machine an empty disk.
func (n *node) plugDisk(t *testing.T, serial string) {
	file := rig.File(t, "disk.raw", "")
	if err := os.Truncate(file, 1<<30); err != nil {
		t.Fatal(err)
	}
	backing := map[string]string{"driver": "file", "node-name": "further", "filename": file}
	if err := qemu.Monitor(t.Context(), n.Machine(t).Hardware(), "blockdev-add", backing); err != nil {
		t.Fatal(err)
	}
	device := map[string]string{"driver": "virtio-blk-pci", "bus": "spare", "drive": "further", "serial": serial}
	if err := qemu.Monitor(t.Context(), n.Machine(t).Hardware(), "device_add", device); err != nil {
		t.Fatal(err)
	}
	clitest.AwaitRow(t, n.CLI, func(d struct{ Serial string }) bool { return d.Serial == serial }, "disks")
}

func (h *heritage) isWhole(t *testing.T) {
	h.AwaitReady(t)
	h.HasSecret(t)
	rig.CheckTokens(t, h.CLI, h.tokens...)
	rig.Equal(t, "a new token's algorithm", rig.TokenAlgorithm(t, rig.NewToken(t, h.CLI)), "RS256")
	h.Shows(t, clitest.KeptPassword, append(clitest.ReadSecret(), "--kubeconfig", h.config)...)
	for _, command := range heritageLists {
		rig.Equal(t, "keelson "+command, h.Run(t, strings.Fields(command)...), h.listed[command])
	}
	rig.Equal(t, "the users", fmt.Sprint(clitest.Rows[releasedUser](t, h.CLI, "users", "list")), fmt.Sprint(h.users))
	rig.Equal(t, "the state that a reader sees", h.reader.Status(t).State, "ready")
	h.revoked.Refuses(t, "revoked", "nodes", "list")
	h.awaitAddons(t, "shop applied")

	// The pods' image is the one that the release imported.
	for _, name := range []string{"near", "far"} {
		h.RunPod(t, rig.Pod{Name: name, Claim: name})
		rig.Equal(t, "the file in the volume", h.Shell(t, name, "cat /data/note"), name)
	}
	h.Kubectl(t, "delete", "pod", "near", "far")

	var volumes []string
	for _, v := range clitest.Rows[struct{ Claim, State string }](t, h.CLI, "volumes", "list") {
		volumes = append(volumes, v.Claim+" "+v.State)
	}
	slices.Sort(volumes)
	rig.Equal(t, "the volumes", strings.Join(volumes, ", "), "default/far bound, default/near bound")
}

func (h *heritage) addonIsReleased(t *testing.T) {
	const settings = slowCluster + "disks: [{name: bulk, match: {serial: BULK}}]\n"
	h.Run(t, "config", "apply", "--yes", rig.File(t, "cluster.yaml", settings))
	// Only an object that has been released loses the label, and lives.
	h.AwaitJSONPath(t, "", `{.metadata.labels.keelson\.io/addon}`, "-n", "shop", "configmap", "prices")
	rig.Equal(t, "the namespace", h.Kubectl(t, "get", "namespace", "shop", "-o", "jsonpath={.status.phase}"), "Active")
}

// awaitAddons waits until status shows these add-ons, each with its state.
func (n *node) awaitAddons(t *testing.T, want string) {
	t.Helper()
	type status struct {
		Addons []struct{ Name, State string }
	}
	graphtest.Eventually(t, n.Patience, func() error {
		var shown []string
		for _, addon := range clitest.Rows[status](t, n.CLI, "status")[0].Addons {
			shown = append(shown, addon.Name+" "+addon.State)
		}
		if got := strings.Join(shown, ", "); got != want {
			return fmt.Errorf("the add-ons are %q, and should be %q", got, want)
		}
		return nil
	})
}
