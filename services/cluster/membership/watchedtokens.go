package membership

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/keelson-os/keelson/api/reason"
)

// maxWatchedTokens is how many tokens the status can warn of. The oldest make room.
const maxWatchedTokens = 100

// A WatchedToken is what every node knows of a token that a group of machines depends on. Nobody is there to see an
// autoscaler's machine being refused, so the status has to tell. It outlasts the token, and holds no secret.
type WatchedToken struct {
	ID      string    `json:"id"`
	Group   string    `json:"group,omitempty"`
	Roles   []string  `json:"roles"`
	Created time.Time `json:"created"`
	Expires time.Time `json:"expires"`
	// FewUses says that nine tenths of its uses are gone. A count would have to reach every node at each join.
	FewUses bool `json:"fewUses,omitempty"`
	// End is empty unless something other than time has ended the token.
	End TokenEnd `json:"end,omitempty"`
}

// A TokenEnd is why a token works no more.
type TokenEnd string

const (
	endRevoked  TokenEnd = "revoked"
	endUsedUp   TokenEnd = "used-up"
	endRotation TokenEnd = "rotation"
	endRestore  TokenEnd = "restore"
)

func (e TokenEnd) phrase() string {
	switch e {
	case endRevoked:
		return "was revoked"
	case endUsedUp:
		return "is used up"
	case endRotation:
		return "was ended by a rotation"
	case endRestore:
		return "was ended by a restore"
	default:
		return "has ended"
	}
}

func (w WatchedToken) servesAs(other WatchedToken) bool {
	return w.Group == other.Group && slices.Equal(w.Roles, other.Roles)
}

func (w WatchedToken) ended(now time.Time) bool { return w.End != "" || now.After(w.Expires) }

// trouble returns nil while the token has enough time and uses left. The warning takes the last tenth of its life,
// but at least an hour and at most 30 days.
func (w WatchedToken) trouble(now time.Time) error {
	subject := "the token " + w.ID + " of the group " + w.Group
	if w.Group == "" {
		subject = "the token " + w.ID + " for the roles " + strings.Join(w.Roles, ",")
	}
	const consequence = ", so no new machine can join with it"
	expiry := w.Expires.UTC().Format(time.RFC3339)
	notice := min(max(w.Expires.Sub(w.Created)/10, time.Hour), 30*24*time.Hour)
	switch {
	case w.End != "":
		return reason.GroupTokenEnded.New(subject + " " + w.End.phrase() + consequence)
	case now.After(w.Expires):
		return reason.GroupTokenEnded.New(subject + " expired at " + expiry + consequence)
	case w.Expires.Sub(now) <= notice:
		return reason.GroupTokenEnding.New(subject + " expires at " + expiry)
	case w.FewUses:
		return reason.GroupTokenEnding.New(subject + " is nearly used up")
	default:
		return nil
	}
}

// TokenWarnings returns an error for each watched token that has ended or soon will, unless a later token for the same
// group and roles has taken its place.
func (k Keys) TokenWarnings(now time.Time) []error {
	var found []error
	for i, w := range k.WatchedTokens {
		replaces := func(later WatchedToken) bool { return later.servesAs(w) && !later.ended(now) }
		if err := w.trouble(now); err != nil && !slices.ContainsFunc(k.WatchedTokens[i+1:], replaces) {
			found = append(found, err)
		}
	}
	return found
}

// watching returns the keys with a new token among the watched ones, in place of those that it replaces.
func (k Keys) watching(t Token, now time.Time) *Keys {
	added := WatchedToken{ID: t.ID, Group: t.Group, Roles: t.Roles, Created: now, Expires: t.Expires}
	replaced := func(old WatchedToken) bool { return old.servesAs(added) && old.trouble(now) != nil }
	all := append(slices.DeleteFunc(slices.Clone(k.WatchedTokens), replaced), added)
	k.WatchedTokens = all[max(len(all)-maxWatchedTokens, 0):]
	return &k
}

// after returns the token's entry as it is after an edit.
func (w WatchedToken) after(e edit) WatchedToken {
	if w.End != "" {
		return w
	}
	w.End = e.allTokensEnd
	i := slices.IndexFunc(e.tokens, func(t Token) bool { return t.ID == w.ID })
	if i < 0 {
		return w
	}
	t := e.tokens[i]
	w.FewUses = t.Used*10 >= t.Uses*9
	switch t.State() {
	case tokenRevoked:
		w.End = endRevoked
	case tokenUsedUp:
		w.End = endUsedUp
	}
	return w
}

// withWatchedTokens returns an edit that also records what it does to the watched tokens. current are the keys before.
func (e edit) withWatchedTokens(current Keys) edit {
	keys := current
	if e.keys != nil {
		keys = *e.keys
	}
	keys.WatchedTokens = slices.Clone(keys.WatchedTokens)
	for i, w := range keys.WatchedTokens {
		if next := w.after(e); next.End != w.End || next.FewUses != w.FewUses {
			keys.WatchedTokens[i], e.keys = next, &keys
		}
	}
	return e
}

// ForgetToken revokes a token that no machine needs any more, if it still exists, and ends the warnings about it.
func (s *Store) ForgetToken(ctx context.Context, id string) error {
	return s.change(ctx, func(v View) (edit, error) {
		keys := v.Keys
		isIt := func(w WatchedToken) bool { return w.ID == id }
		keys.WatchedTokens = slices.DeleteFunc(slices.Clone(keys.WatchedTokens), isIt)
		t, err := s.token(ctx, id)
		if reason.Of(err) == reason.TokenRefused && slices.ContainsFunc(v.Keys.WatchedTokens, isIt) {
			return edit{keys: &keys}, nil // A rotation or a restore has deleted it.
		}
		t.Revoked = true
		return edit{keys: &keys, tokens: []Token{t}}, err
	})
}
