package builder

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"github.com/google/uuid"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/image/uki"
	"github.com/keelson-os/keelson/storage/slot"
	"github.com/keelson-os/keelson/storage/verity"
)

// Huge pages are left to programs that ask, since they inflate every Go heap.
// The timer check wants five ticks within some 60 ms, and panics a virtual machine that its host keeps waiting.
const commandLine = "console=tty0 console=ttyS0,115200 quiet panic=10 no_timer_check transparent_hugepage=madvise"

const bootFiles = "usr/lib/systemd/boot/efi/"

// slotContent is the root filesystem followed by its hash tree.
type slotContent struct {
	data []byte
	root verity.Root
}

func (b *Builder) slot(ctx context.Context, root *tree) (slotContent, error) {
	options := []string{
		"--quiet",
		"-zlz4hc,9",
		"-C65536",
		"-x-1",
		"--all-root",
		"-T" + strconv.FormatInt(b.Release.Built.Unix(), 10),
	}
	id := uuid.NewSHA1(uuid.Nil, fmt.Append(root.digest(), options)).String()
	// Compression is most of a rebuild, so the last result is kept, with the tool that made it.
	kept := b.inDebian("erofs")
	file := filepath.Join(kept, id)
	if _, err := os.Stat(file); err != nil {
		dir := filepath.Join(b.Cache, "root")
		if err := root.write(dir); err != nil {
			return slotContent{}, err
		}
		if err := os.RemoveAll(kept); err != nil {
			return slotContent{}, err
		}
		if err := os.Mkdir(kept, 0o755); err != nil {
			return slotContent{}, err
		}
		if err := b.debian.Run(ctx, "usr/bin/mkfs.erofs", append(options, "-U"+id, file+".new", dir)...); err != nil {
			return slotContent{}, err
		}
		if err := os.Rename(file+".new", file); err != nil {
			return slotContent{}, err
		}
	}
	data, err := os.ReadFile(file)
	if err != nil {
		return slotContent{}, err
	}
	hashes, top, err := verity.Tree(data)
	if err != nil {
		return slotContent{}, err
	}
	if size := len(data) + len(hashes); size > slot.MaxRoot {
		return slotContent{}, fmt.Errorf("the root has %d bytes, and the limit is %d", size, slot.MaxRoot)
	}
	return slotContent{append(data, hashes...), top}, root.err()
}

func (b *Builder) initramfs(ctx context.Context) (*tree, error) {
	t := b.newTree()
	t.dir("root")
	t.program("init", b.program("initramfs"))
	b.addMicrocode(t)
	return t, b.addModules(ctx, t, bootModules())
}

func (b *Builder) kernelImage(initramfs *tree, root verity.Root) ([]byte, error) {
	release, err := b.kernelRelease()
	if err != nil {
		return nil, err
	}
	stub, err1 := os.ReadFile(b.inDebian(bootFiles + "linuxx64.efi.stub"))
	kernel, err2 := os.ReadFile(b.inDebian("boot/vmlinuz-" + release))
	if err := errors.Join(err1, err2); err != nil {
		return nil, err
	}
	return uki.Build(
		stub,
		uki.Section{Name: uki.OSRelease, Data: b.Release.OSRelease()},
		uki.Section{
			Name: uki.CommandLine,
			Data: fmt.Appendf(nil, "%s %s=%s", commandLine, layout.RootHashParameter, root),
		},
		uki.Section{Name: uki.Initramfs, Data: initramfs.cpio()},
		uki.Section{Name: uki.Kernel, Data: kernel},
	)
}
