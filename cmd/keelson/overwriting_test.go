package main

import (
	"bytes"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/diskfs/go-diskfs/partition/gpt"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/image/imagetest"
	"github.com/keelson-os/keelson/image/installer"
	"github.com/keelson-os/keelson/image/installerimage"
	"github.com/keelson-os/keelson/image/update"
	"github.com/keelson-os/keelson/storage/disk"
	"github.com/keelson-os/keelson/storage/esp"
)

const thesis = "five years of work"

func (d *desk) update(path string) {
	var file bytes.Buffer
	kernel, root := imagetest.Parts(d)
	d.must(update.Write(&file, update.Header{Release: imagetest.Release()}, kernel, root, nil))
	d.write(path, file.Bytes())
}

func (d *desk) isAlone(path string) {
	d.Helper()
	if left, _ := filepath.Glob("." + path + "-*"); len(left) > 0 { // the pattern is valid
		d.Errorf("%s is left behind", left)
	}
}

func TestACommandReplacesOnlyItsOwnKindOfFileUnasked(t *testing.T) {
	for _, line := range []string{
		"media out --image in.raw --format usb", "media out --image in.raw --format iso",
		"media out --image in.raw --format efi", "media out --format seed",
		"media out --image in.raw --platform gcp", "media out --image in.raw --platform hetzner",
		"media out --image in.raw --platform azure", "media out --image in.raw --platform aws",
		"sign in.raw --to out", "sign in.update --to out", "backup out",
	} {
		t.Run(line, func(t *testing.T) {
			d := newDesk(t)
			d.run("init")
			d.image("in.raw")
			d.update("in.update")
			if line == "backup out" {
				d.serve(&deskNode{})
			}
			d.write("out", []byte(thesis))
			d.refuses(line, "this overwrites out (18B")
			d.holds("out", []byte(thesis))
			if _, err := d.home.Cluster(); err == nil && line != "backup out" {
				t.Error("the home was changed before the user was asked")
			}

			d.run(line + " --yes")
			first, err := os.Stat("out")
			d.must(err)
			d.run(line)
			if second, err := os.Stat("out"); err != nil || os.SameFile(first, second) {
				t.Errorf("its own file was not replaced: %v", err)
			}
			d.write("out", nil)
			d.run(line)
			d.isAlone("out")
		})
	}
}

func TestAnotherOfKeelsonsFilesIsForeignToo(t *testing.T) {
	d := newDesk(t)
	d.serve(&deskNode{})
	d.run("backup cluster.backup")
	d.must(d.home.Forget())
	d.image("in.raw")
	d.update("in.update")
	kernel, _ := imagetest.Parts(t)
	d.write("kernel.efi", kernel)
	d.run("media seed.iso --format seed")
	cloud := d.read("seed.iso")
	d.write("cloud.iso", bytes.ReplaceAll(cloud, []byte(seed.FileName), []byte("network-config.ya")))
	d.must(os.Symlink("unplugged/drive", "link"))
	for _, path := range []string{"cluster.backup", "in.raw", "in.update", "kernel.efi", "cloud.iso", "link"} {
		d.refuses("media --format seed "+path, "which is not a Keelson installer image")
	}
	d.refuses("sign in.update --to in.raw", "which is not a Keelson update")
	d.refuses("sign in.update --to "+d.home.RecoveryFile(), "which is not a Keelson update")
}

func TestABackupAsksBeforeItIsTaken(t *testing.T) {
	d := newDesk(t)
	var taken atomic.Bool
	d.serve(&deskNode{duringBackup: func() { taken.Store(true) }})
	d.write("out", []byte(thesis))
	d.refuses("backup out", "pass --yes")
	d.refuses("backups fetch lab-abcdefgh-20260101T000000Z.backup --to out", "pass --yes")
	if taken.Load() {
		t.Error("the backup was taken")
	}
}

func TestAFileThatAppearsMeanwhileIsNotOverwritten(t *testing.T) {
	for name, before := range map[string]string{"nothing": "", "a file that the user gave up": "old"} {
		t.Run(name, func(t *testing.T) {
			d := newDesk(t)
			d.serve(&deskNode{duringBackup: func() {
				if err := os.WriteFile("out", []byte(thesis), 0o600); err != nil {
					t.Error(err)
				}
			}})
			if before != "" {
				d.write("out", []byte(before))
			}
			d.refuses("backup out --yes", "out has changed meanwhile")
			d.holds("out", []byte(thesis))
			d.isAlone("out")
		})
	}
}

// boot adds to an image the partitions that a first boot does, and returns the disk.
func (d *desk) boot(path string) *os.File {
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	d.must(err)
	d.Cleanup(func() { f.Close() })
	old, err := gpt.Read(f, 512, 512)
	d.must(err)
	d.must(f.Truncate(disk.MinSize))
	table := &gpt.Table{LogicalSectorSize: 512, PhysicalSectorSize: 512, ProtectiveMBR: true}
	table.Partitions = old.Partitions
	add := func(number int, kind gpt.Type, end int64) {
		table.Partitions = append(table.Partitions, &gpt.Partition{
			Index: number, Type: kind, Start: uint64(disk.Offset(number) / 512), End: uint64(end/512 - 1),
		})
	}
	add(disk.State, "6B65656C-736F-4E00-8000-000000000102", disk.Offset(disk.Data))
	add(disk.Data, "6B65656C-736F-4E00-8000-000000000103", disk.MinSize-1<<20)
	d.must(table.Write(f, disk.MinSize))
	d.must(disk.CheckImage(f))
	return f
}

func TestSigningDestroysNoDiskThatANodeHasRunFrom(t *testing.T) {
	for line, cause := range map[string]string{
		"sign vm.raw --yes":       "vm.raw is the disk of a node",
		"sign in.raw --to vm.raw": "which is not an unused Keelson disk image",
	} {
		d := newDesk(t)
		d.run("init")
		d.image("in.raw")
		d.image("vm.raw")
		before, err := d.boot("vm.raw").Stat()
		d.must(err)
		d.refuses(line, cause)
		if after, err := os.Stat("vm.raw"); err != nil || !os.SameFile(before, after) {
			t.Errorf("%s replaced the disk: %v", line, err)
		}
	}
}

func TestSigningKeepsASeedThatWasPutOnTheImage(t *testing.T) {
	d := newDesk(t)
	d.run("init")
	d.image("in.raw")
	f, err := os.OpenFile("in.raw", os.O_RDWR, 0)
	d.must(err)
	defer f.Close()
	image, err := installerimage.Read(f)
	d.must(err)
	added := []esp.File{{Name: seed.FileName, Data: []byte(thesis)}, {Name: "EFI/tools/empty.txt"}}
	files := append([]esp.File{{Name: esp.Installer, Data: image.Installer}}, added...)
	d.must(installer.WriteBoot(f, 512, image.Loader, image.Kernel, files...))

	d.run("sign in.raw")
	signed, err := os.Open("in.raw")
	d.must(err)
	defer signed.Close()
	for _, want := range added {
		if got, err := installer.Boot(signed, 512).Read(want.Name); err != nil || !bytes.Equal(got, want.Data) {
			t.Errorf("%s holds %q: %v", want.Name, got, err)
		}
	}
	if kernel, err := installer.Boot(signed, 512).Read("EFI/Linux/keelson-a.efi"); len(kernel) <= len(image.Kernel) {
		t.Errorf("the kernel image is not signed: %v", err)
	}
}
