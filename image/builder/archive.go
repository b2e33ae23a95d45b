package builder

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
)

const (
	checksumsFile   = "SHA256SUMS"
	cliLicencesFile = "keelson.licences.txt"
)

// ArchiveName is that of the one folder in the archive, and with ".tar.gz" of the archive itself.
func (b *Builder) ArchiveName() string { return "keelson-" + b.Release.Version + "-linux-amd64" }

// Archive packs what [Builder.Image] and [Builder.CLI] have written, with checksums, licences and the manual.
// It runs GNU tar, since Go's cannot leave out the disk's holes, which are most of it.
func (b *Builder) Archive(ctx context.Context) error {
	built := []string{CLIFile, DiskFile, UpdateFile, ManifestFile}
	return steps(
		step{"the CLI's licences", func() error { return b.writeCLILicences(ctx) }},
		step{"checksums", func() error { return b.writeChecksums(built) }},
		step{b.ArchiveName() + ".tar.gz", func() error {
			return b.replace(b.ArchiveName()+".tar.gz", func(f *os.File) error {
				tar := exec.CommandContext(
					ctx,
					"tar",
					append([]string{
						"--create",
						"--format=gnu",
						"--sparse",
						"--hole-detection=raw",
						"--sort=name",
						"--owner=0",
						"--group=0",
						"--numeric-owner",
						"--mode=u=rwX,go=rX",
						fmt.Sprint("--mtime=@", b.Release.Built.Unix()),
						"--transform=s,^," + b.ArchiveName() + "/,",
						"CHANGELOG.md",
						"LICENSE",
						"README.md",
						"docs",
						"--directory",
						b.Out,
						checksumsFile,
						cliLicencesFile,
					}, built...)...)
				packed, complaints := gzip.NewWriter(f), &bytes.Buffer{}
				tar.Stdout, tar.Stderr = packed, complaints
				if err := tar.Run(); err != nil {
					return fmt.Errorf("tar: %w\n%s", err, complaints)
				}
				return packed.Close()
			})
		}},
	)
}

// The image holds its own licences.
func (b *Builder) writeCLILicences(ctx context.Context) error {
	return b.replace(cliLicencesFile, func(f *os.File) error {
		var errs []error
		_, err := eachModule(ctx, []string{filepath.Join(b.Out, CLIFile)}, func(c Component, licences []byte) {
			_, err := fmt.Fprintf(f, "==== %s %s\n\n%s\n", c.Name, c.Version, licences)
			errs = append(errs, c.checkLicence(), err)
		})
		return errors.Join(append(errs, err)...)
	})
}

func (b *Builder) writeChecksums(names []string) error {
	return b.replace(checksumsFile, func(sums *os.File) error {
		for _, name := range names {
			f, err := os.Open(filepath.Join(b.Out, name))
			if err != nil {
				return err
			}
			hash := sha256.New()
			_, err1 := io.Copy(hash, f)
			_, err2 := fmt.Fprintf(sums, "%x  %s\n", hash.Sum(nil), name)
			if err := errors.Join(err1, err2, f.Close()); err != nil {
				return err
			}
		}
		return nil
	})
}
