//go:build qemu

package qemutests

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// bootstrapOn gives a server a new system disk, and has a home that holds no cluster bootstrap one there.
func (n *node) bootstrapOn(t *testing.T, s *rig.Server, system, config string, further []string) {
	t.Helper()
	s.Devices = slices.Concat(rig.Drive(system, "virtio-blk-pci,bootindex=0"), further)
	s.On(t)
	words := strings.Fields(s.Says(t, "keelson adopt ADDRESS"))
	n.Run(t, "adopt", s.NodeAPI.String(), words[len(words)-1], "--config", config)
	n.ImportBusybox(t)
}

func TestFurtherDisksSurviveTheLossOfTheSystemDisk(t *testing.T) {
	r := rig.NewRack(t, 1)
	s, first, second := r.Servers[0], copyOfImage(t), copyOfImage(t)
	lost, heir := &node{Cluster: r.Cluster}, &node{Cluster: r.Cluster}
	heir.Home = t.TempDir()
	oldKey := filepath.Join(lost.Home, "keys", "recovery.json")
	spare := r.Disk(t, 1, "somebody's photos")
	further := slices.Concat(
		rig.Drive(r.Disk(t, 2, "old"), "virtio-blk-pci,serial=BULK"),
		rig.Drive(r.Disk(t, 4, ""), "virtio-blk-pci,serial=FAST"),
		rig.Drive(spare, "virtio-blk-pci,serial=SPARE"))
	// wipe stays in the file, as people leave it.
	config := rig.File(t, "cluster.yaml", slowCluster+`disks:
  - {name: bulk, match: {serial: BULK}, wipe: true}
  - {name: fast, match: {serial: FAST}, wipe: true, use: etcd}
`)
	var volume, ca string
	clitest.InTurn(t, []clitest.Step{
		{Name: "AFileAndASecretAreWritten", Run: func(t *testing.T) {
			lost.bootstrapOn(t, s, first, config, further)
			lost.Kubectl(t, "create", "secret", "generic", "word", "--from-literal=word=kept")
			lost.AwaitJSONPath(t, "local-bulk", "{.metadata.name}", "storageclass", "local-bulk")
			lost.Claim(t, "notes", "8Mi", "storageClassName: local-bulk")
			lost.CreatePod(t, rig.Pod{Name: "notes", Claim: "notes"})
			lost.AwaitShell(t, "notes", "echo far >/data/note && sync && echo written", "written")
			volume = lost.VolumeOf(t, "notes")
			ca = regexp.MustCompile(`authority ([0-9a-f]{16})`).FindStringSubmatch(lost.Run(t, "services"))[1]
			lost.Refuses(t, "is mounted, and was not touched", "disks", "wipe", "bulk", "--yes")
			lost.Refuses(t, "this node's etcd member", "disks", "wipe", "fast", "--yes")
		}},
		{Name: "WipeLeavesTheDisksOfTheLostNodeAlone", Run: func(t *testing.T) {
			heir.bootstrapOn(t, s, second, config, further)
			status := heir.Run(t, "status")
			clitest.Mentions(t, status, "the disk bulk: it is not in use", "the disk fast: it is not in use")
			heir.Refuses(t, "pass --yes", "disks", "wipe", "bulk")
			heir.Refuses(t, "this recovery key does not open it", "disks", "adopt", "bulk")
		}},
		{Name: "ADiskThatIsNamedIsWiped", Run: func(t *testing.T) {
			rig.Equal(t, "where the photos are", find(t, spare, "photos"), int64(len("somebody's ")))
			heir.Run(t, "disks", "wipe", "SPARE", "--yes")
			rig.Equal(t, "where the photos are", find(t, spare, "photos"), -1)
		}},
		{Name: "TheFileIsOnTheAdoptedDisk", Run: func(t *testing.T) {
			heir.Run(t, "disks", "adopt", "bulk", "--key", oldKey)
			heir.AwaitVolume(t, volume, "default/notes", "orphaned")
			heir.Run(t, "volumes", "undelete", volume)
			heir.CreatePod(t, rig.Pod{Name: "reader", Claim: "notes"})
			heir.AwaitShell(t, "reader", "cat /data/note", "far")
		}},
		{Name: "TheClusterComesBackFromItsEtcdData", Run: func(t *testing.T) {
			file := filepath.Join(t.TempDir(), "found.backup")
			heir.Run(t, "disks", "adopt", "fast", "--key", oldKey)
			isMember := func(file struct{ Name string }) bool { return file.Name == "member" }
			clitest.AwaitRow(t, heir.CLI, isMember, "inspect", "files", "/run/mnt/fast/etcd")
			heir.AwaitReady(t)
			heir.AwaitJSONPath(t, "", "{..name}", "secrets") // the data is not in use
			heir.Run(t, "disks", "backup", "fast", file)
			heir.Run(t, "restore", file, "--key", oldKey, "--authority", ca, "--yes")
			heir.AwaitJSONPath(t, "a2VwdA==", "{.data.word}", "secret", "word")
			heir.AwaitShell(t, "notes", "cat /data/note", "far")
		}},
	})
}
