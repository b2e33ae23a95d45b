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

// A Tree is a directory of unpacked packages, with /bin, /sbin and /lib merged into /usr.
type Tree struct {
	Dir      string
	Packages []Package
	// Owners gives the package of each file, by its path within Dir.
	Owners map[string]string
}

// Unpack returns a tree of the packages under cache/name, which it reuses if it holds just those.
// The packages' files are kept in cache/debs, which can serve as a source.
func Unpack(ctx context.Context, cache, name string, packages []Package) (*Tree, error) {
	key := sha256.New()
	for _, p := range packages {
		key.Write([]byte(p.SHA256))
	}
	t := &Tree{Dir: filepath.Join(cache, name), Packages: packages, Owners: map[string]string{}}
	// This file is written last, so a tree that has it is complete.
	ownersFile := filepath.Join(t.Dir, fmt.Sprintf("%x.json", key.Sum(nil)))
	if owners, err := ownersFormat.Load(ownersFile); err == nil {
		t.Owners = owners
		return t, nil
	}
	// All downloads come first, so that one which fails does not cost the last tree and what is kept in it.
	debs := filepath.Join(cache, debsDir)
	if err := os.MkdirAll(debs, 0o755); err != nil {
		return nil, err
	}
	contents := make([][]byte, len(packages))
	for i, p := range packages {
		data, err := p.content(ctx, debs)
		if err != nil {
			return nil, &packageError{p.Pin(), err}
		}
		contents[i] = data
	}
	if err := t.fill(contents); err != nil {
		return nil, err
	}
	return t, ownersFormat.Save(ownersFile, t.Owners)
}

// fill replaces the tree's directory with the content of its packages' files.
func (t *Tree) fill(contents [][]byte) error {
	if err := os.RemoveAll(t.Dir); err != nil {
		return err
	}
	if err := os.MkdirAll(t.Dir, 0o755); err != nil {
		return err
	}
	root, err := os.OpenRoot(t.Dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for _, dir := range mergedDirs() {
		if err := root.MkdirAll("usr/"+dir, 0o755); err != nil {
			return err
		}
		if err := root.Symlink("usr/"+dir, dir); err != nil {
			return err
		}
	}
	for i, p := range t.Packages {
		if err := t.extract(root, p.Package, contents[i]); err != nil {
			return &packageError{p.Pin(), err}
		}
	}
	return nil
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
		}
		if err != nil {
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
		// The link is made relative, so that it stays inside the tree.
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
	args = append([]string{"--library-path", libraries, filepath.Join(t.Dir, program)}, args...)
	cmd := exec.CommandContext(ctx, filepath.Join(libraries, Loader), args...)
	cmd.Env = []string{"LC_ALL=C"}
	return cmd
}

// Run runs a program as [Tree.Command] does. An error quotes its output.
func (t *Tree) Run(ctx context.Context, program string, args ...string) error {
	if out, err := t.Command(ctx, program, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", path.Base(program), err, out)
	}
	return nil
}
