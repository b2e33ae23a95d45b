package identity_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/services/node/identity"
)

func document(format, content string) string {
	return `{"format": "keelson-` + format + `", "version": 1, "content": ` + content + `}`
}

func TestOnlyWhatAPowerCutLeavesIsTakenForAFreshStart(t *testing.T) {
	type files = map[string]string
	const (
		settings  = layout.Settings
		secrets   = layout.ControllerSecrets
		applicant = layout.Joining
		members   = layout.MemberList
	)
	var (
		bootstrapped = document("settings", `{"good": {"revision": 0}, "founding": {"cluster": {}}}`)
		joined       = document("settings", `{"good": {"revision": 0}}`)
		inForce      = document("settings", `{"good": {"revision": 1}}`)
		first        = document("seat", `{"id": "founder"}`)
		later        = document("seat", `{"id": "8e9e05c52164694d"}`)
	)
	for name, c := range map[string]struct {
		files files
		// trace is what shows the damage, or "" if there is none.
		trace string
	}{
		"an empty partition":            {},
		"a write that was cut":          {files: files{layout.State + "/.identity.json-1": "{"}},
		"a bootstrap, after one write":  {files: files{settings: bootstrapped}},
		"a bootstrap, after two writes": {files: files{settings: bootstrapped, secrets: first}},
		"a join, after one write":       {files: files{applicant: ""}},
		"a join, after two writes":      {files: files{applicant: "", members: ""}},
		"a join, after three writes":    {files: files{applicant: "", members: "", settings: joined}},
		"a bootstrap, then a join":      {files: files{secrets: first, applicant: "", members: "", settings: joined}},
		"a join, then a bootstrap":      {files: files{applicant: "", settings: bootstrapped, secrets: first}},

		"etcd's data": {
			files{settings: bootstrapped, secrets: first, layout.EtcdData + "/member/snap/db": ""},
			layout.EtcdData,
		},
		"data kept aside":         {files{layout.EtcdData + layout.EtcdAside + "/db": ""}, layout.EtcdAside},
		"a backup":                {files{layout.Backups + "/one": ""}, layout.Backups},
		"the copy of the PKI":     {files{layout.PKICache: ""}, layout.PKICache},
		"an upgrade's snapshot":   {files{layout.UpgradeSnapshot: ""}, layout.UpgradeSnapshot},
		"a recovery under way":    {files{layout.RecoveryOrder: ""}, layout.RecoveryOrder},
		"the first secrets alone": {files{secrets: first}, secrets},
		"later secrets":           {files{settings: bootstrapped, secrets: later}, secrets},
		"unreadable secrets":      {files{settings: bootstrapped, secrets: "{"}, secrets},
		"a member list":           {files{members: ""}, members},
		"a new member's settings": {files{settings: joined}, settings},
		"settings in force, beside an applicant that was not removed": {
			files{applicant: "", members: "", settings: inForce},
			settings,
		},
	} {
		t.Run(name, func(t *testing.T) {
			root := t.TempDir()
			for path, content := range c.files {
				if err := atomicfile.WriteFile(filepath.Join(root, path), []byte(content), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			expectDamage(t, identity.CheckBlank(root), c.trace)
		})
	}
}

func expectDamage(t *testing.T, err error, trace string) {
	t.Helper()
	switch {
	case trace == "" && err != nil:
		t.Errorf("it was taken for damage: %v", err)
	case trace == "":
	case err == nil:
		t.Error("it was taken for a fresh start")
	case reason.Of(err) != reason.IdentityMissing:
		t.Errorf("the code is %q: %v", reason.Of(err), err)
	case !strings.HasPrefix(err.Error(), "the state partition is damaged: "+layout.Identity+" is missing"),
		!strings.Contains(err.Error(), trace):
		t.Errorf("the error does not name the identity and %s: %v", trace, err)
	}
}

func TestEtcdOnADiskThatIsNotMountedIsNoFreshStart(t *testing.T) {
	root := t.TempDir()
	if err := os.Mkdir(filepath.Join(root, layout.State), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.Symlink(filepath.Join(root, "fast/etcd"), filepath.Join(root, layout.EtcdData)); err != nil {
		t.Fatal(err)
	}
	expectDamage(t, identity.CheckBlank(root), layout.EtcdData)
}

func TestOnlyAnIdentityWithDamagedContentHasThatCode(t *testing.T) {
	for content, want := range map[string]reason.Code{
		"\x00\x00":                          reason.IdentityDamaged,
		document("identity", `{"name": 7}`): reason.IdentityDamaged,
		`{"format": "keelson-identity", "version": 99}`: "",
	} {
		path := filepath.Join(t.TempDir(), "identity.json")
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := identity.Load(path); err == nil || reason.Of(err) != want {
			t.Errorf("%q gives %v, with the code %q", content, err, reason.Of(err))
		}
	}
}
