//go:build qemu

package qemutests

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/image/builder"
	"github.com/keelson-os/keelson/qemu-tests/rig"
	"github.com/keelson-os/keelson/storage/disk"
)

// find returns where text first is in a sparse file, or -1.
func find(t *testing.T, path, text string) int64 {
	t.Helper()
	f, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	const step = 4 << 20
	window := make([]byte, step+len(text))
	for at := int64(0); ; at += step {
		if at, err = f.Seek(at, unix.SEEK_DATA); errors.Is(err, unix.ENXIO) {
			return -1
		}
		n, failed := f.ReadAt(window, at)
		if err != nil || failed != nil && !errors.Is(failed, io.EOF) {
			t.Fatal(err, failed)
		}
		if i := bytes.Index(window[:n], []byte(text)); i >= 0 {
			return at + int64(i)
		}
	}
}

// stateHeader returns a file with the beginning of a disk's state partition.
func stateHeader(t *testing.T, system string) string {
	t.Helper()
	header := filepath.Join(t.TempDir(), "state")
	stock(t, "", "dd", "if="+system, "of="+header, "bs=1M", "count=16", "status=none", "skip=2561")
	return header
}

type protection struct{ Sealed, SecureBoot, Locked bool }

func TestSecureBootAndSealedDisks(t *testing.T) {
	r := rig.NewRack(t, 1)
	n, s, system := &node{Cluster: r.Cluster}, r.Servers[0], r.Disk(t, 16, "")
	marker := "marker-" + strings.ToLower(rand.Text())
	s.SecureBoot, s.TPM = true, r.Dir(t)
	comesBack := func(t *testing.T) {
		t.Helper()
		n.AwaitShell(t, "notes", "cat /data/note", marker)
		rig.Equal(t, "the protection", clitest.Rows[protection](t, n.CLI, "status")[0],
			protection{Sealed: true, SecureBoot: true})
	}
	clitest.InTurn(t, []clitest.Step{
		{Name: "TheInstallerImageEnrolsTheKeys", Run: func(t *testing.T) {
			r.Run(t, "init")
			config := rig.File(t, "cluster.yaml", slowCluster+"require: {tpm: true, secureBoot: true}\n")
			s.Devices = slices.Concat(
				rig.Drive(system, "virtio-blk-pci,bootindex=1"),
				rig.Stick(installerImage(t, r, "first.img", "--config", config, "--enrol")),
			)
			s.On(t)
			s.Says(t, "the Secure Boot keys are enrolled")
			r.Run(t, "adopt", s.NodeAPI.String())
			s.Devices = rig.Drive(system, "virtio-blk-pci,bootindex=1")
			n.ImportBusybox(t)
			n.Claim(t, "notes", "8Mi", "")
			n.CreatePod(t, rig.Pod{Name: "notes", Claim: "notes"})
			n.AwaitShell(t, "notes", "echo "+marker+" >/data/note && sync && echo written", "written")
			n.Kubectl(t, "create", "configmap", "notes", "--from-literal=note="+marker)
			comesBack(t)
			rig.Equal(t, "a warning of the disks", strings.Contains(n.Run(t, "status"), "the disks"), false)
		}},
		{Name: "AnUpdateStillUnlocksTheDisks", Run: func(t *testing.T) {
			n.Run(t, "upgrade", variant(t, "sealed-2", func(*builder.Builder) {}))
			rig.Equal(t, "the version", n.Status(t).Version, "sealed-2")
			comesBack(t)
			n.Run(t, "shutdown")
			s.Says(t, "halted")
			s.Off(t)
		}},
		{Name: "TheRawDiskShowsNothing", Run: func(t *testing.T) {
			rig.Equal(t, "a known text is found", find(t, system, "keelson-recovery") > disk.Offset(disk.State), true)
			for _, secret := range []string{marker, `"keelson-clear"`, `"action":"found"`} {
				if at := find(t, system, secret); at >= 0 {
					t.Errorf("%s is at byte %d of the disk", secret, at)
				}
			}
		}},
		{Name: "StockCryptsetupTakesTheRecoveredPassphrase", Run: func(t *testing.T) {
			header := stateHeader(t, system)
			token := rig.File(t, "token.json",
				stock(t, "", "/sbin/cryptsetup", "token", "export", "--token-id", "2", header))
			stock(t, n.Run(t, "recover", "passphrase", token), "/sbin/cryptsetup", "open", "--test-passphrase", header)
		}},
		{Name: "AnAlteredKernelImageIsNotStarted", Run: func(t *testing.T) {
			at := find(t, system, "VERSION_ID=sealed-2") + int64(len("VERSION_ID="))
			rig.Equal(t, "it is on the EFI system partition",
				at > disk.Offset(disk.ESP) && at < disk.Offset(disk.SlotA), true)
			flip(t, system, at, 1)
			defer flip(t, system, at, 1)
			s.On(t)
			clitest.Mentions(t, s.Says(t, "keelson-b.efi"), "Access Denied")
			s.Off(t)
			rig.Equal(t, "Keelson ran", strings.Contains(strings.Join(s.Console().Lines(), "\n"), "keelson: "), false)
		}},
		{Name: "AnotherTPMLeavesTheDisksShutUntilTheyAreRecovered", Run: func(t *testing.T) {
			s.TPM = r.Dir(t)
			s.On(t)
			words := strings.Fields(s.Says(t, "its API has the temporary key"))
			key := words[len(words)-1]
			s.Says(t, "sealed by another TPM")
			at := []string{"--at", s.NodeAPI.String(), "--fingerprint", key}
			clitest.AwaitRow(
				t,
				n.CLI,
				func(p protection) bool { return p.Locked },
				append([]string{"status"}, at...)...)
			if out, _ := n.Try(t.Context(), "status"); !strings.Contains(out, "keelson recover disk") {
				t.Errorf("status does not say what to do:\n%s", out)
			}
			n.Refuses(t, "with --fingerprint", "recover", "disk", "--yes")
			n.Refuses(t, "does not have that fingerprint", "recover", "disk", "--fingerprint",
				strings.Repeat("0", len(key)))
			other := clitest.CLI{Program: n.Program, Home: t.TempDir(), Patience: n.Patience}
			other.Run(t, "init")
			other.Refuses(t, "does not know this home's key", append([]string{"recover", "disk"}, at...)...)
			n.Run(t, "recover", "disk", "--fingerprint", key)
			comesBack(t)
		}},
		{Name: "TheNewTPMUnlocksThem", Run: func(t *testing.T) {
			s.On(t)
			comesBack(t)
		}},
		{Name: "AResetDestroysTheKeys", Run: func(t *testing.T) {
			n.Run(t, "reset", "--yes")
			s.Says(t, "halted")
			s.Off(t)
			rig.Equal(t, "where a header is", find(t, system, `"keelson-recovery"`), -1)
			n.Refuses(t, "there is no cluster", "status")
		}},
	})
}
