package configrollout

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

// placeholder returns what stands for a secret in a printed configuration. It is a keyed hash, so it does not help
// anybody to guess a password.
func (s *Store) placeholder(secret config.Secret) config.Secret {
	return config.Mark(s.keys[0].Digest("configuration", []byte(secret)))
}

// hideSecrets returns a copy of a file with placeholders for its secrets.
func (s *Store) hideSecrets(f *config.File) *config.File {
	f = f.Clone()
	f.MapSecrets(s.placeholder)
	return f
}

// revealSecrets replaces each placeholder in a file with its secret, from the newest revision that has that.
func (s *Store) revealSecrets(ctx context.Context, h Head, f *config.File) error {
	var missing []string
	for _, r := range slices.Backward(h.History) {
		old, err := s.file(ctx, r.Number)
		if err != nil {
			return err
		}
		missing = s.copySecrets(old, f)
		if len(missing) == 0 {
			return nil
		}
	}
	if slices.Contains(missing, "(hidden)") {
		return membership.Refuse(membership.Invalid,
			`the file has "(hidden)" in place of values, as a reader's copy does; `+
				`have an admin run "keelson config get"`)
	}
	return membership.Refuse(membership.Invalid,
		"this cluster holds no secret for %.200s; write the secret itself", strings.Join(missing, ", "))
}

// copySecrets replaces those placeholders in one file that stand for secrets of another, and returns the rest.
func (s *Store) copySecrets(from, to *config.File) (missing []string) {
	known := map[string]config.Secret{}
	from.Clone().MapSecrets(func(secret config.Secret) config.Secret {
		known[string(s.placeholder(secret))] = secret
		return secret
	})
	to.MapSecrets(func(secret config.Secret) config.Secret {
		placeholder := strings.TrimSpace(string(secret))
		if secret.Hidden() && known[placeholder] == "" {
			missing = append(missing, placeholder)
		}
		return cmp.Or(known[placeholder], secret)
	})
	return missing
}
