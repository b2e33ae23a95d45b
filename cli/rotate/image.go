package rotate

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/power"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/image/signing"
)

// ImageKeyOptions are those of [ImageKey].
type ImageKeyOptions struct {
	// KeyFile and CertificateFile hold the operator's own next key. Without them, a key is made.
	KeyFile, CertificateFile string
	// Restart says how nodes with Secure Boot are restarted.
	Restart power.Options
}

// An imageRotation is one run of [ImageKey].
type imageRotation struct {
	ImageKeyOptions
	cluster conn.Cluster

	next signing.Key
	// resumedFrom is when the rotation began, if an earlier run began it.
	resumedFrom time.Time
	// isNew says that this run has begun the rotation.
	isNew bool
}

// ImageKey replaces the image key: first in the cluster, then in the home, and then in each node's boot files and
// firmware.
func ImageKey(ctx context.Context, cluster conn.Cluster, o ImageKeyOptions) error {
	found, err := surveyKeys(ctx, cluster)
	if err != nil {
		return err
	}
	r := &imageRotation{ImageKeyOptions: o, cluster: cluster}
	if err := r.chooseKey(ctx, found); err != nil {
		return err
	}
	if err := cluster.OnController(ctx, conn.Bounded(r.tellCluster)); err != nil {
		return err
	}
	if err := cluster.Home.SetImageKey(r.next); err != nil {
		return err
	}
	if err := r.moveNodes(ctx, found.nodes); err != nil {
		return err
	}
	cluster.UI.Progress("The image key is replaced. The new one is in image.pem, beside its certificate " +
		cluster.Home.ImageCertificateFile() + ". Make your installer images again.")
	if err := cluster.Home.EndImageRotation(); err != nil {
		return err
	}
	return checkResumed(r.resumedFrom, false)
}

// chooseKey sets the next key: that of an unfinished rotation, or the present one if a node still lacks it, or else a
// new one.
func (r *imageRotation) chooseKey(ctx context.Context, found survey) error {
	home, owner := r.cluster.Home, found.controller.GetOwnerKeys()
	unfinished, began, err := home.NextImageKey()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// Another home may have replaced the unfinished rotation's key meanwhile.
	if err == nil && !signing.HasKey(unfinished.Certificate, owner.GetFormerImages()...) {
		r.next, r.resumedFrom = unfinished, began
		announceResumed(r.cluster.UI, began)
		return r.checkSameKey()
	}
	present, err := home.ImageKey()
	if err == nil && signing.HasKey(present.Certificate, owner.GetImage()) && r.anyHasFormerKey(ctx, found.nodes) {
		r.next = present
		r.cluster.UI.Progress("A node still has a former image key. This updates that node, and makes no new key.")
		return r.checkSameKey()
	}
	return r.begin(ctx, owner)
}

// begin makes or reads a new key, and saves it once the user has agreed.
func (r *imageRotation) begin(ctx context.Context, owner *nodev1.OwnerKeys) error {
	next, err := state.NewImageKey(r.KeyFile, r.CertificateFile)
	if err != nil {
		return err
	}
	if signing.HasKey(next.Certificate, owner.GetImage()) ||
		signing.HasKey(next.Certificate, owner.GetFormerImages()...) {
		return fmt.Errorf("%s is the image key already, or has been", r.KeyFile)
	}
	const consequence = "voids the updates and installer images that the old image key has signed, " +
		"and all join tokens, and restarts each node that has Secure Boot"
	if err := r.cluster.UI.Confirm(ctx, consequence); err != nil {
		return err
	}
	r.next, r.isNew = next, true
	return r.cluster.Home.BeginImageRotation(next)
}

// checkSameKey refuses to finish a rotation to one key, when the user has asked for another.
func (r *imageRotation) checkSameKey() error {
	if r.KeyFile == "" {
		return nil
	}
	given, err := state.NewImageKey(r.KeyFile, r.CertificateFile)
	if err != nil {
		return err
	}
	if !given.Equal(r.next.PrivateKey) {
		return errors.New("that is to another key; run this without --image-key first, to finish it")
	}
	return nil
}

// anyHasFormerKey reports whether a node that answers still boots with a former key. An old installer image may have
// installed it.
func (r *imageRotation) anyHasFormerKey(ctx context.Context, nodes []conn.Answer) bool {
	return slices.ContainsFunc(nodes, func(n conn.Answer) bool {
		former := n.Status.GetOwnerKeys().GetFormerImages()
		if len(former) == 0 || !hasBootFiles(n.Status) {
			return false
		}
		var keys *nodev1.GetBootKeysResponse
		// The rotation itself reports a node that fails here.
		_ = r.cluster.On(ctx, n.Node, func(ctx context.Context, s *conn.Session) (err error) {
			keys, err = s.Machine().GetBootKeys(ctx, &nodev1.GetBootKeysRequest{})
			return err
		})
		trusting, _ := firmwareOf(keys).Trusting(former...)
		return len(trusting) > 0 || len(keys.GetStaleFiles()) > 0 || keys.GetUnfinished()
	})
}

// tellCluster makes the next key the cluster's.
func (r *imageRotation) tellCluster(ctx context.Context, s *conn.Session) error {
	request := &nodev1.ReplaceImageKeyRequest{PublicKey: r.next.Certificate.RawSubjectPublicKeyInfo}
	_, err := s.Cluster().ReplaceImageKey(ctx, request)
	if status.Code(err) == codes.InvalidArgument || (conn.IsDenied(err) && r.isNew) {
		// The cluster has not taken that key, and never will, so there is nothing to resume.
		endErr := r.cluster.Home.EndImageRotation()
		return errors.Join(conn.Plain(err), endErr)
	}
	if err != nil {
		return err
	}
	now, err := s.Status(ctx, &nodev1.StatusRequest{})
	if err != nil {
		return err
	}
	r.cluster.KeepRevocations(now.GetRevocations())
	return nil
}

// moveNodes moves each node to the next key. It goes past a node that is unreachable or needs its operator.
func (r *imageRotation) moveNodes(ctx context.Context, nodes []conn.Answer) error {
	var skipped []error
	for _, n := range nodes {
		if n.Status.GetOwnerKeys() == nil {
			skipped = append(skipped, fmt.Errorf("%s is unreachable, or cannot read its state", n.Node.Name))
			continue
		}
		err := r.cluster.On(ctx, n.Node, r.moveNode)
		if _, ok := errors.AsType[skippedError](err); ok {
			skipped = append(skipped, err)
			continue
		}
		// Any other failure may be the next machine's too, so it ends the run.
		if err != nil {
			return fmt.Errorf("%w\nno further node was touched; run this again to go on", err)
		}
		r.cluster.UI.Progress(n.Node.Name + ": has only the new image key")
	}
	if err := errors.Join(skipped...); err != nil {
		return fmt.Errorf(
			"%w\nthe old key may still start these machines; run this again to give them the new one",
			err,
		)
	}
	return nil
}
