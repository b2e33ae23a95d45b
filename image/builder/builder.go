// Package builder builds Keelson's disk image, its update file and the CLI.
//
// It needs no root. To build the image it runs nothing of the host's but Go, a C compiler and, by default, apt:
// mkfs.erofs, depmod and the C library come from the same Debian packages as the image's content. The same inputs give
// the same bytes. root.go lists what is in the root filesystem, and modules.go the drivers.
package builder

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/release"
	"github.com/keelson-os/keelson/image/debian"
)

// The files that a [Builder] writes.
const (
	CLIFile      = "keelson"
	DiskFile     = "keelson-amd64.raw"
	UpdateFile   = "keelson-amd64.update"
	ManifestFile = "keelson-amd64.manifest.json"
)

// A Builder builds from the checkout that is the current directory.
type Builder struct {
	// Out receives the results, and Cache what speeds up the next build. Both are absolute.
	Out, Cache string
	Release    release.Release
	// Changes turns the root into that of another system, such as the benchmark's baseline.
	// Each entry puts an executable file at its path. An entry with nil content removes the file.
	Changes map[string][]byte
	Extras  Extras

	debian *debian.Tree
	// deviations are the Debian packages that are not as the lock file has them.
	deviations []debian.Deviation
	// used has the Debian packages that have a part in the image.
	used map[string]bool
}

// Image writes the disk, the update and the manifest.
func (b *Builder) Image(ctx context.Context) error {
	var root, initramfs *tree
	var slot slotContent
	var kernel []byte
	return runSteps(
		step{"Debian's packages", func() error { return b.unpackDebian(ctx) }},
		step{"programs", func() error { return b.compile(ctx) }},
		step{"initramfs", func() (err error) { initramfs, err = b.initramfs(ctx); return err }},
		step{"root", func() (err error) { root, err = b.root(ctx); return err }},
		step{"filesystem", func() (err error) { slot, err = b.slot(ctx, root); return err }},
		step{"kernel image", func() (err error) { kernel, err = b.kernelImage(initramfs, slot.root); return err }},
		step{"disk", func() error { return b.writeDisk(kernel, slot) }},
		step{"update", func() error { return b.writeUpdate(kernel, slot) }},
	)
}

type step struct {
	name string
	run  func() error
}

func runSteps(all ...step) error {
	for _, s := range all {
		began := time.Now()
		log.Printf("%s...", s.name)
		if err := s.run(); err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
		log.Printf("%s: %.1f s", s.name, time.Since(began).Seconds())
	}
	return nil
}

func (b *Builder) inDebian(path string) string { return filepath.Join(b.debian.Dir, path) }

// replace writes one of the results, so that an interrupted build never leaves half of it.
func (b *Builder) replace(name string, write func(*os.File) error) error {
	return atomicfile.Replace(filepath.Join(b.Out, name), 0o644, write)
}

func (b *Builder) writeFile(name string, data []byte) error {
	return atomicfile.WriteFile(filepath.Join(b.Out, name), data, 0o644)
}
