package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/storage/backupfile"
	"github.com/keelson-os/keelson/storage/bucket"
)

type backupRow struct {
	Name string `json:"name"`
	// Place is a node's name, or "s3".
	Place     string    `json:"place"`
	Time      time.Time `json:"time"`
	SizeBytes int64     `json:"sizeBytes"`
	// Kept says why it stays until it is deleted. It is empty for a scheduled one.
	Kept string `json:"kept"`

	node state.Node
}

func (r backupRow) cells() []string {
	return []string{r.Name, r.Place, brief(time.Since(r.Time)), size(r.SizeBytes), orDash(r.Kept)}
}

func openBucket(configFile string) (*bucket.Bucket, error) {
	f, err := readConfig(configFile)
	if err != nil {
		return nil, err
	}
	switch s3 := f.Cluster.Backups.S3; {
	case s3 == nil:
		return nil, fmt.Errorf("%s has no backups.s3", configFile)
	case s3.SecretKey.Hidden():
		return nil, fmt.Errorf("%s has a mark in place of backups.s3.secretKey; put the key there", configFile)
	default:
		return bucket.Open(*s3, http.ProxyFromEnvironment)
	}
}

// A backupPlace is where backups are looked for: in a bucket, on the machine at an address, or else on the members.
type backupPlace struct {
	*cli
	configFile, address string
	// strays lets the machine at the address be one that cannot prove who it is.
	strays bool
}

func (p *backupPlace) addTo(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().
		StringVar(&p.configFile, "s3", "", "go to the bucket of this configuration file, which needs no cluster")
	cmd.Flags().StringVar(&p.address, "at", "", "go to the machine at this address, such as one that has been removed")
	cmd.MarkFlagsMutuallyExclusive("s3", "at")
	return cmd
}

// addToReader is addTo for the commands that a node serves even without its identity.
func (p *backupPlace) addToReader(cmd *cobra.Command) *cobra.Command {
	p.addTo(cmd).Flags().StringVar(&p.stray.fingerprint, "fingerprint", "",
		"with --at, the temporary key on the console of a node that cannot read its identity")
	cmd.MarkFlagsMutuallyExclusive("s3", "fingerprint")
	return cmd
}

// reach takes the machine of --at for a stray if it has no key of the cluster's.
func (p *backupPlace) reach(ctx context.Context, node state.Node) (*session, error) {
	if p.address == "" && p.stray.fingerprint != "" {
		return nil, errors.New("--fingerprint needs --at")
	}
	s, err := p.connect(ctx, node)
	if err == nil || p.address == "" || !p.strays || revoked(err) {
		return s, err
	}
	user, userErr := p.home.Admin()
	if userErr != nil {
		return nil, err
	}
	p.stray.address = p.address
	s, strayErr := p.dialStray(ctx, user)
	if strayErr != nil && plain(strayErr).Error() != plain(err).Error() {
		return nil, errors.Join(plain(err), plain(strayErr))
	}
	return s, strayErr
}

func (c *cli) backups() *cobra.Command {
	p, to := &backupPlace{cli: c, strays: true}, ""
	list := report("list", "List the scheduled and the kept backups, oldest first", "NAME PLACE AGE SIZE KEPT",
		func(ctx context.Context, _ []string) ([]backupRow, error) { return p.list(ctx) })
	save := func(ctx context.Context, args []string) error {
		name := args[0]
		if err := checkBackupName(name); err != nil {
			return err
		}
		return c.saveBackup(ctx, cmp.Or(to, name), false, func(out io.Writer) error { return p.fetch(ctx, name, out) })
	}
	fetch := command("fetch NAME", "Copy one of them to a file, and verify it", save)
	fetch.Flags().StringVar(&to, "to", "", "the file (default: NAME)")
	members := &backupPlace{cli: c}
	remove := command("delete NAME...", "Delete some of them for good", members.delete)
	parent := &cobra.Command{Use: "backups", Short: "Get at the backups that controllers take by themselves"}
	return group(parent, p.addToReader(list), p.addToReader(fetch), members.addTo(remove))
}

func checkBackupName(name string) error {
	if _, ok := backupfile.Parse(name, 0); !ok {
		return fmt.Errorf(`%q is not the name of a backup; see "keelson backups list"`, name)
	}
	return nil
}

