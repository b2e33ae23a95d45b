package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/api/client"
	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/api/token"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/pki/revocation"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/cli/localcluster/lifecycle"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/cli/wait"
	"github.com/keelson-os/keelson/storage/backupfile"
)

// A restore is of a backup that has been read through.
type restore struct {
	*cli
	*backupfile.Reader
	file    *os.File
	fileKey []byte
	name    string
	force   bool
	// isolated is for a local cluster that is not the backup's own.
	isolated bool
	// driver is that of a new local cluster, or "" for the default.
	driver string
	// revocations are the home's, which the restored cluster upholds.
	revocations []revocation.List
}

func (c *cli) restore() *cobra.Command {
	r := restore{cli: c}
	place := &backupPlace{cli: c}
	var authority string
	cmd := command(
		"restore FILE [ADDRESS] [CODE]",
		"Bring a cluster back from a backup, by its file or its name: on a new machine, by its address and the code on its console, or else on this home's controller",
		func(ctx context.Context, args []string) (err error) {
			if r.file, err = place.open(ctx, args[0]); err != nil {
				return err
			}
			defer r.file.Close()
			if err := r.read(strings.ToLower(authority)); err != nil {
				return fmt.Errorf("%s: %w; nothing was changed", args[0], err)
			}
			if r.name != "" && len(args) < 3 {
				return errors.New("--name is for a machine whose console shows a code; give its address and that")
			}
			if err := r.readRevocations(args[1:]); err != nil {
				return fmt.Errorf("%w; nothing was changed", err)
			}
			node, s, err := r.reach(ctx, args[1:])
			if err != nil {
				return plain(err)
			}
			defer s.Close()
			upholds := s.status.GetOwnerKeys() != nil
			if !upholds && r.newestOwner().Serial != 0 {
				return fmt.Errorf(`%s runs the first release, which would go back to the owner's former keys; `+
					`run "keelson upgrade" first`, node.Name)
			}
			if err := r.send(ctx, node, s); err != nil {
				return named(node.Name, err)
			}
			progress(node.Name + ": restarting, as the restored cluster's controller")
			if err := c.awaitReady(
				ctx,
				&watch{node: node, timeout: startTimeout, oldBoot: s.status.GetBootId()},
			); err != nil {
				return named(node.Name, err)
			}
			progress(
				`The cluster is restored. Its workers return by themselves, but need a "keelson reset" if the roots ` +
					`were rotated since the backup. Remove the nodes that are gone for good: see "keelson nodes list".`,
			)
			if !upholds {
				return c.showWhoHasAccess(
					ctx,
					"This node runs the first release, so revoke again the users, nodes and join tokens "+
						"that you have revoked since the backup. These users have access:",
				)
			}
			if !bytes.Equal(r.newestOwner().RecoverySigning, r.Owner.RecoverySigning) {
				progress(`The backup is from before the recovery key was replaced. The new key stays in force, ` +
					`but the old one yields these roots: run "keelson certs rotate".`)
			}
			return c.showWhoHasAccess(ctx, "All join tokens have ended. These users have access:")
		},
	)
	cmd.Flags().
		StringVar(&authority, "authority", "", "the hash of the authority that signed it, if this home has never known that")
	cmd.Flags().
		StringVar(&r.name, "name", "", "the new machine's name (default: that of the controller which took the backup)")
	cmd.Flags().BoolVar(&r.force, "force", false,
		"go ahead although other controllers run; they keep their data as a backup, and join again")
	cmd.Flags().BoolVar(&r.isolated, "isolated", true,
		"keep a local cluster from reaching the bucket, or anything else outside")
	cmd.Flags().StringVar(&r.driver, "driver", "", driverUsage)
	cmd.Flags().StringVar(&place.configFile, "s3", "",
		"take FILE for the name of a backup in the bucket of this configuration file")
	return c.takesRecoveryKey(cmd)
}

// open returns a file, or else fetches the backup of that name. The machine that is restored fetches nothing itself.
func (p *backupPlace) open(ctx context.Context, name string) (*os.File, error) {
	if p.configFile == "" {
		if f, err := os.Open(name); !errors.Is(err, fs.ErrNotExist) {
			return f, err
		}
		if checkBackupName(name) != nil {
			return nil, fmt.Errorf(`%s is neither a file nor the name of a backup; see "keelson backups list"`, name)
		}
	}
	if err := checkBackupName(name); err != nil {
		return nil, err
	}
	f, err := namelessFile()
	if err != nil {
		return nil, err
	}
	from := backupPlace{cli: p.forCluster(), configFile: p.configFile} // --node says where it is restored
	if err := from.fetch(ctx, name, f); err != nil {
		f.Close()
		return nil, fmt.Errorf("%s is no file here, and was not fetched: %w", name, err)
	}
	return f, nil
}

