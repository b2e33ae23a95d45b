package restore

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/api/client"
	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/cli/backups"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/cli/localcluster/lifecycle"
	"github.com/keelson-os/keelson/cli/provision"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/cli/volumes"
	"github.com/keelson-os/keelson/cli/wait"
	"github.com/keelson-os/keelson/storage/backupfile"
)

// reachTarget asks the user, and connects to the node that is to be the controller, once that has an identity.
func (r restore) reachTarget(ctx context.Context) (state.Node, *conn.Session, error) {
	known, err := r.cluster.Home.Cluster()
	if err != nil && !errors.Is(err, state.ErrNoCluster) {
		return state.Node{}, nil, err
	}
	hasCluster := err == nil
	volumes.ListAtRiskOfRestore(ctx, r.cluster, volumes.Restore{
		Claims:       r.data.claims,
		Restores:     r.data.restores,
		Named:        r.data.lacks,
		RotationStep: r.backup.Step,
		HasCluster:   hasCluster,
		NewMachine:   !hasCluster || r.Address != "",
	})
	r.data.announce(r.cluster.UI, r.OverwriteVolumes)
	isolate := r.mustIsolate(known, hasCluster)
	if r.Address != "" {
		return r.reachByAddress(ctx, known, isolate)
	}
	var node state.Node
	if hasCluster {
		node, err = r.pickController(ctx, isolate)
	} else {
		node, err = r.startLocalMachine(ctx, isolate)
	}
	if err != nil {
		return node, nil, err
	}
	s, err := r.cluster.Connect(ctx, node)
	return node, s, err
}

// mustIsolate reports whether the restore is to cut a local cluster off. A rehearsal holds the live cluster's
// credentials: for its bucket, and in its Secrets for whatever its pods work with. A local cluster that only goes
// back in time is no second copy, and stays as it is.
func (r restore) mustIsolate(known state.Cluster, hasCluster bool) bool {
	if !r.Isolate {
		return false
	}
	if !hasCluster {
		return r.Address == "" // which makes a new local machine
	}
	local, err := lifecycle.Open(r.cluster.Home)
	if err != nil {
		return known.Local // if it is local and cannot be read, the attempt to isolate it says so
	}
	ownBackup := strings.Contains(known.CAs, string(pki.CertificatesPEM(r.backup.signer)))
	if local.Isolated || ownBackup {
		return false
	}
	return r.Address == "" || r.localMachine() != nil
}

// localMachine returns the machine of the home's local cluster that has the address, or nil.
func (r restore) localMachine() *localcluster.Machine {
	local, err := lifecycle.Open(r.cluster.Home)
	if err != nil {
		return nil
	}
	for _, m := range local.Machines {
		if m.NodeAPI.String() == conn.NodeAt("", r.Address).NodeAPI {
			return m
		}
	}
	return nil
}

func (r restore) confirm(ctx context.Context, where string, isolate bool) error {
	consequence := "brings back " + backups.Describe(r.backup.Header) + ", " + where
	if r.OverwriteVolumes {
		consequence += ", and also takes the volumes that have survived back to that time"
	}
	if isolate {
		r.cluster.UI.Progress("The backup holds its cluster's credentials, so the local cluster will be cut off " +
			"from all other networks, for good. To leave it connected, pass --isolated=false.")
		consequence += ", and isolates the local cluster"
	}
	return r.cluster.UI.Confirm(ctx, consequence)
}

// confirmAndIsolate is for a machine that exists already.
func (r restore) confirmAndIsolate(ctx context.Context, where string, isolate bool) error {
	if err := r.confirm(ctx, "and loses all since, "+where, isolate); err != nil {
		return err
	}
	if !isolate {
		return nil
	}
	return lifecycle.Isolate(ctx, r.cluster)
}

// pickController returns the selected node, or else the cluster's only controller.
func (r restore) pickController(ctx context.Context, isolate bool) (state.Node, error) {
	nodes, err := r.cluster.Controllers(ctx)
	if err == nil && len(nodes) != 1 {
		err = errors.New("say which controller, with --node")
	}
	if err != nil {
		return state.Node{}, fmt.Errorf("%w; for a new machine, give its address and the code on its console", err)
	}
	return nodes[0], r.confirmAndIsolate(ctx, "in place of all that "+nodes[0].Name+" holds now", isolate)
}

