package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/spf13/cobra"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/cli/state"
)

// A recoveryRotation is one run of "keys rotate recovery".
type recoveryRotation struct {
	*cli
	authority string
	noWait    bool
	timeout   time.Duration
}

func (c *cli) rotateRecoveryKey() *cobra.Command {
	r := &recoveryRotation{cli: c, timeout: 2 * time.Hour}
	const short = "Replace the recovery key, the disks' passphrases and all roots; run it again to resume"
	cmd := command("recovery", short, r.run)
	cmd.Flags().StringVar(&r.authority, "authority", "", `as for "certs rotate"`)
	cmd.Flags().BoolVar(&r.noWait, "no-wait", false, "return once the cluster has the new key")
	cmd.Flags().Var((*duration)(&r.timeout), "timeout", "how long to wait; the rotation goes on regardless")
	return c.takesRecoveryKey(cmd)
}

func (r *recoveryRotation) run(ctx context.Context, _ []string) error {
	_, controller, err := r.surveyKeys(ctx)
	if err != nil {
		return err
	}
	step := controller.GetRotation().GetStep()
	// The cluster may be done before this has seen it, and a second run must then make no third key.
	began, err := r.home.RecoveryRotationBegan()
	if err != nil {
		return err
	}
	if !began.IsZero() {
		announceResumed(began)
	} else if step, err = r.begin(ctx, controller.GetOwnerKeys()); err != nil {
		return err
	} else if r.noWait {
		progress("Run this again to follow the rest. Until it is done, an old backup and the old key yield the roots.")
		return nil
	}
	if err := r.followRotation(ctx, step, r.timeout); err != nil {
		return err
	}
	if err := r.awaitPassphrases(ctx); err != nil {
		return err
	}
	progress("The recovery key is replaced. The old one still opens the backups, and any copies of disks' headers, " +
		`from before. Take a new backup now, with "keelson backup".`)
	if err := r.showWhoHasAccess(ctx, "The old key could add admins. These users have access:"); err != nil {
		return err
	}
	if err := r.home.EndRecoveryRotation(); err != nil {
		return err
	}
	return checkResumed(began, r.noWait)
}

// begin gives the cluster a new key, or the one that an interrupted run has made, and returns the rotation's step.
func (r *recoveryRotation) begin(ctx context.Context, cluster *nodev1.OwnerKeys) (step int64, err error) {
	request := &nodev1.ReplaceRecoveryKeyRequest{}
	if r.authority != "" {
		if request.Authority, err = readAuthority(r.authority); err != nil {
			return 0, err
		}
	}
	next, err := r.handover(ctx, cluster)
	if err != nil {
		return 0, err
	}
	request.Signing, request.Encryption, request.Proof = next.Signing, next.Encryption, next.Proof
	err = r.onController(ctx, bounded(func(ctx context.Context, s *session) error {
		reply, err := s.Cluster().ReplaceRecoveryKey(ctx, request)
		if step = reply.GetStep(); err == nil {
			now, _ := s.Status(ctx, &nodev1.StatusRequest{}) // or else the next connection tells
			r.keepRevocations(now.GetRevocations())
		}
		return err
	}))
	if err != nil {
		return 0, err
	}
	kept, err := r.home.AdoptNextRecoveryKey()
	if err != nil {
		return 0, err
	}
	progress("The new recovery key is in " + r.home.RecoveryFile() + ". Keep it offline.")
	if kept != "" {
		progress("The old one is in " + kept + ". Keep it for as long as you keep backups from before.")
	}
	return step, nil
}

// handover returns the next key, with the proof of the present one unless the cluster has the next already.
func (r *recoveryRotation) handover(ctx context.Context, cluster *nodev1.OwnerKeys) (seed.Handover, error) {
	next, err := r.home.NextRecoveryKey()
	if err == nil && bytes.Equal(next.Signing, cluster.GetRecoverySigning()) {
		return next, nil
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return next, err
	}
	present, keyErr := state.RecoverySigningKey(r.recoveryFile())
	if keyErr != nil {
		return next, unreadableKey(keyErr)
	}
	if public, _ := x509.MarshalPKIXPublicKey(present.Public()); !bytes.Equal(public, cluster.GetRecoverySigning()) {
		return next, fmt.Errorf("%s is not the cluster's recovery key; nothing was changed", r.recoveryFile())
	}
	const consequence = "replaces the recovery key and all roots, voids all that those have signed, such as fixed " +
		"kubeconfigs and tokens, and restarts each controller's etcd and Kubernetes three times"
	if err := r.confirm(ctx, consequence); err != nil {
		return next, err
	}
	next, err = r.home.BeginRecoveryRotation()
	return next.SignedBy(present), err
}

// awaitPassphrases waits until the old key opens no node's disks.
func (r *recoveryRotation) awaitPassphrases(ctx context.Context) error {
	for began := time.Now(); ; {
		nodes, controller, err := r.surveyKeys(ctx)
		var behind []string
		for _, m := range nodes {
			own := m.status.GetOwnerKeys().GetRecoverySigning()
			if !bytes.Equal(own, controller.GetOwnerKeys().GetRecoverySigning()) ||
				m.status.GetProtection().GetPassphraseDue() {
				behind = append(behind, m.node.Name)
			}
		}
		if err == nil && len(behind) == 0 {
			return nil
		}
		if revoked(err) || time.Since(began) > settleTimeout || !pause(ctx) {
			return cmp.Or(err, fmt.Errorf(`the old key may still open the disks of %.500s; see "keelson status", `+
				"and run this again", strings.Join(behind, ", ")))
		}
	}
}