// read checks all of the backup. Anybody can encrypt to the recovery key, so it is the signer that says whose it is.
func (r *restore) read(authority string) (err error) {
	if r.Reader, err = backupfile.NewReader(fromStart(r.file)); err != nil {
		return err
	}
	key, err := state.RecoveryIdentity(r.recoveryFile())
	if err != nil {
		return unreadableKey(err)
	}
	if _, err := r.Open(key, io.Discard); err != nil {
		return err
	}
	if err := r.Restorable(); err != nil {
		return err
	}
	switch hash := token.Hash(r.Signer); {
	case authority != "" && (len(authority) < 16 || !strings.HasPrefix(hash, authority)):
		return fmt.Errorf("it is signed by the authority %.16s, and not by %s", hash, authority)
	case authority == "" && !r.home.Knows(pki.CertificatesPEM(r.Signer)):
		return fmt.Errorf(
			"it is signed by an authority that this home has never known; if you know the file to be your cluster's, pass --authority %.16s",
			hash,
		)
	}
	r.fileKey, err = backupfile.Unlock(fromStart(r.file), key)
	return err
}

// readRevocations takes those of the home that are of the backup's cluster.
func (r *restore) readRevocations(place []string) error {
	cluster, err := r.home.Cluster()
	local := len(place) == 0 && errors.Is(err, state.ErrNoCluster) || cluster.Local
	held, err := r.home.Revocations(local)
	if err != nil {
		return err
	}
	trusted, err := pki.Trust(r.CAs)
	if err != nil {
		return err
	}
	r.revocations = slices.DeleteFunc(held, func(l revocation.List) bool { return l.Verify(trusted) != nil })
	return nil
}

func (r *restore) newestOwner() seed.Owner {
	owner := r.Owner
	for _, list := range r.revocations {
		owner = list.NewestOwner(owner)
	}
	return owner
}

// reach asks the user, and returns the node that is to be the controller, once it has an identity.
func (r *restore) reach(ctx context.Context, place []string) (node state.Node, s *session, err error) {
	cluster, err := r.home.Cluster()
	absent := errors.Is(err, state.ErrNoCluster)
	if err != nil && !absent {
		return node, nil, err
	}
	r.nameClaims(ctx, !absent, absent || len(place) > 0)
	what := "brings back " + describeBackup(r.Header) + ", and loses all since, "
	isolate := r.isolates(cluster, absent, place)
	if isolate {
		what = "isolates the local cluster from every other network for good (--isolated=false does not), and " + what
	}
	switch {
	case len(place) > 0:
		node = nodeAt("", place[0])
		if err = r.confirm(ctx, what+"on the machine at "+place[0]); err == nil && isolate {
			err = r.isolateLocal(ctx)
		}
		if err == nil && len(place) == 2 {
			node.Name, node.Secret = strings.ToLower(cmp.Or(r.name, r.Node)), place[1]
			err = r.found(ctx, node)
		}
		if err == nil {
			s, err = r.meetStranger(ctx, &node, cmp.Or(node.Secret, cluster.Secret))
		}
		return node, s, err
	case absent:
		if err := lifecycle.CheckDriver(r.home, r.driver); err != nil {
			return node, nil, err
		}
		if err = r.confirm(ctx, what+"on a new local machine"); err == nil {
			node, err = r.startLocal(ctx)
		}
	default:
		var nodes []state.Node
		if nodes, err = r.controllers(ctx); err == nil && len(nodes) != 1 {
			err = errors.New("say which controller, with --node")
		}
		if err != nil {
			return node, nil, fmt.Errorf("%w; for a new machine, give its address and the code on its console", err)
		}
		node, err = nodes[0], r.confirm(ctx, what+"in place of all that "+nodes[0].Name+" holds now")
		if err == nil && isolate {
			err = r.isolateLocal(ctx)
		}
	}
	if err == nil {
		s, err = r.connect(ctx, node)
	}
	return node, s, err
}

// isolates reports whether the restore is to cut a local cluster off. A rehearsal holds the living cluster's
// credentials: for its bucket, and in its Secrets for whatever its pods work with. A local cluster that only goes
// back in time is no second copy, and stays as it is.
func (r *restore) isolates(cluster state.Cluster, absent bool, place []string) bool {
	if !r.isolated || absent {
		return r.isolated && len(place) == 0
	}
	local, err := r.local()
	if err != nil { // if it is local and cannot be read, isolateLocal says so
		return cluster.Local
	}
	if local.Isolated || strings.Contains(cluster.CAs, string(pki.CertificatesPEM(r.Signer))) {
		return false
	}
	return len(place) == 0 || slices.ContainsFunc(local.Machines, func(m *localcluster.Machine) bool {
		return m.NodeAPI.String() == nodeAt("", place[0]).NodeAPI
	})
}

