package membership

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/pki/revocation"
)

// maxFormerImages is how many former image keys are remembered. The very first always is.
const maxFormerImages = 8

// Owner returns the owner's newest keys, given those in the node's identity.
func (l List) Owner(known seed.Owner) seed.Owner { return l.Keys.Revocations.NewestOwner(known) }

// signRevocations signs the revocations in keys that are about to be written. keys may be nil.
func (s *Store) signRevocations(keys *Keys) error {
	if keys == nil || keys.Revocations.Empty() {
		return nil
	}
	ca, err := s.secrets.CA(pki.Node)
	if err != nil {
		return err
	}
	keys.Revocations, err = keys.Revocations.SignedBy(ca)
	return err
}

// keysWithRevoked returns the keys with more revocations, and with the users whom those name set to revoked.
func (l List) keysWithRevoked(owner []byte, revoked revocation.List) Keys {
	keys := l.Keys
	keys.Users = slices.Clone(l.Users(owner))
	keys.Revocations = keys.Revocations.With(revoked)
	for i, u := range keys.Users {
		if slices.Contains(revoked.Users, revocation.Digest(u.ID)) {
			keys.Users[i].Revoked = true
		}
	}
	return keys
}

// keysListingAllRevoked returns keys whose revocations also name the users whom the first release revoked, since that
// release kept no such list. It returns nil if there is nobody to add.
func (l List) keysListingAllRevoked() *Keys {
	var all revocation.List
	for _, u := range l.Keys.Users {
		if u.Revoked {
			all.Users = append(all.Users, revocation.Digest(u.ID))
		}
	}
	full := len(l.Keys.Revocations.Users) == revocation.Limit // A full list has dropped some on purpose.
	if full || all.Beyond(l.Keys.Revocations).Empty() {
		return nil
	}
	keys := l.Keys
	keys.Revocations = keys.Revocations.With(all)
	return &keys
}

// removedBy returns the members whose keys are revoked, and that are not leaving yet.
func (l List) removedBy(revoked revocation.List) []*Member {
	return l.Where(func(m *Member) bool {
		return !m.Leaving && slices.Contains(revoked.Nodes, revocation.Digest(m.Key))
	})
}

// WithRevocations returns the list of a backup, with the revocations applied that were made since it was taken.
func (l List) WithRevocations(owner []byte, revoked revocation.List) List {
	missing := revoked.Beyond(l.Keys.Revocations)
	l.Members = maps.Clone(l.Members)
	for _, m := range l.removedBy(missing) {
		l.Members[m.Name] = m.leaving()
	}
	l.Keys = l.keysWithRevoked(owner, missing)
	return l
}

// RevokeUser ends a user's access, and revokes the tokens that they made. It returns the user and those tokens' IDs.
// With an admin it also revokes the tokens whose creator is not known, since that admin may have made them.
func (s *Store) RevokeUser(ctx context.Context, owner []byte, name string) (User, []string, error) {
	var user User
	var revoked []Token
	err := s.change(ctx, func(v View) (edit, error) {
		users := v.Users(owner)
		i := slices.IndexFunc(users, func(u User) bool { return u.Name == name })
		if i < 0 {
			return edit{}, Refuse(NotFound, `there is no user %.64q; see "keelson users list"`, name)
		}
		user = users[i]
		keys := v.keysWithRevoked(owner, revocation.List{Users: []string{revocation.Digest(user.ID)}})
		if !slices.ContainsFunc(keys.Users, User.isActiveAdmin) {
			return edit{}, Refuse(Unsafe, "%s is the last admin; add another first", name)
		}
		var err error
		revoked, err = s.orphanedTokens(ctx, List{Keys: keys}, user.Role == Admin)
		return edit{keys: &keys, tokens: revoked}, err
	})
	if err != nil {
		return User{}, nil, err
	}
	more, err := s.revokeOrphanedTokens(ctx, user.Role == Admin)
	return user, append(idsOf(revoked), more...), err
}

