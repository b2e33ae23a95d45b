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

// ArchiveName returns the name of the one directory in the archive. With ".tar.gz" it names the archive itself.
func (b *Builder) ArchiveName() string { return "keelson-" + b.Release.Version + "-linux-amd64" }

// Archive packs what [Builder.Image] and [Builder.CLI] have written, with checksums, licences and the manual.
func (b *Builder) Archive(ctx context.Context) error {
	built := []string{CLIFile, DiskFile, UpdateFile, ManifestFile}
	name := b.ArchiveName() + ".tar.gz"
	pack := func(f *os.File) error { return b.pack(ctx, f, built) }
	return runSteps(
		step{"the CLI's licences", func() error { return b.writeCLILicences(ctx) }},
		step{"checksums", func() error { return b.writeChecksums(built) }},
		step{name, func() error { return b.replace(name, pack) }},
	)
}

// pack runs GNU tar, because Go's cannot leave out the disk's holes, which are most of it.
func (b *Builder) pack(ctx context.Context, out io.Writer, built []string) error {
	args := []string{
		"--create", "--format=gnu", "--sparse", "--hole-detection=raw",
		// These make the archive the same on every host.
		"--sort=name", "--owner=0", "--group=0", "--numeric-owner", "--mode=u=rwX,go=rX",
		fmt.Sprint("--mtime=@", b.Release.Built.Unix()),
		"--transform=s,^," + b.ArchiveName() + "/,",
		"CHANGELOG.md", "LICENSE", "README.md", "docs",
		"--directory", b.Out, checksumsFile, cliLicencesFile,
	}
	packed := gzip.NewWriter(out)
	var stderr bytes.Buffer
	tar := exec.CommandContext(ctx, "tar", append(args, built...)...)
	tar.Stdout, tar.Stderr = packed, &stderr
	if err := tar.Run(); err != nil {
		return fmt.Errorf("tar: %w\n%s", err, &stderr)
	}
	return packed.Close()
}

// writeCLILicences covers only the CLI, because the image holds its own licences.
func (b *Builder) writeCLILicences(ctx context.Context) error {
	linked, _, err := linkedModules(ctx, []string{filepath.Join(b.Out, CLIFile)})
	if err != nil {
		return err
	}
	var text []byte
	var unknown []error
	for _, m := range linked {
		text = fmt.Appendf(text, "==== %s %s\n\n%s\n", m.Name, m.Version, m.licenceText)
		unknown = append(unknown, m.checkLicence())
	}
	if err := errors.Join(unknown...); err != nil {
		return err
	}
	return b.writeFile(cliLicencesFile, text)
}

func (b *Builder) writeChecksums(names []string) error {
	var text []byte
	for _, name := range names {
		sum, err := hashFile(filepath.Join(b.Out, name))
		if err != nil {
			return err
		}
		text = fmt.Appendf(text, "%x  %s\n", sum, name)
	}
	return b.writeFile(checksumsFile, text)
}

func hashFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, f); err != nil {
		return nil, err
	}
	return hash.Sum(nil), nil
}