func (r *restore) isolateLocal(ctx context.Context) error { return lifecycle.Isolate(ctx, r.conn()) }

// placeholder is the configuration of a cluster that lasts only until the restore, which keeps no backup of it.
func placeholder() *config.File {
	return &config.File{Cluster: config.Cluster{Name: backupfile.Placeholder, Backups: config.Backups{Off: true}}}
}

// inherit has a cluster that is founded for the restore belong to the backup's owner, with this home's user as its admin.
func (r *restore) inherit() error {
	user, err := r.home.EnsureUser()
	if err == nil {
		r.inherited = new(r.newestOwner())
		r.inherited.Admin = user.Leaf.RawSubjectPublicKeyInfo
	}
	return err
}

// found gives a machine with no seed a cluster of its own, which lasts only until the restore.
func (r *restore) found(ctx context.Context, node state.Node) error {
	if err := config.CheckName(node.Name); err != nil {
		return err
	}
	if err := r.inherit(); err != nil {
		return err
	}
	return r.give(ctx, node, func() ([]byte, error) { return r.foundingSeed(node.Name, rand.Text(), placeholder()) })
}

func (r *restore) startLocal(ctx context.Context) (state.Node, error) {
	if err := r.inherit(); err != nil {
		return state.Node{}, err
	}
	options := lifecycle.Options{
		Controllers: 1, Driver: r.driver, Isolated: r.isolated, Timeout: startTimeout, Owner: r.inherited,
	}
	watches, err := lifecycle.Start(ctx, r.conn(), options, placeholder())
	if err != nil {
		return state.Node{}, err
	}
	w := watches[0]
	w.Enough = func(ctx context.Context) bool { _, err := r.member(ctx, w.Node.Name); return err == nil }
	return w.Node, wait.Ready(ctx, r.conn(), w)
}

// meetStranger knows a node by its seed's secret alone, since it is of another cluster than this home's.
func (r *restore) meetStranger(ctx context.Context, node *state.Node, secret string) (*session, error) {
	user, err := r.home.Admin()
	if err != nil {
		return nil, err
	}
	for began := time.Now(); ; {
		call, cancel := context.WithTimeout(ctx, callTimeout)
		var s *session
		conn, _, err := client.Contact(call, node.NodeAPI, user, secret)
		if err == nil {
			s, err = begin(call, conn, *node)
		}
		if cancel(); err == nil && len(s.status.GetRoles()) > 0 {
			node.Name = s.status.GetName()
			return s, nil
		} else if s.hangUp(); err == nil {
			err = errors.New(strings.Join(s.status.GetProblems(), "; "))
		}
		if denied(err) || time.Since(began) > startTimeout || !pause(ctx) {
			return nil, named(node.NodeAPI, err)
		}
	}
}

// send has the home trust both clusters while the outcome is open, so that it reaches the node either way.
func (r *restore) send(ctx context.Context, node state.Node, s *session) error {
	unlock, err := r.home.Lock()
	if err != nil {
		return err
	}
	defer unlock()
	before, err := r.home.Cluster()
	if err != nil && !errors.Is(err, state.ErrNoCluster) {
		return err
	}
	after := before
	after.CAs, after.Nodes = before.CAs+string(r.CAs), []state.Node{node}
	for _, other := range before.Nodes {
		if other.Name != node.Name && other.NodeAPI != node.NodeAPI {
			after.Put(other)
		}
	}
	if err := r.home.Save(after); err != nil {
		return err
	}
	request := &nodev1.RestoreRequest{FileKey: r.fileKey, BootId: s.status.GetBootId(), Force: r.force}
	for _, list := range r.revocations {
		document, _ := revocation.Format.Encode(list) // it was read from JSON
		request.Revocations = append(request.Revocations, document)
	}
	stream, err := s.Recovery().Restore(ctx)
	if err == nil {
		err = sendChunks(fromStart(r.file), func(chunk []byte) error {
			request.Chunk = chunk
			defer func() { request = &nodev1.RestoreRequest{} }()
			return stream.Send(request)
		})
	}
	if err == nil {
		_, err = stream.CloseAndRecv()
	}
	switch code := status.Code(err); {
	case err == nil:
		after.CAs = string(r.CAs)
		after.Undone = authoritiesBeyond(before.Undone+before.CAs, after.CAs)
		return r.home.Save(after)
	case code == codes.Unavailable || code == codes.Canceled:
		return err
	case before.Secret+before.CAs == "":
		undone := r.home.Forget()
		return errors.Join(plain(err), undone)
	default:
		undone := r.home.Save(before)
		return errors.Join(plain(err), undone)
	}
}
