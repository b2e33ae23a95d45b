package builder

import (
	"context"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/image/container"
	"github.com/keelson-os/keelson/image/debian"
)

// root lists everything that is in the root filesystem.
func (b *Builder) root(ctx context.Context) (*tree, error) {
	t := b.newTree()
	t.dir(mountPoints()...)
	for name, target := range map[string]string{"bin": "usr/bin", "sbin": "usr/bin", "usr/sbin": "bin", "lib": "usr/lib", "lib64": debian.Libraries} {
		t.link(name, target)
	}

	for pkg, name := range goPrograms() {
		t.program(name, b.program(pkg))
	}
	t.program(layout.Bin+"/runc", b.program("runc"))
	pause, err := container.Spec{
		Programs: map[string][]byte{"pause": t.read(b.program("pause"))},
		Config:   v1.Config{Entrypoint: []string{"/pause"}, User: "65535:65535"},
	}.Archive(layout.PauseImage)
	if err != nil {
		return nil, err
	}
	t.file(layout.PauseArchive, pause)

	// The kernel runs modprobe; the kubelet mount, umount, losetup and blkid; the service proxy nft.
	for _, source := range []string{"sbin/modprobe", "bin/mount", "bin/umount", "sbin/losetup", "sbin/blkid", "sbin/nft", "sbin/cryptsetup", "sbin/mke2fs", "sbin/e2fsck", "sbin/fsck.fat"} {
		t.debianProgram(layout.Bin+"/"+path.Base(source), "usr/"+source)
	}
	t.debianProgram(debian.Libraries+"/"+debian.Loader, debian.Libraries+"/"+debian.Loader)
	b.addEtc(t)
	b.addFirmware(t)
	if err := b.addModules(ctx, t, rootModules()); err != nil {
		return nil, err
	}
	if err := b.addExtras(t); err != nil {
		return nil, err
	}
	manifest, err := b.manifest(ctx, t)
	if err != nil {
		return nil, err
	}
	t.file(layout.ImageManifest, manifest)
	for name, content := range b.Changes {
		if t.put(name, node{0o755, content}); content == nil {
			delete(t.nodes, strings.TrimPrefix(name, "/"))
		}
	}
	return t, b.replace(ManifestFile, func(f *os.File) error { _, err := f.Write(manifest); return err })
}

func (b *Builder) addEtc(t *tree) {
	t.file(layout.OSRelease, b.Release.OSRelease())
	for _, target := range []string{layout.OSRelease, layout.Hosts, layout.ResolvConf, layout.MachineID} {
		t.link("etc/"+path.Base(target), target)
	}
	t.link("opt", layout.Opt)
	t.link("etc/cni", layout.OtherCNI)
	t.link("etc/mtab", "/proc/self/mounts")
	t.file("etc/passwd", []byte("root:x:0:0::/:\nnobody:x:65534:65534::/:\n"))
	t.file("etc/group", []byte("root:x:0:\nnogroup:x:65534:\n"))
	t.file("etc/nsswitch.conf", []byte("hosts: files dns\n"))
	for _, name := range []string{"etc/protocols", "etc/services", "etc/mke2fs.conf"} {
		t.file(name, t.fromDebian(name))
	}
	var roots []byte
	for _, name := range slices.Sorted(maps.Keys(b.debian.Owners)) {
		if strings.HasPrefix(name, "usr/share/ca-certificates/mozilla/") {
			roots = append(append(roots, t.fromDebian(name)...), '\n')
		}
	}
	t.file("etc/ssl/certs/ca-certificates.crt", roots)
}
