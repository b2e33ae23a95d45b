package membership

import (
	"context"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/pki/revocation"
)

// A Stage is one of the three stages of a rotation.
type Stage string

// The stages, in order.
const (
	TrustBoth Stage = "trust-both"
	IssueNew  Stage = "issue-new"
	DropOld   Stage = "drop-old"
)

// A Rotation is the state of the replacement of CAs or of the cluster key, which package carotation carries out.
type Rotation struct {
	// Step counts the stages of all rotations so far. Every member has to reach it.
	Step int64 `json:"step"`
	// Stage is "" between rotations.
	Stage Stage `json:"stage,omitempty"`
	// CAs names what is being replaced.
	CAs []string `json:"roots,omitempty"`
	// Envelopes hold the new cluster key, encrypted to each controller's own key. KeyID names the new key.
	Envelopes map[string][]byte `json:"envelopes,omitempty"`
	KeyID     string            `json:"keyID,omitempty"`
}

// controllersStep returns the last step that all controllers have taken. A new member starts there, since any of them
// may have signed its certificate.
func (l List) controllersStep() int64 {
	step := l.Keys.Rotation.Step
	for _, m := range l.Where((*Member).InEtcd) {
		step = min(step, m.Step)
	}
	return step
}

// Due returns the members whose turn it is to take the rotation's step: the controllers one at a time, and then all
// the others at once.
func (l List) Due() []string {
	var names []string
	for _, m := range l.Where((*Member).Accepted) {
		if m.Step >= l.Keys.Rotation.Step {
			continue
		}
		if m.InEtcd() {
			return []string{m.Name}
		}
		names = append(names, m.Name)
	}
	return names
}

// HeldUpBy returns the members that the rotation waits for, and to which this controller has no connection.
// While it is a controller's turn that includes every other controller, since a step restarts etcd.
func (v View) HeldUpBy() []string {
	due := v.Due()
	controllersTurn := len(due) == 1 && v.Members[due[0]].InEtcd()
	var names []string
	for _, m := range v.Where((*Member).Accepted) {
		needed := slices.Contains(due, m.Name) || (controllersTurn && m.InEtcd())
		if needed && !v.Reaches(m.Name) {
			names = append(names, m.Name)
		}
	}
	return names
}

// TookStep records that a member has taken a step, and works again. It ignores a step that is old or not yet begun.
func (s *Store) TookStep(ctx context.Context, name string, step int64) error {
	return s.change(ctx, func(v View) (edit, error) {
		old, err := v.Named(name)
		if err != nil {
			return edit{}, err
		}
		if step <= old.Step || step > v.Keys.Rotation.Step {
			return edit{}, nil
		}
		m := *old
		m.Step = step
		return edit{members: []*Member{&m}}, nil
	})
}

// A Transition is the next state of a rotation, with what is written in the same transaction.
type Transition struct {
	Rotation     Rotation
	Writes       []clientv3.Op
	DeleteTokens bool
	// Owner, unless it is zero, replaces the owner's keys.
	Owner seed.Owner
}

// Rotate commits the transition that decide returns, unless that is nil. It calls decide again if another change to the
// membership comes first.
func (s *Store) Rotate(ctx context.Context, decide func(View) (*Transition, error)) error {
	return s.change(ctx, func(v View) (edit, error) {
		next, err := decide(v)
		if next == nil || err != nil {
			return edit{}, err
		}
		keys := v.Keys
		keys.Rotation = next.Rotation
		keys.Revocations = keys.Revocations.With(revocation.List{Owner: next.Owner})
		e := edit{keys: &keys, also: next.Writes}
		if next.DeleteTokens {
			e.allTokensEnd = endRotation
		}
		return e, nil
	})
}
