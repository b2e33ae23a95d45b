package rotate

import (
	"bytes"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/cli/access"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/keys"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/cli/wait"
)

// RecoveryKeyOptions are those of [RecoveryKey].
type RecoveryKeyOptions struct {
	CAOptions
	// KeyFile holds the present recovery key, which must vouch for the next.
	KeyFile string
}

// RecoveryKey replaces the recovery key, and with it all that the old one can get at: the disks' passphrases, and
// every CA, since a backup holds those. At the end it writes a table of the users who have access.
func RecoveryKey(ctx context.Context, cluster conn.Cluster, out io.Writer, o RecoveryKeyOptions) error {
	found, err := surveyKeys(ctx, cluster)
	if err != nil {
		return err
	}
	// The home, and not the cluster, says whether this resumes a rotation. The cluster may have finished one unseen,
	// and a second run must then make no third key.
	resumedFrom, err := cluster.Home.RecoveryRotationBegan()
	if err != nil {
		return err
	}
	step := found.controller.GetRotation().GetStep()
	if resumedFrom.IsZero() {
		step, err = replaceRecoveryKey(ctx, cluster, found.controller.GetOwnerKeys(), o)
		if err != nil {
			return err
		}
		if o.NoWait {
			cluster.UI.Progress("Run this again to follow the rest. " +
				"Until it is done, an old backup and the old key yield the CAs' keys.")
			return nil
		}
	} else {
		announceResumed(cluster.UI, resumedFrom)
	}
	if err := follow(ctx, cluster, step, o.Timeout); err != nil {
		return err
	}
	if err := awaitPassphrases(ctx, cluster); err != nil {
		return err
	}
	cluster.UI.Progress("The recovery key is replaced. The old one still opens the backups, and any copies of " +
		`disks' headers, from before. Take a new backup now, with "keelson backup".`)
	err = access.ShowActiveUsers(ctx, cluster, out, "The old key could add admins. These users have access:")
	if err != nil {
		return err
	}
	if err := cluster.Home.EndRecoveryRotation(); err != nil {
		return err
	}
	return checkResumed(resumedFrom, o.NoWait)
}

// replaceRecoveryKey gives the cluster a new key, or the one that an interrupted run has made, and then makes it the
// home's. It returns the step of the rotation of CAs that the cluster has begun.
func replaceRecoveryKey(
	ctx context.Context, cluster conn.Cluster, owner *nodev1.OwnerKeys, o RecoveryKeyOptions,
) (int64, error) {
	intermediate, err := readIntermediate(o.IntermediateFile)
	if err != nil {
		return 0, err
	}
	next, err := nextRecoveryKey(ctx, cluster, owner, o.KeyFile)
	if err != nil {
		return 0, err
	}
	step, err := conn.Call(ctx, cluster, func(ctx context.Context, s *conn.Session) (int64, error) {
		reply, err := s.Cluster().ReplaceRecoveryKey(ctx, &nodev1.ReplaceRecoveryKeyRequest{
			Signing:    next.Signing,
			Encryption: next.Encryption,
			Proof:      next.Proof,
			Authority:  intermediate,
		})
		if err != nil {
			return 0, err
		}
		now, _ := s.Status(ctx, &nodev1.StatusRequest{}) // if this fails, the next connection keeps them
		cluster.KeepRevocations(now.GetRevocations())
		return reply.GetStep(), nil
	})
	if err != nil {
		return 0, err
	}
	oldCopy, err := cluster.Home.AdoptNextRecoveryKey()
	if err != nil {
		return 0, err
	}
	cluster.UI.Progress("The new recovery key is in " + cluster.Home.RecoveryFile() + ". Keep it offline.")
	if oldCopy != "" {
		cluster.UI.Progress("The old one is in " + oldCopy + ". Keep it for as long as you keep backups from before.")
	}
	return step, nil
}

// nextRecoveryKey returns the next key, signed by the present one unless the cluster has the next already.
func nextRecoveryKey(
	ctx context.Context, cluster conn.Cluster, owner *nodev1.OwnerKeys, keyFile string,
) (seed.Handover, error) {
	next, err := cluster.Home.NextRecoveryKey()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return seed.Handover{}, err
	}
	if err == nil && bytes.Equal(next.Signing, owner.GetRecoverySigning()) {
		return next, nil
	}
	present, err := state.RecoverySigningKey(keyFile)
	if err != nil {
		return seed.Handover{}, keys.UnreadableRecoveryKey(err)
	}
	public, err := x509.MarshalPKIXPublicKey(present.Public())
	if err != nil {
		return seed.Handover{}, err
	}
	if !bytes.Equal(public, owner.GetRecoverySigning()) {
		return seed.Handover{}, fmt.Errorf("%s is not the cluster's recovery key; nothing was changed", keyFile)
	}
	const consequence = "replaces the recovery key and all CAs, voids all that those have signed, such as fixed " +
		"kubeconfigs and tokens, and restarts each controller's etcd and Kubernetes three times"
	if err := cluster.UI.Confirm(ctx, consequence); err != nil {
		return seed.Handover{}, err
	}
	next, err = cluster.Home.BeginRecoveryRotation()
	if err != nil {
		return seed.Handover{}, err
	}
	return next.SignedBy(present), nil
}

// awaitPassphrases waits until the old key opens no node's disks.
func awaitPassphrases(ctx context.Context, cluster conn.Cluster) error {
	var behind []string
	var surveyErr error
	err := wait.Within(ctx, wait.SettleTimeout, func() (bool, error) {
		var found survey
		found, surveyErr = surveyKeys(ctx, cluster)
		if conn.IsRevoked(surveyErr) {
			return false, surveyErr
		}
		behind = found.withOldPassphrase()
		return surveyErr == nil && len(behind) == 0, nil
	})
	switch {
	case !errors.Is(err, wait.ErrTimeout):
		return err
	case surveyErr != nil:
		return surveyErr
	default:
		return reason.WaitTimedOut.Wrap(fmt.Errorf(
			`the old key may still open the disks of %.500s; see "keelson status", and run this again`,
			strings.Join(behind, ", ")))
	}
}

// withOldPassphrase names the nodes whose disks a former recovery key may open. One that does not answer is among them.
func (s survey) withOldPassphrase() []string {
	var names []string
	for _, n := range s.nodes {
		hasKey := bytes.Equal(
			n.Status.GetOwnerKeys().GetRecoverySigning(),
			s.controller.GetOwnerKeys().GetRecoverySigning(),
		)
		if !hasKey || n.Status.GetProtection().GetPassphraseDue() {
			names = append(names, n.Node.Name)
		}
	}
	return names
}
