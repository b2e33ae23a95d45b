package backups

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/cli/ui"
	"github.com/keelson-os/keelson/storage/backupfile"
	"github.com/keelson-os/keelson/storage/backupset"
)

// Header names the cells of a [Backup].
const Header = "NAME PLACE AGE SIZE KEPT VOLUMES"

// A Backup is one copy of a backup, as "keelson backups list" prints it.
type Backup struct {
	Name string `json:"name"`
	// Place is a node's name, or "s3".
	Place     string    `json:"place"`
	Time      time.Time `json:"time"`
	SizeBytes int64     `json:"sizeBytes"`
	// Kept says why it stays until it is deleted. It is empty for a scheduled one.
	Kept string `json:"kept"`
	// Volumes is nil for a copy that can have none, such as one on a node. SizeBytes does not count them.
	Volumes *Volumes `json:"volumes,omitempty"`

	node state.Node
}

// Cells returns the backup's line of a table.
func (b Backup) Cells() []string {
	age := ui.Duration(time.Since(b.Time))
	return []string{b.Name, b.Place, age, ui.Size(b.SizeBytes), ui.OrDash(b.Kept), b.Volumes.cell()}
}

// A Place says where to look for backups. The zero value means the selected node, or else the cluster's members.
type Place struct {
	// ConfigFile is a configuration file whose bucket is used. That needs no cluster.
	ConfigFile string
	// Address is that of one machine, which need not be a member.
	Address string
	// Fingerprint is the temporary key of the machine at Address, if that cannot read its identity.
	Fingerprint string
}

// A store is a bucket, or some nodes' disks.
type store interface {
	// list returns the backups, oldest first. It may return some together with an error.
	list(ctx context.Context) ([]Backup, error)
	fetch(ctx context.Context, name string, out *os.File) error
	// removeAll deletes backups, and says so.
	removeAll(ctx context.Context, copies []Backup) error
}

// open returns the store of a place. A node that cannot read its identity serves its backups, but deletes none, so
// only a reader may take the machine at an address for such a stray.
func (p Place) open(cluster conn.Cluster, reading bool) store {
	if p.ConfigFile != "" {
		return bucketStore{configFile: p.ConfigFile, ui: cluster.UI, withRemains: !reading}
	}
	return nodeStore{cluster: cluster, address: p.Address, fingerprint: p.Fingerprint, allowStray: reading}
}

// List returns the backups in a place, oldest first. It may return some together with an error.
func List(ctx context.Context, cluster conn.Cluster, p Place) ([]Backup, error) {
	return p.open(cluster, true).list(ctx)
}

// Fetch copies the named backup to a file, and verifies it.
func Fetch(ctx context.Context, cluster conn.Cluster, p Place, name, path string) error {
	if err := checkName(name); err != nil {
		return err
	}
	err := Save(ctx, cluster, path, func(out *os.File) error { return p.open(cluster, true).fetch(ctx, name, out) })
	if err == nil && p.ConfigFile == "" {
		cluster.UI.Progress("A node keeps only the cluster's state. To fetch a backup with its volumes, pass --s3.")
	}
	return err
}

// Delete deletes every copy of the named backups, once the user has seen them and agreed.
func Delete(ctx context.Context, cluster conn.Cluster, p Place, names []string) error {
	s := p.open(cluster, false)
	copies, err := lookUp(ctx, s, names...)
	if err != nil {
		return err
	}
	if err := ui.WriteTable(cluster.UI.Writer(), Header, copies); err != nil {
		return err
	}
	if err := cluster.UI.Confirm(ctx, "deletes the backups above for good"); err != nil {
		return err
	}
	return s.removeAll(ctx, copies)
}

func checkName(name string) error {
	if _, ok := backupfile.Parse(name, 0); !ok {
		return fmt.Errorf(`%q is not the name of a backup; see "keelson backups list"`, name)
	}
	return nil
}

// openNamed opens a copy that was asked for by name. A signature alone would also pass an older backup.
func openNamed(f *os.File, name string) (*backupset.Set, error) {
	set, err := backupset.Open(f)
	if err == nil && set.Header.Name() != name {
		return nil, fmt.Errorf("the copy under that name is another backup, %.200q", set.Header.Name())
	}
	return set, err
}

// lookUp returns every copy of the named backups. A node that does not answer is an error only if a name is not found.
func lookUp(ctx context.Context, s store, names ...string) ([]Backup, error) {
	all, listErr := s.list(ctx)
	for _, name := range names {
		if !slices.ContainsFunc(all, func(b Backup) bool { return b.Name == name }) {
			return nil, errors.Join(fmt.Errorf(`there is no backup %q; see "keelson backups list"`, name), listErr)
		}
	}
	return slices.DeleteFunc(all, func(b Backup) bool { return !slices.Contains(names, b.Name) }), nil
}
