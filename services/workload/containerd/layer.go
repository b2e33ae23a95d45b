package containerd

import (
	"archive/tar"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"

	"github.com/containerd/containerd/v2/pkg/archive/compression"
	"github.com/opencontainers/go-digest"
)

var errWrongDigest = errors.New("does not have its digest")

// checkBlob reports whether a blob has its digest.
func checkBlob(blob io.Reader, want digest.Digest) error {
	verifier := want.Verifier()
	if _, err := io.Copy(verifier, blob); err != nil {
		return err
	}
	if !verifier.Verified() {
		return fmt.Errorf("the blob %.19s %w", want, errWrongDigest)
	}
	return nil
}

// sums returns the hashes of the regular files that a layer leaves, by their clean paths.
func sums(blob io.Reader) (map[string][sha256.Size]byte, error) {
	plain, err := compression.DecompressStream(blob)
	if err != nil {
		return nil, err
	}
	defer plain.Close()
	files := map[string][sha256.Size]byte{}
	archive := tar.NewReader(plain)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files, nil
		}
		if err != nil {
			return nil, err
		}
		name := path.Clean("/" + header.Name)[1:]
		dir, base := path.Split(name)
		// An entry replaces an earlier one of its name, and a whiteout removes it.
		delete(files, dir+strings.TrimPrefix(base, ".wh."))
		if header.Typeflag != tar.TypeReg || strings.Contains("/"+name, "/.wh.") {
			continue
		}
		files[name], err = sum(archive)
		if err != nil {
			return nil, err
		}
	}
}

func sum(content io.Reader) ([sha256.Size]byte, error) {
	hash := sha256.New()
	_, err := io.Copy(hash, content)
	return [sha256.Size]byte(hash.Sum(nil)), err
}

// differing returns a file that is not in dir as it is in the layer, or "".
func differing(dir string, files map[string][sha256.Size]byte) (string, error) {
	root, err := os.OpenRoot(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return "/", nil
	}
	if err != nil {
		return "", err
	}
	defer root.Close()
	for name, want := range files {
		// A file whose directory is not there may be sound: a link in a layer below may have led it elsewhere.
		if parent, err := root.Lstat(path.Dir(name)); err != nil || !parent.IsDir() {
			continue
		}
		if info, err := root.Lstat(name); err == nil && !info.Mode().IsRegular() {
			continue
		}
		got, err := sumFile(root, name)
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.EIO) {
			return "", err
		}
		if got != want {
			return "/" + name, nil
		}
	}
	return "", nil
}

func sumFile(root *os.Root, name string) ([sha256.Size]byte, error) {
	f, err := root.Open(name)
	if err != nil {
		return [sha256.Size]byte{}, err
	}
	defer f.Close()
	return sum(f)
}