// orphanedTokens returns one batch of the valid tokens whose creators are revoked, each set to revoked.
// With unknownToo, those whose creator was not recorded are among them.
func (s *Store) orphanedTokens(ctx context.Context, list List, unknownToo bool) ([]Token, error) {
	all, err := s.Tokens(ctx)
	if err != nil {
		return nil, err
	}
	var batch []Token
	for _, t := range all {
		orphaned := unknownToo
		if t.Creator != "" {
			orphaned = !list.isActive(t.Creator)
		}
		if orphaned && t.check() == nil && len(batch) < maxBatch {
			t.Revoked = true
			batch = append(batch, t)
		}
	}
	return batch, nil
}

// revokeOrphanedTokens revokes them batch by batch, and returns their IDs.
func (s *Store) revokeOrphanedTokens(ctx context.Context, unknownToo bool) ([]string, error) {
	var ids []string
	for {
		var batch []Token
		err := s.change(ctx, func(v View) (edit, error) {
			var err error
			batch, err = s.orphanedTokens(ctx, v.List, unknownToo)
			return edit{tokens: batch}, err
		})
		if err != nil || len(batch) == 0 {
			return ids, err
		}
		ids = append(ids, idsOf(batch)...)
	}
}

func idsOf(tokens []Token) []string {
	var ids []string
	for _, t := range tokens {
		ids = append(ids, t.ID)
	}
	return ids
}

// MergeRevocations applies revocations from an earlier recovery epoch, whose signature the caller has verified.
// A controller that etcd cannot do without stays a member, since somebody has chosen to restore the cluster on it.
func (s *Store) MergeRevocations(ctx context.Context, owner []byte, revoked revocation.List) error {
	for done := false; !done; {
		err := s.change(ctx, func(v View) (edit, error) {
			e := v.nextRevocations(owner, revoked)
			done = len(e.members) == 0
			return e, nil
		})
		if err != nil {
			return err
		}
	}
	_, err := s.revokeOrphanedTokens(ctx, false)
	return err
}

// nextRevocations returns the next change of a merge: a batch of members to remove or, when none is left, the keys.
// The keys come last, because once they hold the revocations, nothing shows that there is work to do.
func (v View) nextRevocations(owner []byte, revoked revocation.List) edit {
	var e edit
	missing := revoked.Beyond(v.Keys.Revocations)
	for _, m := range v.removedBy(missing) {
		// A batch has at most one voter, since each is judged as if the others stayed.
		fits := len(e.members) < maxBatch && (!m.Voter || len(e.members) == 0)
		if fits && v.checkLeaveEtcd(m.Name) == nil {
			e.members = append(e.members, m.leaving())
		}
	}
	if len(e.members) > 0 || missing.Empty() {
		return e
	}
	e.keys = new(v.keysWithRevoked(owner, missing))
	if missing.Owner.Serial != 0 {
		e.allTokensEnd = endRotation
	}
	return e
}

// WithNextSerial returns an owner's keys with the serial for their replacement. The serial grows with the clock, so it
// is also higher than that of an earlier replacement which a restore has made the cluster forget.
func WithNextSerial(owner seed.Owner) seed.Owner {
	owner.Serial = max(owner.Serial+1, time.Now().Unix())
	return owner
}

// ReplaceImageKey makes nodes take only updates that a new key has signed. It deletes all tokens, since an installer
// image that holds one would make a machine trust the old key. known are the owner's keys in the node's identity.
func (s *Store) ReplaceImageKey(ctx context.Context, known seed.Owner, key []byte) error {
	isNewKey := func(other []byte) bool { return bytes.Equal(other, key) }
	return s.Rotate(ctx, func(v View) (*Transition, error) {
		old := v.Owner(known)
		if isNewKey(old.Image) { // The caller missed the answer, and asks again.
			return nil, nil
		}
		if slices.ContainsFunc(old.FormerImages, isNewKey) {
			return nil, Refuse(Denied, "that key has been the image key before, and was replaced")
		}
		next := WithNextSerial(old)
		next.Image, next.FormerImages = key, old.Images()
		if len(next.FormerImages) > maxFormerImages {
			next.FormerImages = slices.Delete(next.FormerImages, 1, 2)
		}
		return &Transition{Rotation: v.Keys.Rotation, Owner: next, DeleteTokens: true}, nil
	})
}