// startLocalMachine makes a local cluster of one, and waits until that can take the backup.
func (r restore) startLocalMachine(ctx context.Context, isolate bool) (state.Node, error) {
	if err := lifecycle.CheckDriver(r.cluster.Home, r.Driver); err != nil {
		return state.Node{}, err
	}
	if err := r.confirm(ctx, "on a new local machine", isolate); err != nil {
		return state.Node{}, err
	}
	owner, err := r.placeholderOwner()
	if err != nil {
		return state.Node{}, err
	}
	options := lifecycle.Options{
		Controllers: 1,
		Driver:      r.Driver,
		Isolated:    isolate,
		Timeout:     wait.StartTimeout,
		Owner:       owner,
		DiskBytes:   r.data.diskBytes(),
	}
	watches, err := lifecycle.Start(ctx, r.cluster, options, placeholderConfig())
	if err != nil {
		return state.Node{}, err
	}
	watch := watches[0]
	watch.Enough = func(ctx context.Context) bool {
		_, err := r.cluster.Member(ctx, watch.Node.Name)
		return err == nil
	}
	return watch.Node, wait.Ready(ctx, r.cluster, watch)
}

// reachByAddress connects to a machine that shows a code, or that the home's bootstrap image has installed.
func (r restore) reachByAddress(
	ctx context.Context, known state.Cluster, isolate bool,
) (state.Node, *conn.Session, error) {
	node := conn.NodeAt("", r.Address)
	if m := r.localMachine(); m != nil {
		node.Kubernetes = m.Kubernetes.String() // which is a forwarded port too
	}
	if err := r.confirmAndIsolate(ctx, "on the machine at "+r.Address, isolate); err != nil {
		return node, nil, err
	}
	if r.Code != "" {
		node.Name = strings.ToLower(cmp.Or(r.Name, r.backup.Node))
		node.Secret = r.Code
		if err := r.bootstrapPlaceholder(ctx, node); err != nil {
			return node, nil, err
		}
	}
	s, err := awaitRoles(ctx, r.cluster.Home, node, cmp.Or(node.Secret, known.Secret))
	// The secret of user data ends when the home lists the node, as it does after a restore that was cut off.
	i := slices.IndexFunc(known.Nodes, func(n state.Node) bool { return n.NodeAPI == node.NodeAPI })
	if conn.IsDenied(err) && i >= 0 {
		if pinned, dialErr := r.cluster.Dial(ctx, known.Nodes[i]); dialErr == nil {
			return known.Nodes[i], pinned, nil
		}
	}
	if err != nil {
		return node, nil, err
	}
	node.Name = s.LastStatus.GetName()
	return node, s, nil
}

// placeholderConfig is that of a cluster which lasts only until the restore. Only a controller accepts a backup, so a
// blank machine gets such a cluster first. The restore keeps no backup of it.
func placeholderConfig() *config.File {
	return &config.File{Cluster: config.Cluster{Name: backupfile.Placeholder, Backups: config.Backups{Off: true}}}
}

// placeholderOwner returns the keys of the backup's owner, with this home's user as the admin.
func (r restore) placeholderOwner() (*seed.Owner, error) {
	user, err := r.cluster.Home.EnsureUser()
	if err != nil {
		return nil, err
	}
	owner := r.backup.newestOwner()
	owner.Admin = user.Leaf.RawSubjectPublicKeyInfo
	return &owner, nil
}

func (r restore) bootstrapPlaceholder(ctx context.Context, node state.Node) error {
	if err := config.CheckName(node.Name); err != nil {
		return err
	}
	owner, err := r.placeholderOwner()
	if err != nil {
		return err
	}
	bootstrap := provision.Bootstrap{Name: node.Name, Secret: rand.Text(), Config: placeholderConfig(), Owner: owner}
	return provision.GiveSeed(ctx, r.cluster.Home, node, func() ([]byte, error) {
		return provision.BootstrapSeed(r.cluster, bootstrap)
	})
}

// awaitRoles connects to a machine once it has bootstrapped its cluster. That is not the home's cluster, so the
// machine is known by its seed's secret alone, and nothing of it is pinned.
func awaitRoles(ctx context.Context, home state.Home, node state.Node, secret string) (*conn.Session, error) {
	user, err := home.Admin()
	if err != nil {
		return nil, err
	}
	var s *conn.Session
	for range retry.PollFor(ctx, wait.Interval, wait.StartTimeout) {
		s, err = connectIfMember(ctx, node, user, secret)
		if err == nil || conn.IsDenied(err) {
			break
		}
	}
	return s, conn.Named(node.NodeAPI, err)
}

func connectIfMember(ctx context.Context, node state.Node, user tls.Certificate, secret string) (*conn.Session, error) {
	ctx, cancel := context.WithTimeout(ctx, conn.CallTimeout)
	defer cancel()
	c, _, err := client.Contact(ctx, node.NodeAPI, user, secret)
	if err != nil {
		return nil, err
	}
	s, err := conn.Begin(ctx, c, node)
	if err != nil {
		return nil, err
	}
	if len(s.LastStatus.GetRoles()) == 0 {
		s.Close()
		return nil, errors.New(strings.Join(s.LastStatus.GetProblems(), "; "))
	}
	return s, nil
}
