package builder

import (
	"context"
	"maps"
	"path"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/image/container"
	"github.com/keelson-os/keelson/image/debian"
)

// root puts together everything that is in the root filesystem. It also writes the manifest.
func (b *Builder) root(ctx context.Context) (*tree, error) {
	t := b.newTree()
	t.dir(mountPoints()...)
	t.link("bin", "usr/bin")
	t.link("sbin", "usr/bin")
	t.link("usr/sbin", "bin")
	t.link("lib", "usr/lib")
	t.link("lib64", debian.Libraries)
	b.addPrograms(t)
	if err := b.addPauseImage(t); err != nil {
		return nil, err
	}
	b.addEtc(t)
	addStorage(t)
	if err := b.addModules(ctx, t, rootModules()); err != nil {
		return nil, err
	}
	if err := t.checkFirmware(); err != nil {
		return nil, err
	}
	if err := b.addExtras(t); err != nil {
		return nil, err
	}
	addPowerCommands(t)
	if err := t.addHostPaths(); err != nil {
		return nil, err
	}
	expected, err := b.whatPodsExpect()
	if err != nil {
		return nil, err
	}
	t.fillFrom(expected)
	manifest, err := b.manifest(ctx, t)
	if err != nil {
		return nil, err
	}
	t.file(layout.ImageManifest, manifest)
	for name, content := range b.Changes {
		t.put(name, node{0o755, content})
		if content == nil {
			delete(t.nodes, strings.TrimPrefix(name, "/"))
		}
	}
	return t, b.writeFile(ManifestFile, manifest)
}

func (b *Builder) addPrograms(t *tree) {
	for pkg, name := range goPrograms() {
		t.program(name, b.program(pkg))
	}
	t.program(layout.Bin+"/runc", b.program("runc"))
	for _, source := range []string{
		"sbin/modprobe",                                         // for the kernel
		"bin/mount", "bin/umount", "sbin/losetup", "sbin/blkid", // for the kubelet
		"sbin/nft",                                                       // for the service proxy and NetworkPolicies
		"sbin/cryptsetup", "sbin/mke2fs", "sbin/e2fsck", "sbin/fsck.fat", // for the disks
	} {
		t.debianProgram(layout.Bin+"/"+path.Base(source), "usr/"+source)
	}
	t.debianProgram(debian.Libraries+"/"+debian.Loader, debian.Libraries+"/"+debian.Loader)
}

// addPauseImage adds the image of a pod's sandbox, so that a node needs no registry to run one.
func (b *Builder) addPauseImage(t *tree) error {
	spec := container.Spec{
		Programs: map[string][]byte{"pause": t.read(b.program("pause"))},
		Config:   v1.Config{Entrypoint: []string{"/pause"}, User: "65535:65535"},
	}
	archive, err := spec.Archive(layout.PauseImage)
	if err != nil {
		return err
	}
	t.file(layout.PauseArchive, archive)
	return nil
}

func (b *Builder) addEtc(t *tree) {
	t.file(layout.OSRelease, b.Release.OSRelease())
	t.file("etc/os-release", b.Release.OSRelease()) // a link would lead out of a pod's mount of /etc
	for _, target := range []string{layout.Hosts, layout.ResolvConf, layout.MachineID} {
		t.linkFromEtc(path.Base(target), target)
	}
	t.linkFromEtc("mtab", "/proc/self/mounts")
	t.file("etc/passwd", []byte("root:x:0:0::/:\nnobody:x:65534:65534::/:\n"))
	t.file("etc/group", []byte("root:x:0:\nnogroup:x:65534:\n"))
	t.file("etc/nsswitch.conf", []byte("hosts: files dns\n"))
	for _, name := range []string{"etc/protocols", "etc/services", "etc/mke2fs.conf"} {
		t.file(name, t.fromDebian(name))
	}
	var bundle []byte
	for _, name := range slices.Sorted(maps.Keys(b.debian.Owners)) {
		if strings.HasPrefix(name, "usr/share/ca-certificates/mozilla/") {
			bundle = append(append(bundle, t.fromDebian(name)...), '\n')
		}
	}
	t.file("etc/ssl/certs/ca-certificates.crt", bundle)
}
