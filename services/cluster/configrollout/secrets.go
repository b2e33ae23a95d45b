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

// hideSecrets returns a copy of a file that has no manifests, with placeholders for its secrets.
func (s *Store) hideSecrets(f *config.File) *config.File {
	f = f.Clone()
	f.MapSecrets(s.placeholder)
	return f
}

// hiddenText returns a manifest with placeholders for its Secrets.
func (s *Store) hiddenText(ctx context.Context, m manifest) (string, error) {
	text, err := s.text(ctx, m)
	if err != nil || len(m.secrets()) == 0 {
		return text, err
	}
	var out strings.Builder
	out.Grow(len(text))
	end := 0
	for _, d := range m.secrets() {
		out.WriteString(text[end:d.From])
		out.WriteString(config.ReplaceDocument(text[d.From:d.To], s.placeholder))
		end = d.To
	}
	out.WriteString(text[end:])
	return out.String(), nil
}

// revealSecrets replaces each placeholder in a file and in its add-ons with its secret, from the newest revision that
// has that.
func (s *Store) revealSecrets(ctx context.Context, h Head, f *config.File, addons []config.Addon) error {
	known, searched := secrets{}, map[checksum]bool{}
	missing := known.reveal(f, addons)
	for _, r := range slices.Backward(h.History) {
		if len(missing) == 0 {
			break
		}
		if err := s.learnSecrets(ctx, r.Number, known, searched); err != nil {
			return err
		}
		missing = known.reveal(f, addons)
	}
	switch {
	case len(missing) == 0:
		return nil
	case slices.Contains(missing, "(hidden)"):
		return membership.Refuse(membership.Invalid,
			`the file has "(hidden)" in place of values, as a reader's copy does; `+
				`have an admin run "keelson config get"`)
	}
	return membership.Refuse(membership.Invalid,
		"this cluster holds no secret for %.200s; write the secret itself", strings.Join(missing, ", "))
}

// secrets has secrets by their placeholders.
type secrets map[config.Secret]config.Secret

// learnSecrets makes known hold those of a revision. It passes over the manifests that have been searched before.
func (s *Store) learnSecrets(ctx context.Context, number int64, known secrets, searched map[checksum]bool) error {
	old, err := s.contents(ctx, number)
	if err != nil {
		return err
	}
	clear(known)
	learn := func(secret config.Secret) config.Secret {
		known[s.placeholder(secret)] = secret
		return secret
	}
	old.file.MapSecrets(learn)
	for _, m := range old.manifests {
		if searched[m.Sum] {
			continue
		}
		searched[m.Sum] = true
		texts, err := s.textsOf(ctx, m, m.secrets())
		if err != nil {
			return err
		}
		for _, text := range texts {
			learn(config.Secret(text))
		}
	}
	return nil
}

// reveal replaces the placeholders that it knows, and returns the rest.
func (known secrets) reveal(f *config.File, addons []config.Addon) (missing []string) {
	lookUp := func(secret config.Secret) config.Secret {
		placeholder := config.Secret(strings.TrimSpace(string(secret)))
		if secret.Hidden() && known[placeholder] == "" {
			missing = append(missing, string(placeholder))
		}
		return cmp.Or(known[placeholder], secret)
	}
	f.MapSecrets(lookUp)
	for i := range addons {
		// Placeholders are short, and what they stand for need not be.
		room := config.MaxAddonsSize - config.ManifestsSize(addons)
		addons[i].MapPlaceholders(func(placeholder config.Secret) config.Secret {
			if room < 0 {
				return placeholder
			}
			secret := lookUp(placeholder)
			room -= len(secret) - len(placeholder)
			return secret
		})
	}
	return missing
}
