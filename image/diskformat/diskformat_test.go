package diskformat

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/image/imagetest"
)

// sample returns a disk, and a plain file that has had the same writes. They cross blocks, and make more runs than two
// of tar's headers have room for.
func sample(t *testing.T, gib int64) (*Disk, string) {
	t.Helper()
	d := New(gib)
	plain := create(t, func(f *os.File) error {
		offsets := []int64{0, blockSize - 1, d.Size() - 3*blockSize}
		for n := range int64(30) {
			offsets = append(offsets, (n+1)*(d.Size()/32)-777)
		}
		for _, offset := range offsets {
			data := bytes.Repeat([]byte(rand.Text()), 3000)
			_, err := io.MultiWriter(io.NewOffsetWriter(d, offset), io.NewOffsetWriter(f, offset)).Write(data)
			imagetest.Must(t, err)
		}
		return f.Truncate(d.Size())
	})
	return d, plain
}

func create(t *testing.T, write func(*os.File) error) string {
	t.Helper()
	f, err := os.Create(filepath.Join(t.TempDir(), "disk"))
	imagetest.Must(t, err)
	defer f.Close()
	imagetest.Must(t, write(f))
	return f.Name()
}

func run(t *testing.T, name string, args ...string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), name, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %q: %v: %s", name, args, err, out)
	}
	return string(out)
}

// expectSame checks the size too, since qemu-img takes further zeros for no difference.
func expectSame(t *testing.T, plain, format, path, size string) {
	t.Helper()
	run(t, "qemu-img", "compare", "-f", "raw", "-F", format, plain, path)
	if info := run(t, "qemu-img", "info", "-f", format, path); !strings.Contains(info, "("+size+" bytes)") {
		t.Errorf("want %s bytes, got %s", size, info)
	}
}

const gib1, gib13 = "1073741824", "13958643712"

func TestQEMUReadsTheRawDiskAndTheVHD(t *testing.T) {
	d, plain := sample(t, 13)
	expectSame(t, plain, "raw", create(t, d.WriteRaw), gib13)

	d, plain = sample(t, 1)
	vhd := create(t, d.WriteVHD)
	expectSame(t, plain, "vpc", vhd, gib1)
	if info, err := os.Stat(vhd); err != nil || info.Size() != d.Size()+512 {
		t.Errorf("the VHD is not the disk and a footer: %v, %v", info, err)
	}
}

func TestQEMUReadsAndWritesTheQCOW2(t *testing.T) {
	d, plain := sample(t, 13)
	path := create(t, d.WriteQCOW2)
	run(t, "qemu-img", "check", "-f", "qcow2", path)
	expectSame(t, plain, "qcow2", path, gib13)
	if info, err := os.Stat(path); err != nil || info.Size() > 10<<20 {
		t.Errorf("the zeros take room: %v, %v", info, err)
	}
	run(t, "qemu-img", "resize", "-f", "qcow2", path, "40G")
	run(t, "qemu-io", "-f", "qcow2", "-c", "write 0 1M", "-c", "write 39G 1M", path)
	run(t, "qemu-img", "check", "-f", "qcow2", path)
}

func TestGNUTarAndGoReadTheArchive(t *testing.T) {
	d, plain := sample(t, 13)
	path, dir := create(t, d.WriteTarGzip), t.TempDir()
	if listed := run(t, "tar", "-xvzf", path, "-C", dir); listed != "disk.raw\n" {
		t.Errorf("tar says %q", listed)
	}
	expectSame(t, plain, "raw", filepath.Join(dir, "disk.raw"), gib13)

	packed, err := os.ReadFile(path)
	imagetest.Must(t, err)
	unpacked, err := gzip.NewReader(bytes.NewReader(packed))
	imagetest.Must(t, err)
	archive := tar.NewReader(unpacked)
	header, err := archive.Next()
	imagetest.Must(t, err)
	if header.Format != tar.FormatGNU || header.Typeflag != tar.TypeGNUSparse || header.Size != d.Size() {
		t.Errorf("the header is %+v", header)
	}
	if _, err := archive.Next(); !errors.Is(err, io.EOF) {
		t.Errorf("after the disk comes: %v", err)
	}
}

func TestGzipUnpacksTheWholeDisk(t *testing.T) {
	d := ofSize(80 << 20)
	plain := create(t, func(f *os.File) error {
		for _, offset := range []int64{0, 16<<20 - 2, d.Size() - 4} {
			_, err := io.MultiWriter(io.NewOffsetWriter(d, offset), io.NewOffsetWriter(f, offset)).Write([]byte("data"))
			imagetest.Must(t, err)
		}
		return nil
	})
	run(t, "sh", "-c", `gzip -dc <"$0" | cmp - "$1"`, create(t, d.WriteGzip), plain)
}

func TestADiskReadsAsItWasWritten(t *testing.T) {
	d := New(1)
	_, err := d.WriteAt([]byte("abcd"), blockSize-2)
	imagetest.Must(t, err)
	_, err = d.WriteAt([]byte{0, 0}, blockSize-1)
	imagetest.Must(t, err)
	got := bytes.Repeat([]byte("x"), 2*blockSize)
	_, err = d.ReadAt(got, blockSize-2)
	if err != nil || string(bytes.TrimRight(got, "\x00")) != "a\x00\x00d" {
		t.Errorf("it begins with %q: %v", got[:8], err)
	}
	if _, err := d.WriteAt([]byte("ab"), d.Size()-1); err == nil {
		t.Error("a write went beyond the end")
	}
}
