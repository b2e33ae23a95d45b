package membership_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
)

func TestANodeWithoutARoster(t *testing.T) {
	const (
		first = identity.BootstrapEtcdID
		log   = layout.EtcdData + "/member/wal/0.wal"
	)
	founder, other := identity.Identity{Name: "a", Bootstrapped: true}, identity.Identity{Name: "a"}
	for name, c := range map[string]struct {
		id    identity.Identity
		held  string
		files []string
		// founding says that nothing is wrong, and claim is the seat that the node goes on with.
		founding bool
		claim    string
	}{
		"at its founding": {id: founder, held: first, founding: true, claim: first},
		"cut as etcd first started": {
			id: founder, held: first, files: []string{layout.EtcdData + "/member/snap/db"}, founding: true, claim: first,
		},
		"with etcd's data":             {id: founder, held: first, files: []string{log}, claim: first},
		"with data, after a recovery":  {id: founder, held: "1f", files: []string{log}, claim: "1f"},
		"without the data that it had": {id: founder, held: first, files: []string{layout.PKICache}},
		"with nothing but a backup":    {id: founder, held: first, files: []string{layout.Backups + "/one"}},
		"with a later seat alone":      {id: founder, held: "1f"},
		"after a rotation":             {id: identity.Identity{Name: "a", Bootstrapped: true, Step: 3}, held: first},
		"demoted":                      {id: founder},
		"restored, or that joined":     {id: other, held: "1f", files: []string{log}, claim: "1f"},
		"that joined, and has no log":  {id: other, held: "1f"},
		"that is no founder":           {id: other, held: first},
		"a worker":                     {id: other},
	} {
		t.Run(name, func(t *testing.T) {
			root := t.TempDir()
			if c.held != "" {
				seat := identity.ControllerSecrets{ID: c.held}
				if err := identity.ControllerSecretsFormat.Save(
					filepath.Join(root, layout.ControllerSecrets),
					seat,
				); err != nil {
					t.Fatal(err)
				}
			}
			for _, path := range c.files {
				if err := atomicfile.WriteFile(filepath.Join(root, path), nil, 0o600); err != nil {
					t.Fatal(err)
				}
			}
			view := must(membership.OpenCache(root, &c.id, must(pki.SelfSigned(identity.Request("a"))))).View()
			claim := ""
			if self := view.Members["a"]; self != nil {
				claim = self.EtcdID
			}
			_, err := os.Stat(filepath.Join(root, layout.MemberList))
			if saved := err == nil; claim != c.claim || view.ListWasMissing == c.founding || saved != c.founding {
				t.Errorf("claim: %q; damage: %t; roster saved: %t", claim, view.ListWasMissing, saved)
			}
			if !c.founding {
				refused(t, view.CheckRecovery(), "has lost its list of members")
			}
		})
	}
}
