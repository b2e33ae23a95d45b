package identity_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/services/node/identity"
)

func document(format, content string) string {
	return `{"format": "keelson-` + format + `", "version": 1, "content": ` + content + `}`
}

func TestOnlyWhatAPowerCutLeavesIsTakenForAFreshStart(t *testing.T) {
	type files = map[string]string
	var (
		founding    = document("settings", `{"good": {"revision": 0}, "founding": {"cluster": {}}}`)
		joined      = document("settings", `{"good": {"revision": 0}}`)
		inForce     = document("settings", `{"good": {"revision": 1}}`)
		founderSeat = document("seat", `{"id": "founder"}`)
		laterSeat   = document("seat", `{"id": "8e9e05c52164694d"}`)
	)
	for name, c := range map[string]struct {
		files files
		// trace is what shows the damage, or "" if there is none.
		trace string
	}{
		"an empty partition":           {},
		"a write that was cut":         {files: files{layout.State + "/.identity.json-1": "{"}},
		"a founding, after one write":  {files: files{layout.Settings: founding}},
		"a founding, after two writes": {files: files{layout.Settings: founding, layout.ControllerSecrets: founderSeat}},
		"a join, after one write":      {files: files{layout.Joining: ""}},
		"a join, after two writes":     {files: files{layout.Joining: "", layout.MemberList: ""}},
		"a join, after three writes":   {files: files{layout.Joining: "", layout.MemberList: "", layout.Settings: joined}},
		"a founding, then a join": {
			files: files{layout.ControllerSecrets: founderSeat, layout.Joining: "", layout.MemberList: "", layout.Settings: joined},
		},
		"a join, then a founding": {
			files: files{layout.Joining: "", layout.Settings: founding, layout.ControllerSecrets: founderSeat},
		},

		"etcd's data": {
			files{layout.Settings: founding, layout.ControllerSecrets: founderSeat, layout.EtcdData + "/member/snap/db": ""},
			layout.EtcdData,
		},
		"data kept aside":         {files{layout.EtcdData + layout.EtcdAside + "/db": ""}, layout.EtcdAside},
		"a backup":                {files{layout.Backups + "/one": ""}, layout.Backups},
		"the copy of the PKI":     {files{layout.PKICache: ""}, layout.PKICache},
		"an upgrade's snapshot":   {files{layout.UpgradeSnapshot: ""}, layout.UpgradeSnapshot},
		"a recovery under way":    {files{layout.RecoveryOrder: ""}, layout.RecoveryOrder},
		"a founder's seat alone":  {files{layout.ControllerSecrets: founderSeat}, layout.ControllerSecrets},
		"another seat":            {files{layout.Settings: founding, layout.ControllerSecrets: laterSeat}, layout.ControllerSecrets},
		"an unreadable seat":      {files{layout.Settings: founding, layout.ControllerSecrets: "{"}, layout.ControllerSecrets},
		"a member's roster":       {files{layout.MemberList: ""}, layout.MemberList},
		"a new member's settings": {files{layout.Settings: joined}, layout.Settings},
		"settings in force, beside an applicant that was not removed": {
			files{layout.Joining: "", layout.MemberList: "", layout.Settings: inForce},
			layout.Settings,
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
	case !strings.HasPrefix(err.Error(), identity.Missing(layout.Identity)) || !strings.Contains(err.Error(), trace):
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
