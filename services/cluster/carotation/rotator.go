package carotation

import (
	"bytes"
	"context"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/castore"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

// A Rotator commits the stages of rotations to etcd. Any controller may use it.
type Rotator struct {
	Store *membership.Store
	Etcd  clientv3.KV
	Keys  pki.Keyring
}

// Begin starts a rotation of some of [CANames]. If intermediate is given, it becomes the Kubernetes CA.
func (r Rotator) Begin(ctx context.Context, names []string, intermediate []byte) error {
	return r.Store.Rotate(ctx, func(v membership.View) (*membership.Transition, error) {
		return r.first(ctx, v, names, intermediate)
	})
}

// ReplaceRecoveryKey commits a new recovery key. In the same transaction it starts a rotation of everything, because
// the old key opens every earlier backup, and so the CAs in it. known are the owner's keys in the node's identity.
func (r Rotator) ReplaceRecoveryKey(ctx context.Context, known seed.Owner, h seed.Handover, intermediate []byte) error {
	return r.Store.Rotate(ctx, func(v membership.View) (*membership.Transition, error) {
		old := v.Owner(known)
		if bytes.Equal(old.RecoverySigning, h.Signing) { // The caller missed the answer, and asks again.
			return nil, nil
		}
		if err := h.Verify(old); err != nil {
			return nil, membership.Refuse(membership.Denied, "%v", err)
		}
		next, err := r.first(ctx, v, CANames(), intermediate)
		if err != nil {
			return nil, err
		}
		next.Owner = membership.WithNextSerial(old)
		next.Owner.RecoverySigning, next.Owner.RecoveryEncryption = h.Signing, h.Encryption
		return next, nil
	})
}

func (r Rotator) first(
	ctx context.Context, v membership.View, names []string, intermediate []byte,
) (*membership.Transition, error) {
	rotation, successors, err := firstStage(v.List, names, intermediate)
	if err != nil {
		return nil, err
	}
	return r.transition(ctx, rotation, func(cas pki.Set) (pki.Set, error) { return cas.Introduce(r.Keys, successors) })
}

// advance commits what follows a stage. It does nothing if that has been done, or if a member has not taken the stage.
func (r Rotator) advance(ctx context.Context, from membership.Rotation) error {
	to := nextStage(from)
	change := func(cas pki.Set) (pki.Set, error) { return casAt(to.Stage, cas, r.Keys) }
	return r.Store.Rotate(ctx, func(v membership.View) (*membership.Transition, error) {
		current := v.Keys.Rotation
		if current.Step != from.Step || current.Stage != from.Stage || len(v.Due()) > 0 {
			return nil, nil
		}
		if to.Stage == "" {
			return &membership.Transition{Rotation: to}, nil
		}
		return r.transition(ctx, to, change)
	})
}

// transition returns the move to a stage, with the writes that change the CAs in etcd.
func (r Rotator) transition(
	ctx context.Context, to membership.Rotation, change func(pki.Set) (pki.Set, error),
) (*membership.Transition, error) {
	before, err := castore.Read(ctx, r.Etcd)
	if err != nil {
		return nil, err
	}
	after, err := change(before)
	if err != nil {
		return nil, err
	}
	writes, err := castore.Writes(after)
	if err != nil {
		return nil, err
	}
	return &membership.Transition{Rotation: to, Writes: writes, DeleteTokens: deletesTokens(to)}, nil
}
