package membership

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/pki/revocation"
	"github.com/keelson-os/keelson/base/release"
)

// A Readmission is an admin's request to take a machine back under a new key.
type Readmission struct {
	Name, MachineID string
	// OldKey is revoked, and NewKey takes its place. Both are in PKIX DER.
	OldKey, NewKey []byte
	// Release is what the machine runs.
	Release release.Release
	// Roles and Group are the admin's choice, and may be empty.
	Roles []string
	Group string
	// UsualRoles and UsualGroup hold where the admin has not chosen, for a machine that is not listed any more.
	UsualRoles []string
	UsualGroup string
	// Compared says that the admin has seen NewKey on the machine's console. Nothing else tells the machine from a
	// copy of its disk, which has the old key, the name and the machine's ID too.
	Compared bool
	// Platform must be able to work with Settings, which are the cluster's.
	Platform config.Platform
	Settings config.Kubernetes
	// By is the ID of the admin.
	By string
}

// Readmit makes a machine's new key a member's, and revokes its old one, in one change. It may be repeated, also with
// another new key if the machine has lost the first.
func (s *Store) Readmit(ctx context.Context, r Readmission) (*Member, error) {
	if err := r.normalise(); err != nil {
		return nil, err
	}
	var readmitted *Member
	err := s.change(ctx, func(v View) (edit, error) {
		e, err := v.readmit(r, s.cluster.Kubernetes.PodCIDRs)
		if err == nil {
			readmitted = e.members[0]
		}
		return e, err
	})
	if err != nil {
		return nil, err
	}
	return readmitted, nil
}

func (r *Readmission) normalise() error {
	if err := checkApplicant(r.Name, r.MachineID, r.NewKey); err != nil {
		return err
	}
	if _, err := pki.ParsePublicKey(r.OldKey); err != nil {
		return Refuse(Invalid, "the machine's old key is not usable: %v", err)
	}
	if len(r.Roles) == 0 {
		return nil
	}
	roles, err := config.ParseRoles(r.Roles)
	if err != nil {
		return Refuse(Invalid, "%v", err)
	}
	r.Roles = roles
	return nil
}

// readmit returns an edit with the one member.
func (v View) readmit(r Readmission, podRanges []string) (edit, error) {
	if !v.isActive(r.By) {
		return edit{}, errCallerRevoked
	}
	if err := v.checkKeys(r); err != nil {
		return edit{}, err
	}
	m, err := v.placeFor(r, podRanges)
	if err != nil {
		return edit{}, err
	}
	if len(r.Roles) > 0 {
		m.Roles = r.Roles
	}
	m.Group, m.Platform = cmp.Or(r.Group, m.Group), r.Platform
	if err := v.CheckPlatform(&m, r.Settings); err != nil {
		return edit{}, err
	}
	if err := v.checkControllerLimit(&m); err != nil {
		return edit{}, err
	}
	if err := v.checkVersion(&m, r.Release.OrFirst()); err != nil {
		return edit{}, err
	}
	// Whoever holds a member's key is that member already, and gains nothing by a new one.
	if !r.Compared && v.Accepts(r.Name, r.OldKey) == nil && v.Accepts(r.Name, r.NewKey) == nil {
		return edit{}, RefuseAs(Denied, reason.KeyNotCompared,
			"the new key of %s has not been compared with the one on its console", r.Name)
	}
	keys := v.Keys
	for _, key := range [][]byte{r.OldKey, m.Key} {
		if !bytes.Equal(key, r.NewKey) {
			keys.Revocations = keys.Revocations.With(revocation.List{Nodes: []string{revocation.Digest(key)}})
		}
	}
	if v.Accepts(r.Name, r.NewKey) == nil {
		m.Key, m.Step = r.NewKey, v.controllersStep()
	}
	return edit{members: []*Member{&m}, keys: &keys}, nil
}

// checkKeys refuses a key that is not new, and keeps a readmission from revoking another member's key.
func (l List) checkKeys(r Readmission) error {
	if bytes.Equal(r.NewKey, r.OldKey) || slices.Contains(l.Keys.Revocations.Nodes, revocation.Digest(r.NewKey)) {
		return Refuse(Denied, "the new key of %s has been in use before; it makes another when it restarts", r.Name)
	}
	for _, m := range l.Members {
		if m.Name != r.Name && (bytes.Equal(m.Key, r.OldKey) || bytes.Equal(m.Key, r.NewKey)) {
			return RefuseAs(Denied, reason.NodeCloned, "this machine holds the key of %s", m.Name)
		}
	}
	return nil
}

// placeFor returns the machine's entry if it is still listed, or else a new one.
func (v View) placeFor(r Readmission, podRanges []string) (Member, error) {
	listed := v.Members[r.Name]
	if listed == nil || listed.Leaving || listed.MachineID != r.MachineID {
		m := Member{Name: r.Name, MachineID: r.MachineID, Key: r.NewKey, Roles: r.UsualRoles, Group: r.UsualGroup}
		if len(m.Roles) == 0 {
			m.Roles = []string{config.Worker}
		}
		var err error
		m.Index, err = v.freeIndex(&m, podRanges)
		return m, err
	}
	switch {
	case listed.InEtcd():
		return Member{}, Refuse(Unsafe, `%s is a member of etcd; run "keelson nodes remove %[1]s" first`, r.Name)
	case v.Reaches(r.Name) && !bytes.Equal(listed.Key, r.OldKey):
		return Member{}, RefuseAs(Denied, reason.NodeCloned,
			"%s is connected under another key, so one of the two machines is a copy; "+
				`if that is the connected one, run "keelson nodes remove %[1]s" first`, r.Name)
	}
	return *listed, nil
}
