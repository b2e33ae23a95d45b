package snapshot

import (
	"github.com/keelson-os/keelson/storage/filetree"
	"github.com/keelson-os/keelson/storage/snapshot/catalog"
)

// A pass remembers up to maxLinks files of linkSize or more. It reads others once for each of their names.
const maxLinks, linkSize = 16 << 10, 32 << 10

// A link is a record in the delta, of a file that has other names.
type link struct {
	stamp  filetree.Stamp
	flags  uint64
	offset int64
}

// rememberLink must be called just before an entry is written to the delta.
func (p *pass) rememberLink(e catalog.Entry) {
	if e.LinkGroup == 0 || e.Size < linkSize || len(p.links) >= maxLinks {
		return
	}
	if p.links == nil {
		p.links = map[uint64]link{}
	}
	p.links[e.Stamp.Inode] = link{e.Stamp, e.Flags, p.delta.encoder.Offset()}
}

// recordLink gives an entry the data of another name of its file. That was read in this pass, so the same events count
// against both.
func (p *pass) recordLink(entry catalog.Entry, first link) error {
	entry.Flags = first.flags
	if err := p.delta.entry(entry); err != nil { // At the latest, this ends the extents that are read below.
		return err
	}
	if err := p.delta.encoder.Flush(); err != nil {
		return err
	}
	if err := p.delta.data.Flush(); err != nil {
		return err
	}
	records := catalog.NewDecoder(recordsFrom(p.delta.file, first.offset))
	if _, err := records.Next(); err != nil {
		return err
	}
	return eachExtent(records, p.delta.extent)
}
