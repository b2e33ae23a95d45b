//go:build qemu

package qemutests

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/keelson-os/keelson/api/client"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/localcluster/driver"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/image/builder"
	"github.com/keelson-os/keelson/image/signing"
	"github.com/keelson-os/keelson/image/update"
	"github.com/keelson-os/keelson/qemu-tests/rig"
	"github.com/keelson-os/keelson/services/node/extras"
	"github.com/keelson-os/keelson/storage/disk"
)

// variant builds the update of another version, from the same source.
func variant(t *testing.T, version string, change func(*builder.Builder)) string {
	t.Helper()
	manifest := rig.Must[builder.Manifest](t)(builder.ManifestFormat.Load(rig.Out(builder.ManifestFile)))
	b := builder.Builder{Out: t.TempDir(), Cache: rig.Out("variants"), Release: manifest.Release}
	b.Release.Version = version
	change(&b)
	rig.Build(t, b)
	return filepath.Join(b.Out, builder.UpdateFile)
}

// withInit returns an update whose PID 1 is a script.
func withInit(t *testing.T, version, script string) string {
	return variant(t, version, func(b *builder.Builder) {
		b.Changes = map[string][]byte{
			layout.Kubernetes:  nil,
			"/usr/bin/busybox": rig.Busybox(t).Programs["bin/busybox"],
			layout.Init:        []byte("#!/usr/bin/busybox sh\n" + script),
		}
	})
}

type slotsRow struct {
	Version, PreviousVersion, UpdateFailure string
	OnTrial                                 bool
}

func (n *node) slots(t *testing.T) slotsRow {
	t.Helper()
	return clitest.Rows[slotsRow](t, n.CLI, "status")[0]
}

// offer sends a file straight to the node API, past the CLI's own checks.
func (n *node) offer(t *testing.T, file []byte) error {
	cluster := rig.Must[state.Cluster](t)(state.Home(n.Home).Cluster())
	conn := rig.Must[*client.Client](t)(
		client.New(cluster.Nodes[0].NodeAPI, rig.Must[tls.Certificate](t)(state.Home(n.Home).Admin()),
			[]byte(cluster.CAs)),
	)
	defer conn.Close()
	stream := rig.Must[nodev1.Machine_UpdateClient](t)(conn.Machine().Update(t.Context()))
	for chunk := range slices.Chunk(file, 1<<20) {
		if stream.Send(&nodev1.Chunk{Data: chunk}) != nil {
			break
		}
	}
	_, err := stream.CloseAndRecv()
	return err
}

// bootable is the hash of the EFI system partition, and of the half of each slot that a root can be in.
func bootable(t *testing.T, path string) (sums string) {
	for _, partition := range []int{disk.ESP, disk.SlotA, disk.SlotB} {
		sums += stock(t, "", "sh", "-c",
			fmt.Sprintf(`dd if="$0" bs=1M skip=%d count=512 status=none | sha256sum`, disk.Offset(partition)>>20), path)
	}
	return sums
}

func (n *node) badFilesChangeNothing(t *testing.T, system, file string) {
	unsigned, key := rig.Must[[]byte](t)(os.ReadFile(file)), rig.Must[signing.Key](t)(state.Home(n.Home).ImageKey())
	stranger := clitest.CLI{Program: n.Program, Home: t.TempDir(), Patience: n.Patience}
	stranger.Run(t, "init")
	signedBy := func(c clitest.CLI) []byte {
		signed := filepath.Join(t.TempDir(), "signed")
		c.Run(t, "sign", file, "--to", signed)
		return rig.Must[[]byte](t)(os.ReadFile(signed))
	}
	good := signedBy(n.CLI)
	rewritten := func(change func(*update.Header)) []byte {
		u := rig.Must[*update.Reader](t)(update.Open(bytes.NewReader(good)))
		var root, out bytes.Buffer
		change(&u.Header)
		if err := u.CopyRoot(&root); err != nil {
			t.Fatal(err)
		}
		if err := update.Write(&out, u.Header, u.Kernel, root.Bytes(), &key); err != nil {
			t.Fatal(err)
		}
		return out.Bytes()
	}
	altered := func(at int) []byte {
		file := slices.Clone(good)
		file[at] ^= 1
		return file
	}
	before, was := bootable(t, system), n.slots(t)
	for want, file := range map[string][]byte{
		"is truncated":                    good[:len(good)-1<<20],
		"its root does not match":         altered(len(good) - 1<<20),
		"its kernel image does not match": altered(1 << 20),
		"is not signed":                   unsigned,
		"signed by another key":           signedBy(stranger),
		"not a Keelson update":            []byte("hello"),
		`the architecture "arm64"`:        rewritten(func(h *update.Header) { h.Architecture = "arm64" }),
	} {
		clitest.Mentions(t, fmt.Sprint(n.offer(t, file)), want)
	}
	n.Refuses(t, "is truncated", "upgrade", rig.File(t, "short", string(unsigned[:len(unsigned)/2])))
	rig.Equal(t, "the slots", n.slots(t), was)
	rig.Equal(t, "what can be booted", bootable(t, system), before)
}

