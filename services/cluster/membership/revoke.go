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

const (
	// maxBatch is how many members or tokens one change writes. A transaction takes 128 operations.
	maxBatch = 100
	// maxFormerImages is how many image keys are remembered. The first always is.
	maxFormerImages = 8
)

// Owner returns the owner's newest keys, given those that the node's identity has.
func (r List) Owner(known seed.Owner) seed.Owner { return r.Keys.Revocations.NewestOwner(known) }

// sign signs the revocations of keys that are about to be written, if any are.
func (s *Store) sign(keys *Keys) error {
	if keys == nil || keys.Revocations.Empty() {
		return nil
	}
	authority, err := s.secrets.CA(pki.Node)
	if err != nil {
		return err
	}
	keys.Revocations, err = keys.Revocations.SignedBy(authority)
	return err
}

// withRevoked returns the keys with a list's revocations added, and its users revoked.
func (r List) withRevoked(owner []byte, list revocation.List) Keys {
	keys := r.Keys
	keys.Users, keys.Revocations = slices.Clone(r.Users(owner)), keys.Revocations.With(list)
	for i, u := range keys.Users {
		keys.Users[i].Revoked = u.Revoked || slices.Contains(list.Users, revocation.Digest(u.ID))
	}
	return keys
}

// listingAllRevoked returns nil, or keys whose list also has the users whom the first release revoked.
func (r List) listingAllRevoked() *Keys {
	var all revocation.List
	for _, u := range r.Keys.Users {
		if u.Revoked {
			all.Users = append(all.Users, revocation.Digest(u.ID))
		}
	}
	// A full list has dropped some on purpose.
	if all.Beyond(r.Keys.Revocations).Empty() || len(r.Keys.Revocations.Users) == revocation.Limit {
		return nil
	}
	keys := r.Keys
	keys.Revocations = keys.Revocations.With(all)
	return &keys
}

// removedBy returns the members that a list names, and that are not leaving yet.
func (r List) removedBy(list revocation.List) []*Member {
	return r.Where(func(m *Member) bool { return !m.Leaving && slices.Contains(list.Nodes, revocation.Digest(m.Key)) })
}

// Upholding returns a backup's roster, with what a list has taken back since.
func (r List) Upholding(owner []byte, list revocation.List) List {
	news := list.Beyond(r.Keys.Revocations)
	r.Members = maps.Clone(r.Members)
	for _, m := range r.removedBy(news) {
		r.Members[m.Name] = m.leaving()
	}
	r.Keys = r.withRevoked(owner, news)
	return r
}

// RevokeUser ends a user's access, and the tokens that they made. It returns the user, and the IDs of those tokens.
func (s *Store) RevokeUser(ctx context.Context, owner []byte, name string) (user User, tokens []string, err error) {
	err = s.change(ctx, func(v View) (edit, error) {
		users := v.Users(owner)
		i := slices.IndexFunc(users, func(u User) bool { return u.Name == name })
		if i < 0 {
			return edit{}, Refuse(NotFound, `there is no user %.64q; see "keelson users list"`, name)
		}
		user = users[i]
		keys := v.withRevoked(owner, revocation.List{Users: []string{revocation.Digest(user.ID)}})
		if !slices.ContainsFunc(keys.Users, func(u User) bool { return u.Role == Admin && !u.Revoked }) {
			return edit{}, Refuse(Unsafe, "%s is the last admin; add another first", name)
		}
		ended, err := s.tokensToEnd(ctx, List{Keys: keys}, user.Role == Admin)
		tokens = idsOf(ended)
		return edit{keys: &keys, tokens: ended}, err
	})
	if err != nil {
		return User{}, nil, err
	}
	more, err := s.endTokens(ctx, user.Role == Admin)
	return user, append(tokens, more...), err
}

// tokensToEnd returns, as revoked, a batch of the valid tokens whose creators are revoked, or if so asked unknown.
func (s *Store) tokensToEnd(ctx context.Context, r List, unknownToo bool) (ended []Token, err error) {
	all, err := s.Tokens(ctx)
	for _, t := range all {
		orphaned := t.Creator == "" && unknownToo || t.Creator != "" && !r.isActive(t.Creator)
		if orphaned && t.check() == nil && len(ended) < maxBatch {
			t.Revoked = true
			ended = append(ended, t)
		}
	}
	return ended, err
}

// endTokens revokes all of those, and returns their IDs.
func (s *Store) endTokens(ctx context.Context, unknownToo bool) (ids []string, err error) {
	for {
		var ended []Token
		err := s.change(ctx, func(v View) (_ edit, err error) {
			ended, err = s.tokensToEnd(ctx, v.List, unknownToo)
			return edit{tokens: ended}, err
		})
		if err != nil || len(ended) == 0 {
			return ids, err
		}
		ids = append(ids, idsOf(ended)...)
	}
}

func idsOf(tokens []Token) (ids []string) {
	for _, t := range tokens {
		ids = append(ids, t.ID)
	}
	return ids
}

// Uphold takes back what a list from an earlier era has taken back. The caller has verified it.
// A controller that etcd cannot do without stays: somebody has restored the cluster on it.
func (s *Store) Uphold(ctx context.Context, owner []byte, list revocation.List) error {
	for whole := false; !whole; {
		err := s.change(ctx, func(v View) (e edit, _ error) {
			news := list.Beyond(v.Keys.Revocations)
			for _, m := range v.removedBy(news) {
				// One at a time, since each is judged as if the others stayed.
				if v.checkUnseat(m.Name) == nil && len(e.members) < maxBatch && (!m.Voter || len(e.members) == 0) {
					e.members = append(e.members, m.leaving())
				}
			}
			if whole = len(e.members) == 0; whole && !news.Empty() { // last, since then none of it is news
				e.keys = new(v.withRevoked(owner, news))
			}
			if e.keys != nil && news.Owner.Serial != 0 {
				e.also = append(e.also, deleteTokens())
			}
			return e, nil
		})
		if err != nil {
			return err
		}
	}
	_, err := s.endTokens(ctx, false)
	return err
}

// Succeeding returns keys that are to take the place of an owner's, with a serial that is higher than theirs. It is
// also higher than that of keys which were replaced earlier, and which a restore has left the cluster ignorant of.
func Succeeding(owner seed.Owner) seed.Owner {
	owner.Serial = max(owner.Serial+1, time.Now().Unix())
	return owner
}

// ReplaceImageKey has nodes take only updates that another key has signed. It ends all tokens, since an installer
// image that holds one would have a machine trust the old key. known are the keys of the node's identity.
func (s *Store) ReplaceImageKey(ctx context.Context, known seed.Owner, key []byte) error {
	return s.Rotate(ctx, func(v View) (*Move, error) {
		old := v.Owner(known)
		if bytes.Equal(old.Image, key) { // the answer was lost
			return nil, nil
		}
		if slices.ContainsFunc(old.FormerImages, func(former []byte) bool { return bytes.Equal(former, key) }) {
			return nil, Refuse(Denied, "that key has been the image key before, and was replaced")
		}
		next := Succeeding(old)
		if next.Image, next.FormerImages = key, old.Images(); len(next.FormerImages) > maxFormerImages {
			next.FormerImages = slices.Delete(next.FormerImages, 1, 2)
		}
		return &Move{Rotation: v.Keys.Rotation, Owner: next, EndTokens: true}, nil
	})
}
