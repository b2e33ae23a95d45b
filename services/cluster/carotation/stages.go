package carotation

import (
	"crypto/ecdsa"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

// ClusterKey is the name by which a rotation replaces the cluster key, which it can do as it replaces a CA.
const ClusterKey = "cluster-key"

// CANames lists all that a rotation can replace: the cluster key and the CAs.
func CANames() []string {
	names := []string{ClusterKey}
	for _, name := range pki.Names() {
		names = append(names, string(name))
	}
	return names
}

// firstStage returns the start of a rotation, and the CAs that are to replace the named ones. If intermediate is given,
// it becomes the Kubernetes CA.
func firstStage(list membership.List, names []string, intermediate []byte) (membership.Rotation, pki.PKI, error) {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	successors, err := newCAs(names, intermediate)
	if err != nil {
		return membership.Rotation{}, nil, err
	}
	if err := checkCanBegin(list); err != nil {
		return membership.Rotation{}, nil, err
	}
	rotation := membership.Rotation{Step: list.Keys.Rotation.Step + 1, Stage: membership.TrustBoth, CAs: names}
	if !slices.Contains(names, ClusterKey) {
		return rotation, successors, nil
	}
	key := pki.NewClusterKey()
	rotation.KeyID, rotation.Envelopes = key.ID(), map[string][]byte{}
	for _, m := range list.Where((*membership.Member).InEtcd) {
		envelope, err := key.Envelope(m.Key)
		if err != nil {
			return membership.Rotation{}, nil, err
		}
		rotation.Envelopes[m.Name] = envelope
	}
	return rotation, successors, nil
}

func checkCanBegin(list membership.List) error {
	if current := list.Keys.Rotation; current.Stage != "" {
		return membership.RefuseAs(membership.Denied, reason.RotationInProgress,
			"a rotation of %s is still under way", strings.Join(current.CAs, ", "))
	}
	for _, m := range list.Where((*membership.Member).InEtcd) {
		if !m.RunsControlPlane() {
			return membership.Refuse(membership.Denied, "%s is joining or leaving etcd; wait for that", m.Name)
		}
	}
	return nil
}

func newCAs(names []string, intermediate []byte) (pki.PKI, error) {
	choices := strings.Join(CANames(), ", ")
	if len(names) == 0 {
		return nil, membership.Refuse(membership.Invalid, "name one or more of: %s", choices)
	}
	cas := pki.PKI{}
	for _, name := range names {
		if !slices.Contains(CANames(), name) {
			return nil, membership.Refuse(membership.Invalid, "there is no CA %.32q; there are: %s", name, choices)
		}
		if name == ClusterKey {
			continue
		}
		ca, err := pki.NewCA(name)
		if err != nil {
			return nil, err
		}
		cas[pki.Name(name)] = ca
	}
	if len(intermediate) == 0 {
		return cas, nil
	}
	if cas[pki.Kubernetes] == nil {
		return nil, membership.Refuse(membership.Invalid,
			"only the %s CA can be the operator's, and this rotation does not replace it", pki.Kubernetes)
	}
	ca, err := pki.Intermediate(intermediate)
	if err != nil {
		return nil, membership.Refuse(membership.Invalid, "the CA is not usable: %v", err)
	}
	cas[pki.Kubernetes] = ca
	return cas, nil
}

// nextStage returns the state that follows one which every member has taken. After the last stage, that is the end.
func nextStage(r membership.Rotation) membership.Rotation {
	switch r.Stage {
	case membership.TrustBoth:
		r.Stage = membership.IssueNew
	case membership.IssueNew:
		r.Stage, r.Envelopes = membership.DropOld, nil
	default:
		return membership.Rotation{Step: r.Step} // Members have nothing to do for the end.
	}
	r.Step++
	return r
}

// casAt returns the CAs for the second or the third stage, given those of the stage before.
func casAt(stage membership.Stage, before pki.Set, keys pki.Keyring) (pki.Set, error) {
	if stage == membership.IssueNew {
		return before.Switch(), nil
	}
	return before.Drop(keys)
}

// deletesTokens reports whether the join tokens go at the start of a stage. Whoever knew the old cluster key could read
// their secrets, and each of them names the old node CA.
func deletesTokens(r membership.Rotation) bool {
	return r.Stage == membership.DropOld && (r.KeyID != "" || slices.Contains(r.CAs, string(pki.Node)))
}

// podsAffected reports whether a rotation replaces a CA that pods use, or that signs their tokens.
func podsAffected(r membership.Rotation) bool {
	return slices.ContainsFunc(r.CAs, func(name string) bool {
		return name != ClusterKey && name != string(pki.Node) && name != string(pki.Etcd)
	})
}

// secretsAt returns what a controller is to hold at a stage, given what it holds and the CAs in etcd. The result is the
// same if it already holds that. own is the controller's key, which opens its envelope.
func secretsAt(
	r membership.Rotation, secrets pki.Secrets, cas pki.Set, name string, own *ecdsa.PrivateKey,
) (pki.Secrets, error) {
	secrets.CAs = pki.Set{pki.Node: cas[pki.Node], pki.Etcd: cas[pki.Etcd]}
	if r.KeyID == "" {
		return secrets, nil
	}
	// ClusterKey seals, and OtherKey only opens. The new key comes as OtherKey, and changes places at the second stage.
	switched := secrets.ClusterKey.ID() == r.KeyID
	if !switched && secrets.OtherKey == nil {
		key, err := pki.OpenEnvelope(own, r.Envelopes[name])
		if err != nil {
			return pki.Secrets{}, err
		}
		secrets.OtherKey = key
	}
	if !switched && r.Stage != membership.TrustBoth {
		secrets.ClusterKey, secrets.OtherKey = secrets.OtherKey, secrets.ClusterKey
	}
	if r.Stage == membership.DropOld {
		secrets.OtherKey = nil
	}
	return secrets, nil
}
