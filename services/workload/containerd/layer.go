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
	} else if !verifier.Verified() {
		return fmt.Errorf("the blob %.19s %w", want, errWrongDigest)
	}
	return nil
}

// sums returns those of the regular files that a layer leaves, by their clean paths.
func sums(blob io.Reader) (map[string][sha256.Size]byte, error) {
	plain, err := compression.DecompressStream(blob)
	if err != nil {
		return nil, err
	}
	defer plain.Close()
	files := map[string][sha256.Size]byte{}
	for archive := tar.NewReader(plain); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files, nil
		} else if err != nil {
			return nil, err
		}
		name := path.Clean("/" + header.Name)[1:]
		dir, base := path.Split(name)
		if delete(
			files,
			dir+strings.TrimPrefix(base, ".wh."),
		); header.Typeflag == tar.TypeReg &&
			!strings.Contains("/"+name, "/.wh.") {
			if files[name], err = sum(archive); err != nil {
				return nil, err
			}
		}
	}
}

func sum(content io.Reader) ([sha256.Size]byte, error) {
	hash := sha256.New()
	_, err := io.Copy(hash, content)
	return [sha256.Size]byte(hash.Sum(nil)), err
}

// differing returns a file that is not in dir as it is in the layer, or "". It gives the benefit of the doubt to a file whose
// folder is not there: a link in a layer below may have led it elsewhere.
func differing(dir string, files map[string][sha256.Size]byte) (string, error) {
	root, err := os.OpenRoot(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return "/", nil
	} else if err != nil {
		return "", err
	}
	defer root.Close()
	for name, want := range files {
		if folder, err := root.Lstat(path.Dir(name)); err != nil || !folder.IsDir() {
			continue
		}
		if info, err := root.Lstat(name); err == nil && !info.Mode().IsRegular() {
			continue
		}
		var got [sha256.Size]byte
		f, err := root.Open(name)
		if err == nil {
			got, err = sum(f)
			f.Close()
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.EIO) {
			return "", err
		} else if got != want {
			return "/" + name, nil
		}
	}
	return "", nil
}
