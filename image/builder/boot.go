package builder

import (
	"context"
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

// commandLine is the kernel's. It leaves huge pages to programs that ask for them, since they inflate every Go heap.
// It skips the timer check, which wants five ticks within some 60 ms and so panics a virtual machine that its host
// keeps waiting.
const commandLine = "console=tty0 console=ttyS0,115200 quiet panic=10 no_timer_check transparent_hugepage=madvise"

const bootFiles = "usr/lib/systemd/boot/efi/"

// slotContent is the root filesystem followed by its hash tree.
type slotContent struct {
	data []byte
	root verity.Root
}

func (b *Builder) slot(ctx context.Context, root *tree) (slotContent, error) {
	data, err := b.filesystem(ctx, root)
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
	return slotContent{data: append(data, hashes...), root: top}, root.err()
}

// filesystem returns the root as an EROFS image. Compression is most of a rebuild, so the last result is cached. It
// lies in Debian's tree, so that it goes when the tool that made it changes.
func (b *Builder) filesystem(ctx context.Context, root *tree) ([]byte, error) {
	timestamp := strconv.FormatInt(b.Release.Built.Unix(), 10)
	options := []string{"--quiet", "-zlz4hc,9", "-C65536", "-x-1", "--all-root", "-T" + timestamp}
	id := uuid.NewSHA1(uuid.Nil, fmt.Append(root.digest(), options)).String()
	cache := b.inDebian("erofs")
	file := filepath.Join(cache, id)
	if _, err := os.Stat(file); err == nil {
		return os.ReadFile(file)
	}
	dir := filepath.Join(b.Cache, "root")
	if err := root.write(dir); err != nil {
		return nil, err
	}
	if err := os.RemoveAll(cache); err != nil {
		return nil, err
	}
	if err := os.Mkdir(cache, 0o755); err != nil {
		return nil, err
	}
	if err := b.debian.Run(ctx, "usr/bin/mkfs.erofs", append(options, "-U"+id, file+".new", dir)...); err != nil {
		return nil, err
	}
	if err := os.Rename(file+".new", file); err != nil {
		return nil, err
	}
	return os.ReadFile(file)
}

func (b *Builder) initramfs(ctx context.Context) (*tree, error) {
	t := b.newTree()
	t.dir("root")
	t.program("init", b.program("initramfs"))
	if err := b.addMicrocode(t); err != nil {
		return nil, err
	}
	return t, b.addModules(ctx, t, bootModules())
}

func (b *Builder) kernelImage(initramfs *tree, root verity.Root) ([]byte, error) {
	release, err := b.kernelRelease()
	if err != nil {
		return nil, err
	}
	stub, err := os.ReadFile(b.inDebian(bootFiles + "linuxx64.efi.stub"))
	if err != nil {
		return nil, err
	}
	kernel, err := os.ReadFile(b.inDebian("boot/vmlinuz-" + release))
	if err != nil {
		return nil, err
	}
	loader, err := os.ReadFile(b.inDebian(bootFiles + "systemd-bootx64.efi"))
	if err != nil {
		return nil, err
	}
	// The root comes last, since whatever follows it counts as added by the configuration.
	arguments := fmt.Appendf(nil, "%s %s=%s", commandLine, layout.RootHashParameter, root)
	return uki.Build(stub,
		uki.Section{Name: uki.OSRelease, Data: b.Release.OSRelease()},
		uki.Section{Name: uki.CommandLine, Data: arguments},
		uki.Section{Name: uki.Loader, Data: loader},
		uki.Section{Name: uki.Initramfs, Data: initramfs.cpio()},
		uki.Section{Name: uki.Kernel, Data: kernel},
	)
}
