// Package builder builds Keelson's disk image and update file.
//
// It needs no root. For those it runs nothing of the host's but Go and a C compiler:
// mkfs.erofs, depmod and the C library come from the same Debian packages as
// the image's content. The same inputs give the same bytes.
package builder

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/keelson-os/keelson/base/release"
	"github.com/keelson-os/keelson/image/debian"
)

// The files that Build writes.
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
	// Changes makes another system of the root, as the benchmark's baseline is. Each
	// entry puts a program or a file at that path, or with no content removes one.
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
	return steps(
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

func steps(all ...step) error {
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

// replace writes a result under another name first, so that an interrupted
// build never leaves half of one.
func (b *Builder) replace(name string, write func(*os.File) error) error {
	path := filepath.Join(b.Out, name)
	f, err := os.Create(path + ".new")
	if err != nil {
		return err
	}
	if err := errors.Join(write(f), f.Close()); err != nil {
		return errors.Join(err, os.Remove(f.Name()))
	}
	return os.Rename(f.Name(), path)
}