// oneServer returns a node that was booted from a copy of the image, with a watchdog.
func oneServer(t *testing.T) (n *node, s *rig.Server, system string) {
	r := rig.NewRack(t, 1)
	s, system = r.Servers[0], copyOfImage(t)
	r.Run(t, "init")
	s.Devices = slices.Concat(
		[]string{"-device", "i6300esb"},
		rig.Drive(system, "virtio-blk-pci,bootindex=0"),
		rig.Drive(
			installerImage(t, r, "seed.iso", "--format", "seed", "--config", rig.File(t, "cluster.yaml", slowCluster)),
			"ide-cd,bus=ide.1"),
	)
	s.On(t)
	r.Run(t, "adopt", s.NodeAPI.String())
	return &node{Cluster: r.Cluster}, s, system
}

func TestBadUpdatesEndOnTheOldVersion(t *testing.T) {
	n, _, system := oneServer(t)
	old := n.Status(t).Version
	n.Kubectl(t, "create", "configmap", "from-before")
	fails := func(t *testing.T, file, cause string) {
		n.Refuses(t, cause, "upgrade", file, "--deadline", "3m")
		n.AwaitReady(t)
		rig.Equal(t, "the version", n.slots(t).Version, old)
		n.Shows(t, cause, "status")
		n.Kubectl(t, "get", "configmap", "from-before")
	}
	clitest.InTurn(t, []clitest.Step{
		{Name: "OneThatPanics", Run: func(t *testing.T) {
			n.ExpectPanic("Attempted to kill init")
			file := withInit(t, "panics", "exit 1")
			fails(t, file, "panics was tried and not kept: its kernel panicked: Attempted to kill init")
			n.badFilesChangeNothing(t, system, file)
		}},
		{Name: "OneThatHangs", Run: func(t *testing.T) {
			fails(t, withInit(t, "hangs", "while :; do /usr/bin/busybox sleep 1000; done"),
				"hangs was tried and not kept: it hung, and the watchdog reset the machine")
		}},
		{Name: "OneWhoseKubeletNeverWorks", Run: func(t *testing.T) {
			fails(t, variant(t, "unhealthy", func(b *builder.Builder) {
				b.Extras = builder.Extras{
					Files: map[string]string{
						"/usr/bin/busybox": filepath.Join(rig.Debian(t, "busybox-static"), "usr/bin/busybox"),
					},
					Services: []extras.Program{
						{Name: "sabotage", Command: []string{"/usr/bin/busybox", "rm", "/dev/kmsg"}},
					},
				}
			}), "unhealthy was tried and not kept: it was not healthy after 3m0s")
			n.Shows(t, "/dev/kmsg", "logs", "kubelet", "--previous-boot")
			n.Refuses(t, "no node has an earlier version", "rollback")
		}},
	})
}

func TestAnUpdateSurvivesPowerCutsAndIsRolledBack(t *testing.T) {
	n, s, _ := oneServer(t)
	old := n.Status(t).Version
	file := variant(t, "next", func(b *builder.Builder) {
		b.Extras = rig.Must[builder.Extras](t)(builder.ReadExtras("testdata/extras.yaml"))
	})
	s.Devices = append(
		s.Devices,
		"-chardev",
		"socket,id=agent,path=agent.sock,server=on,wait=off",
		"-device",
		"virtio-serial",
		"-device",
		"virtserialport,chardev=agent,name=org.qemu.guest_agent.0",
	)
	cutAt := func(stage string) {
		ctx, stop := context.WithCancel(t.Context())
		var upgrade sync.WaitGroup
		upgrade.Go(func() { _, _ = n.Try(ctx, "upgrade", file, "--force") }) // it is ended at the cut
		defer upgrade.Wait()
		defer stop()
		s.Says(t, stage)
		s.On(t)
	}
	for _, stage := range []string{
		"update: receiving", "update: emptying the idle slot", "update: writing the root",
		"update: writing the kernel image", "next is on trial",
	} {
		cutAt(stage)
		s.Says(t, "Keelson "+old+" is starting")
		n.Await(t, "slots is running", "logs", "init")
		clitest.AwaitRow(t, n.CLI, func(s clitest.Status) bool { return s.Etcd == "leader" }, "status")
	}
	clitest.Mentions(t, n.slots(t).UpdateFailure, "next was tried and not kept", "lost its power")
	// The loader has been told by now, so the trial goes ahead.
	cutAt("rebooting")
	s.Says(t, "update: keeping next")
	s.On(t)
	n.AwaitReady(t)
	rig.Equal(t, "the slots", n.slots(t), slotsRow{Version: "next", PreviousVersion: old})

	if iscsid := n.Services(t)["extra-iscsid"]; iscsid.State != "running" || iscsid.PID <= 1 || iscsid.Restarts != 0 {
		t.Errorf("iscsid is %+v", iscsid)
	}
	agent := rig.Must[*net.UnixConn](t)(driver.DialUnix(s.Hardware().File("agent.sock")))
	defer agent.Close()
	defer context.AfterFunc(t.Context(), func() { agent.Close() })()
	rig.Must[int](t)(io.WriteString(agent, `{"execute": "guest-get-host-name"}`))
	answer := make([]byte, 200)
	rig.Must[int](t)(agent.Read(answer))
	clitest.Mentions(t, string(answer), rig.Node)

	n.Run(t, "rollback")
	rig.Equal(t, "the slots", n.slots(t), slotsRow{Version: old})
}
