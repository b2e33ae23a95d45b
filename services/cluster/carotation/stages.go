package carotation

import (
	"bytes"
	"context"
	"slices"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/castore"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

// ClusterKey is the one root that is no authority.
const ClusterKey = "cluster-key"

// CANames lists what can be replaced.
func CANames() []string {
	roots := []string{ClusterKey}
	for _, name := range pki.Names() {
		roots = append(roots, string(name))
	}
	return roots
}

// A Rotator commits stages, on any controller.
type Rotator struct {
	Store *membership.Store
	Etcd  clientv3.KV
	Keys  pki.Keyring
}

func successors(roots []string, intermediate []byte) (next pki.PKI, err error) {
	next = pki.PKI{}
	for _, root := range roots {
		if !slices.Contains(CANames(), root) {
			return nil, membership.Refuse(
				membership.Invalid,
				"there is no root %.32q; there are: %s",
				root,
				strings.Join(CANames(), ", "),
			)
		} else if root == ClusterKey {
			continue
		}
		if next[pki.Name(root)], err = pki.NewCA(root); err != nil {
			return nil, err
		}
	}
	if len(intermediate) == 0 {
		return next, nil
	} else if next[pki.Kubernetes] == nil {
		return nil, membership.Refuse(
			membership.Invalid,
			"only the %s authority can be the operator's, and it is not among the roots",
			string(pki.Kubernetes),
		)
	}
	if next[pki.Kubernetes], err = pki.Intermediate(intermediate); err != nil {
		return nil, membership.Refuse(membership.Invalid, "the authority is not usable: %s", err.Error())
	}
	return next, nil
}

// Begin commits the first stage. With intermediate, that becomes the Kubernetes authority.
func (r Rotator) Begin(ctx context.Context, roots []string, intermediate []byte) error {
	return r.Store.Rotate(ctx, func(v membership.View) (*membership.Move, error) {
		return r.first(ctx, v, roots, intermediate)
	})
}

// ReplaceRecoveryKey commits a new recovery key, and with it the first stage of a rotation of all roots, which any
// backup so far yields to the old key. known are the keys of the node's identity.
func (r Rotator) ReplaceRecoveryKey(ctx context.Context, known seed.Owner, h seed.Handover, intermediate []byte) error {
	return r.Store.Rotate(ctx, func(v membership.View) (*membership.Move, error) {
		old := v.Owner(known)
		if bytes.Equal(old.RecoverySigning, h.Signing) { // the answer was lost
			return nil, nil
		}
		if err := h.Verify(old); err != nil {
			return nil, membership.Refuse(membership.Denied, "%v", err)
		}
		move, err := r.first(ctx, v, CANames(), intermediate)
		if err != nil {
			return nil, err
		}
		move.Owner = membership.Succeeding(old)
		move.Owner.RecoverySigning, move.Owner.RecoveryEncryption = h.Signing, h.Encryption
		return move, nil
	})
}

// first returns the move to the first stage.
func (r Rotator) first(
	ctx context.Context, v membership.View, roots []string, intermediate []byte,
) (*membership.Move, error) {
	if roots = slices.Compact(slices.Sorted(slices.Values(roots))); len(roots) == 0 {
		return nil, membership.Refuse(membership.Invalid, "name one or more of: %s", strings.Join(CANames(), ", "))
	}
	next, err := successors(roots, intermediate)
	if err != nil {
		return nil, err
	}
	old := v.Keys.Rotation
	if old.Stage != "" {
		return nil, membership.Refuse(
			membership.Denied,
			"a rotation of %s is still under way",
			strings.Join(old.CAs, ", "),
		)
	}
	rotation := membership.Rotation{Step: old.Step + 1, Stage: membership.TrustBoth, CAs: roots}
	key := pki.NewClusterKey()
	if slices.Contains(roots, ClusterKey) {
		rotation.KeyID, rotation.Envelopes = key.ID(), map[string][]byte{}
	}
	for _, m := range v.Where((*membership.Member).InEtcd) {
		if !m.Controls() {
			return nil, membership.Refuse(membership.Denied, "%s is joining or leaving etcd; wait for that", m.Name)
		} else if rotation.KeyID == "" {
			continue
		}
		if rotation.Envelopes[m.Name], err = key.Envelope(m.Key); err != nil {
			return nil, err
		}
	}
	return r.move(ctx, rotation, func(set pki.Set) (pki.Set, error) { return set.Introduce(r.Keys, next) })
}

func (r Rotator) move(
	ctx context.Context,
	to membership.Rotation,
	change func(pki.Set) (pki.Set, error),
) (*membership.Move, error) {
	set, err := castore.Read(ctx, r.Etcd)
	if err == nil {
		set, err = change(set)
	}
	if err != nil {
		return nil, err
	}
	writes, err := castore.Writes(set)
	return &membership.Move{Rotation: to, Writes: writes}, err
}

// advance commits what follows a step, unless somebody has, or a member has not taken it.
func (r Rotator) advance(ctx context.Context, from membership.Rotation) error {
	return r.Store.Rotate(ctx, func(v membership.View) (*membership.Move, error) {
		to := v.Keys.Rotation
		if to.Step != from.Step || to.Stage != from.Stage || len(v.Due()) > 0 {
			return nil, nil
		}
		switch to.Step++; from.Stage {
		case membership.TrustBoth:
			to.Stage = membership.IssueNew
			return r.move(ctx, to, func(set pki.Set) (pki.Set, error) { return set.Switch(), nil })
		case membership.IssueNew:
			to.Stage, to.Envelopes = membership.DropOld, nil
			move, err := r.move(ctx, to, func(set pki.Set) (pki.Set, error) { return set.Drop(r.Keys) })
			if err == nil { // whoever knew the old key knew their secrets, and each names the old authority
				move.EndTokens = to.KeyID != "" || slices.Contains(to.CAs, string(pki.Node))
			}
			return move, err
		default:
			return &membership.Move{Rotation: membership.Rotation{Step: from.Step}}, nil
		}
	})
}
