package snapshot

const (
	// maxNames bounds the names in one set of changes, and maxWords each of its sets of inodes. Together they take
	// about 6 MiB at most.
	maxNames = 8 << 10
	maxWords = 32 << 10
)

// inodes is a set of inode numbers. A filesystem hands out neighbouring numbers, so one word holds many.
type inodes map[uint64]uint64

func (s inodes) add(inode uint64)      { s[inode/64] |= 1 << (inode % 64) }
func (s inodes) has(inode uint64) bool { return s[inode/64]&(1<<(inode%64)) != 0 }

func (s inodes) addAll(other inodes) {
	for word, bits := range other {
		s[word] |= bits
	}
}

// changes says what may differ from the table. It may also name inodes that are not the volume's.
type changes struct {
	// touched has the inodes for which silence is no proof. Those in written must be read whatever their stamps say.
	touched, written inodes
	// names has what was made, removed or renamed, by the inode of its directory.
	names     map[uint64]map[string]bool
	nameCount int
	// everywhere asks for a walk of the whole volume.
	everywhere bool
	// unwatched says that there may have been a directory on which the kernel did not report.
	unwatched bool
	// lost says that any event may be missing.
	lost bool
}

func newChanges() *changes {
	return &changes{touched: inodes{}, written: inodes{}, names: map[uint64]map[string]bool{}}
}

func (c *changes) touch(inode uint64, written bool) {
	if len(c.touched) >= maxWords && !c.touched.has(inode) {
		c.lost = true
		return
	}
	c.touched.add(inode)
	if written {
		c.written.add(inode)
	}
}

func (c *changes) name(dir uint64, name string) {
	c.touch(dir, false)
	if c.everywhere || c.names[dir][name] {
		return
	}
	if c.nameCount++; c.nameCount > maxNames {
		c.everywhere, c.names = true, map[uint64]map[string]bool{}
		return
	}
	if c.names[dir] == nil {
		c.names[dir] = map[string]bool{}
	}
	c.names[dir][name] = true
}

// add takes in changes that have no names.
func (c *changes) add(other *changes) {
	c.touched.addAll(other.touched)
	c.written.addAll(other.written)
	c.lost = c.lost || other.lost
}
