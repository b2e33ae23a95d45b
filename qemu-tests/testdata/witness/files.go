package main

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

func fill(dir string, mib int) {
	check(os.Chdir(dir))
	write := func(name string, size int) {
		data := make([]byte, size)
		rand.Read(data)
		check(os.MkdirAll(filepath.Dir(name), 0o755))
		check(os.WriteFile(name, data, 0o644))
	}
	write("large", mib<<20)
	write("empty", 0)
	for i := range 200 {
		write(fmt.Sprintf("small/%d/%d", i%7, i), i*50)
	}
	for _, name := range []string{"-", " ", "line\nbreak", "\xff\xfe", "é\\:*?", "...", strings.Repeat("n", 255)} {
		write("names/"+name, 10)
	}
	write(strings.Repeat("deep/", 100)+"end", 10)

	sparse := must(os.Create("sparse"))
	must(sparse.WriteAt([]byte("between two holes"), 100<<20))
	check(sparse.Truncate(200 << 20))
	check(sparse.Close())

	check(os.Link("small/1/1", "names/another"))
	check(os.Symlink("/state", "absolute"))
	check(os.Symlink("../../../../../etc/hosts", "outside"))
	check(os.Symlink("nowhere", "dangling"))
	check(os.Lchown("dangling", 7, 8))
	check(unix.Mkfifo("fifo", 0o640))
	check(os.Mkdir("shared", 0o755))

	check(os.Chown("small/2/2", 1234, 4321))
	check(unix.Chmod("small/2/2", 0o6751))
	check(unix.Chmod("small/3/3", 0))
	check(unix.Chmod("shared", 0o3770))
	check(unix.Setxattr("large", "user.origin", []byte("\x00\xffbinary"), 0))
	check(unix.Setxattr("small", "user.empty", nil, 0))
	check(os.Chtimes("small", time.Time{}, time.Unix(-86400, 123456789)))
	check(os.Chtimes("large", time.Time{}, time.Unix(1<<32, 1)))
	check(os.Chown(".", 99, 98))
	check(unix.Chmod(".", 0o2775))
	unix.Sync()
}

func list(dir string) {
	check(os.Chdir(dir))
	firstNames := map[uint64]string{}
	check(filepath.Walk(".", func(path string, info fs.FileInfo, err error) error {
		check(err)
		stat := info.Sys().(*syscall.Stat_t)
		fmt.Printf("%q %o %d:%d %d %q", path, stat.Mode, stat.Uid, stat.Gid, stat.Mtim, attributes(path))
		if first, linked := firstNames[stat.Ino]; linked {
			fmt.Printf(" is %q", first)
		}
		firstNames[stat.Ino] = path
		switch info.Mode().Type() {
		case fs.ModeSymlink:
			fmt.Printf(" -> %q", must(os.Readlink(path)))
		case 0:
			fmt.Printf(" %d bytes, %d links, %s", stat.Size, stat.Nlink, content(path))
		}
		fmt.Println()
		return nil
	}))
}

// content returns where a file has data, and a hash of that.
func content(path string) string {
	f, sum := must(os.Open(path)), sha256.New()
	defer f.Close()
	var ranges []int64
	for end := int64(0); ; {
		start, err := f.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return fmt.Sprintf("%d %.8x", ranges, sum.Sum(nil))
		}
		check(err)
		end = must(f.Seek(start, unix.SEEK_HOLE))
		must(io.Copy(sum, io.NewSectionReader(f, start, end-start)))
		ranges = append(ranges, start, end)
	}
}

func attributes(path string) (all []string) {
	buffer := make([]byte, 4096)
	names := string(buffer[:must(unix.Llistxattr(path, buffer))])
	for name := range strings.FieldsFuncSeq(names, func(r rune) bool { return r == 0 }) {
		all = append(all, name+"="+string(buffer[:must(unix.Lgetxattr(path, name, buffer))]))
	}
	slices.Sort(all)
	return all
}
