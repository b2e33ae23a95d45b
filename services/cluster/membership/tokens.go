package membership

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/pki"
)

// Limits on tokens. At maxTokens, a new token replaces the unusable one with the earliest expiry.
const (
	maxTokens = 1000
	maxUses   = 1_000_000
	maxTTL    = 365 * 24 * time.Hour
)

// A Token lets machines join. It is kept after its last use, so that a machine can be told why it is refused.
type Token struct {
	ID      string    `json:"id"`
	Secret  pki.Box   `json:"secret"`
	Roles   []string  `json:"roles"`
	Group   string    `json:"group,omitempty"`
	Expires time.Time `json:"expires"`
	Uses    int       `json:"uses"`
	Used    int       `json:"used"`
	Revoked bool      `json:"revoked,omitempty"`
	// Creator is the ID of the user who made it. The first release did not record that.
	Creator string `json:"creator,omitempty"`
}

var tokenFormat = atomicfile.Format[Token]{Name: "keelson-token", Version: 1}

// The states of a token, as the node API shows them.
const (
	tokenValid   = "valid"
	tokenRevoked = "revoked"
	tokenUsedUp  = "used-up"
	tokenExpired = "expired"
)

// State returns "valid", "revoked", "used-up" or "expired".
func (t Token) State() string {
	switch {
	case t.Revoked:
		return tokenRevoked
	case t.Used >= t.Uses:
		return tokenUsedUp
	case time.Now().After(t.Expires):
		return tokenExpired
	default:
		return tokenValid
	}
}

// check says why the token cannot be used, or returns nil.
func (t Token) check() error {
	var cause string
	switch t.State() {
	case tokenValid:
		return nil
	case tokenRevoked:
		cause = "was revoked"
	case tokenUsedUp:
		cause = fmt.Sprintf("is used up, after %d of %d uses", t.Used, t.Uses)
	case tokenExpired:
		cause = "expired at " + t.Expires.UTC().Format(time.RFC3339)
	}
	return RefuseAs(Denied, reason.TokenRefused,
		`the token %s %s; make a new one with "keelson tokens create"`, t.ID, cause)
}

// tokenPurpose binds a sealed secret to its token.
func tokenPurpose(id string) string { return "token " + id }

// A TokenRequest describes a new token.
type TokenRequest struct {
	// Creator is the ID of the user who asks.
	Creator string
	Roles   []string
	Group   string
	TTL     time.Duration
	Uses    int
	// Watched makes it a [WatchedToken]. A token for several machines of a group is one anyway.
	Watched bool
}

// CreateToken stores a new token, and returns it with its secret.
func (s *Store) CreateToken(ctx context.Context, r TokenRequest) (Token, string, error) {
	ttl, uses := r.TTL, r.Uses
	roles, err := config.ParseRoles(r.Roles)
	switch {
	case err != nil:
		return Token{}, "", Refuse(Invalid, "%v", err)
	case ttl < time.Second || ttl > maxTTL:
		return Token{}, "", Refuse(Invalid, "the lifetime must be from 1 second to 365 days")
	case uses < 1 || uses > maxUses:
		return Token{}, "", Refuse(Invalid, "the number of uses is %d, and must be from 1 to %d", uses, maxUses)
	}
	t := Token{
		ID:      randomText(8),
		Roles:   roles,
		Group:   r.Group,
		Expires: time.Now().Add(ttl),
		Uses:    uses,
		Creator: r.Creator,
	}
	secret := randomText(26)
	t.Secret, err = s.secrets.Keys().Seal(tokenPurpose(t.ID), []byte(secret))
	if err != nil {
		return Token{}, "", err
	}
	if err := s.addToken(ctx, t, r.Watched || r.Group != "" && uses > 1); err != nil {
		return Token{}, "", err
	}
	return t, secret, nil
}

// randomText returns lower-case letters and digits, at most 26 of them.
func randomText(length int) string { return strings.ToLower(rand.Text()[:length]) }

func (s *Store) addToken(ctx context.Context, t Token, watched bool) error {
	unusable := func(old Token) bool { return old.check() != nil }
	return s.change(ctx, func(v View) (edit, error) {
		if !v.isActive(t.Creator) {
			return edit{}, errCallerRevoked
		}
		all, err := s.Tokens(ctx)
		if err != nil {
			return edit{}, err
		}
		e := edit{tokens: []Token{t}}
		if watched {
			e.keys = v.Keys.watching(t, time.Now())
		}
		if len(all) < maxTokens {
			return e, nil
		}
		i := slices.IndexFunc(all, unusable)
		if i < 0 {
			return edit{}, Refuse(Invalid, "there are %d valid tokens, which is the limit; revoke one", maxTokens)
		}
		e.tokensGone = []string{all[i].ID}
		return e, nil
	})
}

// Tokens returns all tokens, in the order of their expiry.
func (s *Store) Tokens(ctx context.Context) ([]Token, error) {
	all, err := s.readTokens(ctx, tokensPrefix, clientv3.WithPrefix())
	slices.SortFunc(all, func(a, b Token) int { return a.Expires.Compare(b.Expires) })
	return all, err
}

func (s *Store) readTokens(ctx context.Context, key string, options ...clientv3.OpOption) (all []Token, err error) {
	reply, err := s.etcd.Get(ctx, key, options...)
	if err != nil {
		return nil, fmt.Errorf("read tokens from etcd: %w", err)
	}
	for _, entry := range reply.Kvs {
		t, err := tokenFormat.Decode(entry.Value)
		if err != nil {
			return nil, fmt.Errorf("%s in etcd: %w", entry.Key, err)
		}
		all = append(all, t)
	}
	return all, nil
}

func (s *Store) token(ctx context.Context, id string) (Token, error) {
	matches, err := s.readTokens(ctx, tokensPrefix+id)
	if err != nil {
		return Token{}, err
	}
	if len(matches) == 0 {
		return Token{}, RefuseAs(NotFound, reason.TokenRefused, "this cluster has no token %.16q", id)
	}
	return matches[0], nil
}

// TokenSecret returns a token's secret, even if the token can no longer be used.
func (s *Store) TokenSecret(ctx context.Context, id string) (string, error) {
	t, err := s.token(ctx, id)
	if err != nil {
		return "", err
	}
	secret, err := s.secrets.Keys().Unseal(tokenPurpose(id), t.Secret)
	return string(secret), err
}

// CheckToken says why a token cannot be used, or returns nil.
func (s *Store) CheckToken(ctx context.Context, id string) error {
	t, err := s.token(ctx, id)
	if err != nil {
		return err
	}
	return t.check()
}

// RevokeToken makes a token unusable.
func (s *Store) RevokeToken(ctx context.Context, id string) error {
	return s.change(ctx, func(View) (edit, error) {
		t, err := s.token(ctx, id)
		if err != nil {
			return edit{}, err
		}
		t.Revoked = true
		return edit{tokens: []Token{t}}, nil
	})
}
