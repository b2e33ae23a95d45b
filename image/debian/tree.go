package debian

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"pault.ag/go/debian/deb"

	"github.com/keelson-os/keelson/base/atomicfile"
)

var ownersFormat = atomicfile.Format[map[string]string]{Name: "keelson-debian-tree", Version: 1}

// A Tree is a folder of unpacked packages, with /bin, /sbin and /lib merged into /usr.
type Tree struct {
	Dir      string
	Packages []Package
	// Owners gives the package of each file, by its path within Dir.
	Owners map[string]string
}

// Unpack returns a tree of the packages under cache/name, which it reuses if it
// can. The packages' files are kept in cache/debs, which can serve as a source.
func Unpack(ctx context.Context, cache, name string, packages []Package) (*Tree, error) {
	key := sha256.New()
	for _, p := range packages {
		key.Write([]byte(p.SHA256))
	}
	t := &Tree{Dir: filepath.Join(cache, name), Packages: packages}
	done := filepath.Join(t.Dir, fmt.Sprintf("%x.json", key.Sum(nil)))
	var err error
	if t.Owners, err = ownersFormat.Load(done); err == nil {
		return t, nil
	}
	t.Owners = map[string]string{}
	if err := os.RemoveAll(t.Dir); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(t.Dir, 0o755); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(filepath.Join(cache, "debs"), 0o755); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(t.Dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	for _, dir := range mergedDirs() {
		if err := root.MkdirAll("usr/"+dir, 0o755); err != nil {
			return nil, err
		}
		if err := root.Symlink("usr/"+dir, dir); err != nil {
			return nil, err
		}
	}
	for _, p := range packages {
		data, err := p.content(ctx, filepath.Join(cache, "debs"))
		if err == nil {
			err = t.extract(root, p.Package, data)
		}
		if err != nil {
			return nil, fmt.Errorf("%s %s: %w", p.Package, p.Version, err)
		}
	}
	return t, ownersFormat.Save(done, t.Owners)
}

func mergedDirs() []string { return []string{"bin", "sbin", "lib", "lib64"} }

// merged returns an archive's path relative to the tree, under usr where it belongs there.
func merged(name string) string {
	name = strings.TrimPrefix(path.Clean("/"+name), "/")
	if top, _, _ := strings.Cut(name, "/"); slices.Contains(mergedDirs(), top) {
		return "usr/" + name
	}
	return name
}

// content returns the package's file, checked against the index.
func (p Package) content(ctx context.Context, dir string) ([]byte, error) {
	file := filepath.Join(dir, fmt.Sprintf("%s_%.16s.deb", p.Package, p.SHA256))
	matches := func(data []byte) bool { return fmt.Sprintf("%x", sha256.Sum256(data)) == p.SHA256 }
	if data, err := os.ReadFile(file); err == nil && matches(data) {
		return data, nil
	}
	err := p.fetch(ctx, file)
	data, _ := os.ReadFile(file)
	if err == nil && !matches(data) {
		err = errors.New("the file does not have the hash that the index gives")
	}
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(file))
	}
	return data, nil
}

func (t *Tree) extract(root *os.Root, name string, data []byte) error {
	archive, err := deb.Load(bytes.NewReader(data), name)
	if err != nil {
		return err
	}
	defer archive.Close()
	for {
		header, err := archive.Data.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if header.Typeflag == tar.TypeDir {
			continue
		}
		target := merged(header.Name)
		t.Owners[target] = name
		if err := root.MkdirAll(path.Dir(target), 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		// Two packages may ship one path, as /bin/x and /usr/bin/x.
		if err := place(root, target, header, archive.Data); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
}

func place(root *os.Root, target string, header *tar.Header, content io.Reader) error {
	switch header.Typeflag {
	case tar.TypeLink:
		return root.Link(merged(header.Linkname), target)
	case tar.TypeSymlink:
		destination := header.Linkname
		if !path.IsAbs(destination) {
			destination = path.Join(path.Dir(header.Name), destination)
		}
		// Relative, so that it stays inside the tree.
		relative, err := filepath.Rel(path.Dir(target), merged(destination))
		if err != nil || merged(destination) == target {
			return err
		}
		return root.Symlink(relative, target)
	default:
		data, err := io.ReadAll(content)
		if err != nil {
			return err
		}
		if err := root.RemoveAll(target); err != nil {
			return err
		}
		return root.WriteFile(target, data, header.FileInfo().Mode().Perm()|0o600)
	}
}

// Libraries is where a tree keeps shared libraries.
const Libraries = "usr/lib/x86_64-linux-gnu"

// Loader is the name of the dynamic linker.
const Loader = "ld-linux-x86-64.so.2"

// Command runs a program of the tree with the tree's libraries, so that the
// result does not depend on what the host has installed.
func (t *Tree) Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	libraries := filepath.Join(t.Dir, Libraries)
	cmd := exec.CommandContext(
		ctx,
		filepath.Join(libraries, Loader),
		append([]string{"--library-path", libraries, filepath.Join(t.Dir, program)}, args...)...)
	cmd.Env = []string{"LC_ALL=C"}
	return cmd
}

// Run runs such a command. An error quotes its output.
func (t *Tree) Run(ctx context.Context, program string, args ...string) error {
	if out, err := t.Command(ctx, program, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", path.Base(program), err, out)
	}
	return nil
}
