package cpio

import (
	"io/fs"
	"strings"
	"testing"
)

func TestAnArchiveIsInTheKernelsFormat(t *testing.T) {
	header := func(inode, mode, size, nameSize string) string {
		const zero = "00000000"
		return "070701" + inode + mode + zero + zero + "00000001" + zero +
			size + strings.Repeat(zero, 4) + nameSize + zero
	}
	want := header("00000001", "000041ed", "00000000", "00000004") + "etc\x00\x00\x00" +
		header("00000002", "00008180", "00000005", "00000006") + "etc/a\x00" + "hello\x00\x00\x00" +
		header("00000003", "0000a1ff", "00000003", "00000002") + "l\x00" + "etc\x00" +
		header("00000000", "00000000", "00000000", "0000000b") + "TRAILER!!!\x00\x00\x00\x00"
	got := Archive(
		Entry{Name: "etc", Mode: fs.ModeDir | 0o755},
		Entry{Name: "etc/a", Mode: 0o600, Data: []byte("hello")},
		Entry{Name: "l", Mode: fs.ModeSymlink | 0o777, Data: []byte("etc")},
	)
	if string(got) != want {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}