// list may return some rows together with an error.
func (p *backupPlace) list(ctx context.Context) (rows []backupRow, err error) {
	if p.configFile != "" {
		b, err := openBucket(p.configFile)
		if err != nil {
			return nil, err
		}
		all, err := b.List(ctx)
		for _, e := range all {
			rows = append(rows, backupRow{Name: e.Name, Place: "s3", Time: e.Time, SizeBytes: e.Size})
		}
		return rows, err
	}
	needed, others, err := p.holders(ctx)
	if err != nil {
		return nil, err
	}
	nodes := slices.Concat(needed, others)
	found, errs := make([][]backupRow, len(nodes)), make([]error, len(nodes))
	var asking errgroup.Group
	asking.SetLimit(maxAtOnce)
	for i, node := range nodes {
		asking.Go(func() error {
			found[i], errs[i] = p.listOn(ctx, node)
			return nil
		})
	}
	_ = asking.Wait() // each node has its own error
	for _, err := range errs[len(needed):] {
		if err != nil {
			progress("A worker was not asked for its backups: " + err.Error())
		}
	}
	rows = slices.Concat(found...)
	slices.SortStableFunc(rows, func(a, b backupRow) int { return a.Time.Compare(b.Time) })
	return rows, errors.Join(errs[:len(needed)]...)
}

// holders returns the nodes that must answer, and the workers that are in touch, which may have been controllers once.
func (p *backupPlace) holders(ctx context.Context) (needed, others []state.Node, err error) {
	if p.address != "" {
		return []state.Node{nodeAt("", p.address)}, nil, nil
	}
	if p.node != "" {
		needed, err = p.targets(ctx)
		return needed, nil, err
	}
	members, err := p.listNodes(ctx, nil)
	if err != nil {
		return nil, nil, err
	}
	cluster, err := p.cluster()
	if err != nil {
		return nil, nil, err
	}
	for _, m := range members {
		if m.Etcd != "" {
			needed = append(needed, cluster.Node(m.Name))
		} else if m.State == "connected" {
			others = append(others, cluster.Node(m.Name))
		}
	}
	return needed, others, nil
}

func (p *backupPlace) listOn(ctx context.Context, node state.Node) (rows []backupRow, err error) {
	s, err := p.reach(ctx, node)
	if err != nil {
		return nil, named(cmp.Or(node.Name, p.address), err)
	}
	defer s.Close()
	node.Name = cmp.Or(node.Name, s.status.GetName())
	place := cmp.Or(node.Name, p.address)
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	reply, err := s.Recovery().ListBackups(ctx, &nodev1.ListBackupsRequest{})
	for _, b := range reply.GetBackups() {
		rows = append(rows, backupRow{b.GetName(), place, b.GetTime().AsTime(), b.GetSizeBytes(), b.GetKept(), node})
	}
	return rows, named(place, err)
}

// lookUp returns every copy of the named backups, or an error if one has none.
func (p *backupPlace) lookUp(ctx context.Context, names ...string) ([]backupRow, error) {
	rows, err := p.list(ctx)
	for _, name := range names {
		if !slices.ContainsFunc(rows, func(r backupRow) bool { return r.Name == name }) {
			return nil, errors.Join(fmt.Errorf(`there is no backup %q; see "keelson backups list"`, name), err)
		}
	}
	return slices.DeleteFunc(rows, func(r backupRow) bool { return !slices.Contains(names, r.Name) }), nil
}

func (p *backupPlace) fetch(ctx context.Context, name string, out io.Writer) error {
	if p.configFile != "" {
		b, err := openBucket(p.configFile)
		if err != nil {
			return err
		}
		return b.Get(ctx, name, out)
	}
	node := nodeAt("", p.address) // which is reached only once, since the user may have to compare its key
	if p.address == "" {
		rows, err := p.lookUp(ctx, name)
		if err != nil {
			return err
		}
		node = rows[0].node
	}
	s, err := p.reach(ctx, node)
	if err != nil {
		return named(cmp.Or(node.Name, p.address), err)
	}
	defer s.Close()
	stream, err := s.Recovery().FetchBackup(ctx, &nodev1.FetchBackupRequest{Name: name})
	return named(cmp.Or(node.Name, p.address), copyChunks(out, stream, err))
}

func (p *backupPlace) delete(ctx context.Context, names []string) error {
	rows, err := p.lookUp(ctx, names...)
	if err != nil {
		return err
	}
	if err := writeTable(os.Stderr, "NAME PLACE AGE SIZE KEPT", rows); err != nil {
		return err
	}
	if err := p.confirm(ctx, "deletes the backups above for good"); err != nil {
		return err
	}
	for _, row := range rows {
		if err := p.deleteOne(ctx, row); err != nil {
			return err
		}
		progress(row.Place + ": deleted " + row.Name)
	}
	return nil
}

func (p *backupPlace) deleteOne(ctx context.Context, row backupRow) error {
	if p.configFile != "" {
		b, err := openBucket(p.configFile)
		if err != nil {
			return err
		}
		return b.Remove(ctx, row.Name)
	}
	return p.on(ctx, row.node, bounded(func(ctx context.Context, s *session) error {
		_, err := s.Recovery().DeleteBackup(ctx, &nodev1.DeleteBackupRequest{Name: row.Name})
		if status.Code(err) == codes.Unimplemented {
			return fmt.Errorf("it runs %s, which cannot delete a backup; upgrade it first", s.status.GetVersion())
		}
		return err
	}))
}
