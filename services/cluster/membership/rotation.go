package membership

import (
	"context"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/pki/revocation"
)

// A Stage is one of the three of a rotation.
type Stage string

// The stages, in order.
const (
	TrustBoth Stage = "trust-both"
	IssueNew  Stage = "issue-new"
	DropOld   Stage = "drop-old"
)

// A Rotation is the replacing of roots, which package rotation carries out.
type Rotation struct {
	// Step counts the stages of all rotations. Each member is to take the last.
	Step int64 `json:"step"`
	// Stage is "" between rotations.
	Stage Stage    `json:"stage,omitempty"`
	CAs   []string `json:"roots,omitempty"`
	// Envelopes hold a new cluster key for each controller, and KeyID names that key.
	Envelopes map[string][]byte `json:"envelopes,omitempty"`
	KeyID     string            `json:"keyID,omitempty"`
}

func (r List) controllersStep() int64 {
	step := r.Keys.Rotation.Step
	for _, m := range r.Where((*Member).InEtcd) {
		step = min(step, m.Step)
	}
	return step
}

// Due returns the members whose turn it is to take the rotation's step: the controllers one at a time, and then all others.
func (r List) Due() (names []string) {
	behind := r.Where(func(m *Member) bool { return m.Accepted() && m.Step < r.Keys.Rotation.Step })
	if i := slices.IndexFunc(behind, (*Member).InEtcd); i >= 0 {
		behind = behind[i : i+1]
	}
	for _, m := range behind {
		names = append(names, m.Name)
	}
	return names
}

// HeldUpBy returns the members that the rotation waits for, and that this controller is not in touch with.
// One controller does not restart while another is away.
func (v View) HeldUpBy() (names []string) {
	due := v.Due()
	restarting := len(due) == 1 && v.Members[due[0]].InEtcd()
	for _, m := range v.Where(func(m *Member) bool { return m.Accepted() && !v.InTouch(m.Name) }) {
		if restarting && m.InEtcd() || slices.Contains(due, m.Name) {
			names = append(names, m.Name)
		}
	}
	return names
}

// TookStep records that a member works after a step.
func (s *Store) TookStep(ctx context.Context, name string, step int64) error {
	return s.change(ctx, func(v View) (edit, error) {
		old, err := v.Named(name)
		if err != nil || step <= old.Step || step > v.Keys.Rotation.Step {
			return edit{}, err
		}
		m := *old
		m.Step = step
		return edit{members: []*Member{&m}}, nil
	})
}

// A Move is the next state of a rotation, with what is written beside it.
type Move struct {
	Rotation Rotation
	Writes   []clientv3.Op
	// EndTokens deletes all tokens.
	EndTokens bool
	// Owner, unless it is zero, replaces the owner's keys.
	Owner seed.Owner
}

// Rotate commits the move that decide returns, if that is not nil.
func (s *Store) Rotate(ctx context.Context, decide func(View) (*Move, error)) error {
	return s.change(ctx, func(v View) (edit, error) {
		move, err := decide(v)
		if move == nil || err != nil {
			return edit{}, err
		}
		if move.EndTokens {
			move.Writes = append(move.Writes, deleteTokens())
		}
		keys := v.Keys
		keys.Rotation, keys.Revocations = move.Rotation, keys.Revocations.With(revocation.List{Owner: move.Owner})
		return edit{keys: &keys, also: move.Writes}, nil
	})
}
