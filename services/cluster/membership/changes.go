package membership

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/api/client"
	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/pki/revocation"
	"github.com/keelson-os/keelson/base/release"
	"github.com/keelson-os/keelson/network/ranges"
)

const maxMachineIDLength = 64

// An Applicant is a machine that asks to join.
type Applicant struct {
	Name, MachineID string
	// Key is in PKIX DER.
	Key     []byte
	Release release.Release
	// Roles narrow those of the token, unless they are empty.
	Roles []string
	// Platform must be able to work with Settings, which are the cluster's.
	Platform config.Platform
	Settings config.Kubernetes
}

// Admit adds a machine that has proved a token's secret to the members. A refusal does not count as a use of the token.
// A machine that is a member already, and only missed the answer, gets the same answer again.
func (s *Store) Admit(ctx context.Context, tokenID string, a Applicant) (*Member, error) {
	if err := checkApplicant(a.Name, a.MachineID, a.Key); err != nil {
		return nil, err
	}
	var admitted *Member
	err := s.change(ctx, func(v View) (edit, error) {
		admitted = v.Accepts(a.Name, a.Key)
		if admitted != nil {
			return edit{}, nil
		}
		token, err := s.token(ctx, tokenID)
		if err != nil {
			return edit{}, err
		}
		applicant := Member{Name: a.Name, MachineID: a.MachineID, Key: a.Key, Roles: a.Roles, Platform: a.Platform}
		admitted, err = v.newMember(applicant, token, s.cluster.Kubernetes.PodCIDRs)
		if err != nil {
			return edit{}, err
		}
		if err := v.checkVersion(admitted, a.Release.OrFirst()); err != nil {
			return edit{}, err
		}
		if err := v.CheckPlatform(admitted, a.Settings); err != nil {
			return edit{}, err
		}
		token.Used++
		return edit{members: []*Member{admitted}, tokens: []Token{token}}, nil
	})
	if err != nil {
		return nil, err
	}
	return admitted, nil
}

func checkApplicant(name, machineID string, key []byte) error {
	_, badKey := pki.ParsePublicKey(key)
	if err := errors.Join(config.CheckName(name), badKey); err != nil {
		return Refuse(Invalid, "the machine's name or key is not usable: %v", err)
	}
	if len(machineID) > maxMachineIDLength {
		return Refuse(Invalid, "the machine's ID is longer than %d bytes", maxMachineIDLength)
	}
	// A node's name goes into a server's certificate, from the same CA as the apiserver's.
	reserved := []string{"kubernetes", "localhost", layout.APIServerAlias, client.ServerName}
	if slices.Contains(reserved, name) {
		return Refuse(Invalid, "the name %s is reserved for the cluster's own servers", name)
	}
	return nil
}

// newMember completes an applicant's entry from its token, or says why it cannot join.
func (l List) newMember(m Member, token Token, podRanges []string) (*Member, error) {
	if err := token.check(); err != nil {
		return nil, err
	}
	for _, role := range m.Roles {
		if !slices.Contains(token.Roles, role) {
			return nil, Refuse(Denied,
				"the Node document of %s has the role %s, which the token %s does not grant", m.Name, role, token.ID)
		}
	}
	if len(m.Roles) == 0 {
		m.Roles = token.Roles
	}
	index, err := l.freeIndex(&m, podRanges)
	if err != nil {
		return nil, err
	}
	m.Index, m.Group, m.Step = index, token.Group, l.controllersStep()
	if err := l.checkControllerLimit(&m); err != nil {
		return nil, err
	}
	return &m, nil
}

// freeIndex returns the lowest [Member.Index] that is not in use. It refuses a newcomer whose name or key is taken.
func (l List) freeIndex(newcomer *Member, podRanges []string) (int, error) {
	taken := map[int]bool{}
	for _, m := range l.Members {
		switch {
		case m.Name == newcomer.Name && m.Leaving:
			return 0, RefuseAs(Denied, reason.NodeNameTaken,
				"the name %s is taken by a node that is still being removed", m.Name)
		case m.Name == newcomer.Name:
			return 0, RefuseAs(Denied, reason.NodeNameTaken,
				`the name %s is taken by another machine; if that is gone, run "keelson nodes remove %[1]s"`, m.Name)
		case bytes.Equal(m.Key, newcomer.Key):
			return 0, RefuseAs(Denied, reason.NodeCloned,
				"this machine holds the key of %s; a clone needs an empty disk", m.Name)
		}
		taken[m.Index] = true
	}
	index := 0
	for taken[index] {
		index++
	}
	if index >= ranges.Capacity(ranges.Parse(podRanges)) {
		return 0, Refuse(Denied,
			"the pod range %s has room for %d nodes, and is full", strings.Join(podRanges, ", "), index)
	}
	return index, nil
}

func (l List) checkControllerLimit(changed *Member) error {
	others := l.Where(func(m *Member) bool { return m.Has(config.Controller) && m.Name != changed.Name })
	if changed.Has(config.Controller) && len(others) >= config.MaxControllers {
		return Refuse(Denied, "the cluster has %d controllers, which is the limit", config.MaxControllers)
	}
	return nil
}

// SetRoles records a member's roles. It refuses to demote a controller that etcd cannot do without, and to
// promote a worker whose version does not fit.
func (s *Store) SetRoles(ctx context.Context, name string, roles []string) error {
	roles, err := config.ParseRoles(roles)
	if err != nil {
		return Refuse(Invalid, "%v", err)
	}
	return s.change(ctx, func(v View) (edit, error) { return v.setRoles(name, roles) })
}

func (v View) setRoles(name string, roles []string) (edit, error) {
	old, err := v.Named(name)
	if err != nil {
		return edit{}, err
	}
	if old.Leaving {
		return edit{}, Refuse(Denied, "%s is being removed", name)
	}
	m := *old
	m.Roles = roles
	if old.Has(config.Controller) && !m.Has(config.Controller) {
		if err := v.checkLeaveEtcd(name); err != nil {
			return edit{}, err
		}
	}
	if runs, known := v.releases[name]; known && m.Has(config.Controller) && !old.Has(config.Controller) {
		if err := v.checkVersion(&m, runs); err != nil {
			return edit{}, err
		}
	}
	if err := v.checkControllerLimit(&m); err != nil {
		return edit{}, err
	}
	return edit{members: []*Member{&m}}, nil
}

// Remove records that a member is to leave, and revokes its key. With dryRun it only checks that the member may leave.
func (s *Store) Remove(ctx context.Context, name string, dryRun bool) error {
	return s.change(ctx, func(v View) (edit, error) {
		e, err := v.remove(name)
		if dryRun {
			return edit{}, err
		}
		return e, err
	})
}

func (v View) remove(name string) (edit, error) {
	old, err := v.Named(name)
	if err != nil {
		return edit{}, err
	}
	if old.Leaving {
		return edit{}, nil
	}
	if err := v.checkLeaveEtcd(name); err != nil {
		return edit{}, err
	}
	keys := v.Keys
	keys.Revocations = keys.Revocations.With(revocation.List{Nodes: []string{revocation.Digest(old.Key)}})
	return edit{members: []*Member{old.leaving()}, keys: &keys}, nil
}
