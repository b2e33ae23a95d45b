package builder

import (
	"context"
	"fmt"
	"log"
	"slices"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/image"
	"github.com/keelson-os/keelson/image/debian"
)

const kernelSeries = "6.12"

// debianRequest names the packages that the image and its build need. Run "make lock" after changing it.
func (b *Builder) debianRequest() debian.Request {
	required := []string{
		"systemd-boot-efi",
		"kmod",
		"cryptsetup-bin",
		"e2fsprogs",
		"dosfstools",
		"nftables",
		"mount",
		"util-linux",
		"udev",
		"dmsetup",
		"xfsprogs",
		"open-iscsi",
		"nfs-common",
		"rpcbind",
		"apparmor",
		"tzdata",
		"iptables",
		"ca-certificates",
		"netbase",
		"erofs-utils",
		"libc6-dev",
		"linux-libc-dev",
		"libseccomp-dev",
	}
	return debian.Request{
		KernelSeries: kernelSeries,
		Required:     slices.Concat(b.Extras.Packages, required),
		Firmware:     firmwarePackages(),
		Optional:     splitFirmwarePackages(),
	}
}

func readLock() (debian.Lock, error) {
	lock, err := debian.ParseLock(image.DebianLock)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", image.DebianLockPath, err)
	}
	return lock, nil
}

func (b *Builder) unpackDebian(ctx context.Context) error {
	lock, err := readLock()
	if err != nil {
		return err
	}
	tree, selection, err := debian.Fetch(ctx, b.Cache, "debian", b.debianRequest(), lock)
	if err != nil {
		return err
	}
	for _, deviation := range selection.Deviations {
		log.Print(deviation)
	}
	if len(selection.Deviations) > 0 {
		log.Printf(`warning: this image is not the one that %s names. Its manifest lists what it has; `+
			`"make lock" pins the newest packages.`, image.DebianLockPath)
	}
	b.debian, b.deviations = tree, selection.Deviations
	// The two libraries are linked into runc and pause. The other two packages are read straight from the tree.
	b.used = map[string]bool{
		"libc6-dev":        true,
		"libseccomp-dev":   true,
		"systemd-boot-efi": true,
		selection.Kernel:   true,
	}
	return nil
}

// RefreshLock rewrites the checkout's lock file with the newest packages on offer, those of the extras included.
// The lock file is compiled into the builder, so the new pins hold from the next run on.
func (b *Builder) RefreshLock(ctx context.Context) error {
	old, err := readLock()
	if err != nil {
		return err
	}
	lock, err := debian.Refresh(ctx, b.Cache, b.debianRequest(), old)
	if err != nil {
		return err
	}
	if err := atomicfile.WriteFile(image.DebianLockPath, lock.Encode(), 0o644); err != nil {
		return err
	}
	log.Printf("%s pins %d packages", image.DebianLockPath, len(lock))
	return nil
}
