package membership_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
)

func TestANodeWithoutAMemberList(t *testing.T) {
	const (
		db    = layout.EtcdData + "/member/snap/db"
		first = identity.BootstrapEtcdID
		log   = layout.EtcdData + "/member/wal/0.wal"
	)
	firstNode, other := identity.Identity{Name: "a", Bootstrapped: true}, identity.Identity{Name: "a"}
	for name, c := range map[string]struct {
		id    identity.Identity
		held  string
		files []string
		// fresh says that nothing is wrong, and etcdID is the ID that the node goes on with.
		fresh  bool
		etcdID string
	}{
		"at its bootstrap": {id: firstNode, held: first, fresh: true, etcdID: first},
		"cut as etcd first started": {
			id: firstNode, held: first, files: []string{db}, fresh: true, etcdID: first,
		},
		"with etcd's data":             {id: firstNode, held: first, files: []string{log}, etcdID: first},
		"with data, after a recovery":  {id: firstNode, held: "1f", files: []string{log}, etcdID: "1f"},
		"without the data that it had": {id: firstNode, held: first, files: []string{layout.PKICache}},
		"with nothing but a backup":    {id: firstNode, held: first, files: []string{layout.Backups + "/one"}},
		"with a later ID alone":        {id: firstNode, held: "1f"},
		"after a rotation":             {id: identity.Identity{Name: "a", Bootstrapped: true, Step: 3}, held: first},
		"demoted":                      {id: firstNode},
		"restored, or that joined":     {id: other, held: "1f", files: []string{log}, etcdID: "1f"},
		"that joined, and has no log":  {id: other, held: "1f"},
		"that did not bootstrap":       {id: other, held: first},
		"a worker":                     {id: other},
	} {
		t.Run(name, func(t *testing.T) {
			root := t.TempDir()
			if c.held != "" {
				path, secrets := filepath.Join(root, layout.ControllerSecrets), identity.ControllerSecrets{ID: c.held}
				if err := identity.ControllerSecretsFormat.Save(path, secrets); err != nil {
					t.Fatal(err)
				}
			}
			for _, path := range c.files {
				if err := atomicfile.WriteFile(filepath.Join(root, path), nil, 0o600); err != nil {
					t.Fatal(err)
				}
			}
			view := must(membership.OpenCache(root, &c.id, must(pki.SelfSigned(identity.Request("a"))))).View()
			etcdID := ""
			if self := view.Members["a"]; self != nil {
				etcdID = self.EtcdID
			}
			_, err := os.Stat(filepath.Join(root, layout.MemberList))
			if saved := err == nil; etcdID != c.etcdID || view.ListWasMissing == c.fresh || saved != c.fresh {
				t.Errorf("etcdID: %q; damage: %t; list saved: %t", etcdID, view.ListWasMissing, saved)
			}
			if !c.fresh {
				refused(t, view.CheckRecovery(), "has lost its list of members")
			}
		})
	}
}

func TestADamagedMemberListIsReportedAndKept(t *testing.T) {
	root := t.TempDir()
	path := filepath.Join(root, layout.MemberList)
	if err := atomicfile.WriteFile(path, []byte("{"), 0o600); err != nil {
		t.Fatal(err)
	}
	_, err := membership.OpenCache(root, &identity.Identity{Name: "a", Bootstrapped: true}, pki.Certificate{})
	if reason.Of(err) != reason.MemberListDamaged || string(must(os.ReadFile(path))) != "{" {
		t.Errorf("the error is %v, with the code %q", err, reason.Of(err))
	}
}
