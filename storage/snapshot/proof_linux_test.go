package snapshot

import (
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/storage/filetree"
	"github.com/keelson-os/keelson/storage/snapshot/catalog"
)

func TestAFileIsSparedOnlyWithProof(t *testing.T) {
	cases := map[string]struct {
		flags  uint64
		change func(*pass, *catalog.Entry)
		want   bool
	}{
		"settled":              {settled, func(*pass, *catalog.Entry) {}, true},
		"settled and held":     {settled, func(p *pass, _ *catalog.Entry) { p.changes.touch(7, false) }, true},
		"settled, events lost": {settled, func(p *pass, _ *catalog.Entry) { p.changes.lost = true }, true},
		"a long write ends":    {settled, func(p *pass, _ *catalog.Entry) { p.changes.touch(7, true) }, false},
		"the clock was ahead":  {settled, func(_ *pass, old *catalog.Entry) { old.Stamp.Ctime++ }, false},
		"another inode":        {settled, func(_ *pass, old *catalog.Entry) { old.Stamp.Inode++ }, false},
		"silent":               {watched, func(*pass, *catalog.Entry) {}, true},
		"held or closed":       {watched, func(p *pass, _ *catalog.Entry) { p.changes.touch(7, false) }, false},
		"events lost":          {watched, func(p *pass, _ *catalog.Entry) { p.changes.lost = true }, false},
		"read in its own tick": {unproven, func(*pass, *catalog.Entry) {}, false},
		"a name was unwatched": {watched, func(p *pass, old *catalog.Entry) {
			p.changes.unwatched, old.LinkGroup = true, 7
		}, false},
	}
	for name, c := range cases {
		stamp := filetree.Stamp{Inode: 7, Size: largeFile, Mtime: 1, Ctime: 1}
		p := &pass{capture: &capture{started: time.Now()}, changes: newChanges(), spool: &scratch{}}
		old := catalog.Entry{Stamp: stamp, Flags: c.flags}
		c.change(p, &old)
		if got := p.proven(&old, stamp); got != c.want {
			t.Errorf("%s: spared is %v", name, got)
		}
	}
}

func TestAStampIsBelievedOnlyIfItIsOldAndTheFileClean(t *testing.T) {
	r := newRig(t)
	r.write("file", random(4096))
	tree := must(filetree.Open(r.dirs[0], r.state))
	defer tree.Close()
	file := must(tree.OpenFile("file"))
	defer file.Close()
	c := &capture{keepsTimes: hasProofs(), settle: settleTime, started: time.Now()}
	expect := func(what string, age time.Duration, want uint64) {
		t.Helper()
		if !c.keepsTimes {
			want = unproven
		}
		if got := c.proofFor(file, filetree.Stamp{Ctime: time.Now().Add(-age).UnixNano() | 1}); got != want {
			t.Errorf("%s: the flags are %d, want %d", what, got, want)
		}
	}
	check(file.Sync())
	expect("of this tick", -900*time.Millisecond, unproven)
	expect("recent", 5*time.Second, watched)
	expect("from before the clock was set back", -time.Hour, watched)
	expect("old", time.Hour, settled)
	data := mapFile(r.path("file"))
	data[0]++
	expect("old, with a dirty page", time.Hour, watched)
	check(unix.Munmap(data))
}
