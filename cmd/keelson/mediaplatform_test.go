package main

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/diskfs/go-diskfs/partition/gpt"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/image/installerimage"
	"github.com/keelson-os/keelson/image/signing"
	"github.com/keelson-os/keelson/storage/disk"
	"github.com/keelson-os/keelson/storage/esp"
)

func (d *desk) shell(line string) {
	d.Helper()
	if out, err := exec.CommandContext(d.Context(), "sh", "-ec", line).CombinedOutput(); err != nil {
		d.Fatalf("%s: %v\n%s", line, err, out)
	}
}

func (d *desk) openDisk(path string) *os.File {
	d.Helper()
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	d.must(err)
	d.Cleanup(func() { f.Close() })
	return f
}

func TestEachPlatformGetsASignedDiskInItsFormat(t *testing.T) {
	for platform, unpack := range map[string]string{
		"gcp":       "tar -xzf out",
		"azure":     "tail -c 512 out | grep -qa ^conectix; mv out disk.raw; truncate -s -512 disk.raw",
		"AWS":       "mv out disk.raw",
		"openstack": "qemu-img convert -f qcow2 out disk.raw",
		"nocloud":   "qemu-img convert -f qcow2 out disk.raw",
	} {
		t.Run(platform, func(t *testing.T) {
			d := newDesk(t)
			d.run("init")
			d.image("in.raw")
			d.write("cluster.yaml", []byte("apiVersion: keelson/v1\nkind: Cluster\nkernelArguments: [iommu=pt]\n"))
			d.run("media out --image in.raw --config cluster.yaml --platform " + platform)
			d.shell(unpack)
			d.isPlatformDisk(d.openDisk("disk.raw"))
		})
	}
}

func (d *desk) isPlatformDisk(f *os.File) {
	image, err := installerimage.Read(f)
	d.must(err)
	key, err := d.home.ImageKey()
	d.must(err)
	for _, program := range [][]byte{image.Loader, image.Kernel} {
		if signers, err := signing.Signers(program); len(signers) != 1 || !signers[0].Equal(key.Certificate) {
			d.Errorf("a boot file is not signed with the image key: %v", err)
		}
	}
	if !strings.Contains(string(image.Kernel), "iommu=pt") || len(image.Added) > 0 {
		d.Errorf("it lacks the kernel argument, or has the files %v", image.Added)
	}
	if info, err := f.Stat(); err != nil || info.Size()%(1<<30) != 0 || info.Size() < disk.MinSize {
		d.Errorf("its size will not do: %v, %v", info, err)
	}
	_, err = f.WriteAt(make([]byte, 512), 512)
	d.must(err)
	if _, err := gpt.Read(f, 512, 512); err != nil {
		d.Errorf("the table's second copy is not at the end: %v", err)
	}
}

// Unpacking all of it takes too long. Package diskformat tests the rest of the format.
func TestHetznersDiskIsGzipped(t *testing.T) {
	d := newDesk(t)
	d.run("init")
	d.image("in.raw")
	d.run("media out --image in.raw --platform hetzner")
	d.shell("gzip -dc <out | head -c 520 | tail -c 8 | grep -q 'EFI PART'")
}

func TestAPlatformsDiskIsRefusedWhereItWouldMislead(t *testing.T) {
	d := newDesk(t)
	d.image("in.raw")
	d.refuses("media out --image in.raw --platform aws", "has no image key")
	d.run("init")
	d.refuses("media out --image in.raw --platform metal", "use one of gcp, azure")
	d.refuses("media out --image in.raw --platform aws --join --name a", "takes no --join or --name")
	d.refuses("media out --image in.raw --platform aws --format iso", "takes no --format")
	d.refuses("media out --image in.raw --platform aws --group web", "--group is for a configuration")
	d.refuses("media in.raw --image in.raw --platform gcp", "is the image that is read")
	d.write("lan.yaml", []byte("apiVersion: keelson/v1\nkind: Cluster\nkubernetes: {podNetwork: routed}\n"))
	d.refuses("media out --image in.raw --platform aws --config lan.yaml", "machines on aws share no LAN")
	d.run("media lan.qcow2 --image in.raw --platform openstack --config lan.yaml")

	d.image("seeded.raw")
	seeded := d.openDisk("seeded.raw")
	image, err := installerimage.Read(seeded)
	d.must(err)
	image.Added = []esp.File{{Name: seed.FileName, Data: []byte("{}")}}
	d.must(image.Write(seeded))
	d.refuses("media out --image seeded.raw --platform aws", "holds a seed")
	if _, err := os.Stat("out"); err == nil {
		t.Error("a file was written")
	}

	d.run("media node.raw --image in.raw --platform aws")
	d.must(disk.Install(d.openDisk("node.raw"), 512))
	d.refuses("media out --image node.raw --platform aws", "is the disk of a node")
	d.refuses("media node.raw --image in.raw --platform aws", "this overwrites node.raw")

	d.run("media base.qcow2 --image in.raw --platform nocloud")
	d.refuses("media base.qcow2 --image in.raw --platform nocloud", "this overwrites base.qcow2")
}
