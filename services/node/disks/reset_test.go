package disks

import (
	"errors"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/storage/disk"
	"github.com/keelson-os/keelson/storage/drives"
)

func TestAResetNamesWhatItErasesAndWhatItLeaves(t *testing.T) {
	marked := func(device, name string, own bool) Finding {
		mark := disk.Mark{Claim: claimFor("id", name)}
		return Finding{Drive: drives.Drive{Name: device}, Content: disk.Taken, Mark: mark, Own: own}
	}
	expect := func(texts []string, wanted ...string) {
		t.Helper()
		if len(texts) != len(wanted) {
			t.Fatalf("there should be %d: %q", len(wanted), texts)
		}
		for i, want := range wanted {
			if !strings.Contains(texts[i], want) {
				t.Errorf("%q is not in %q", want, texts[i])
			}
		}
	}
	all := []Finding{
		marked("vdb", "fast", true),
		marked("vdc", "idle", true),
		marked("vdd", "theirs", false),
		{Drive: drives.Drive{Name: "vde"}, Content: disk.Unreadable, Err: errors.New("input/output error")},
		{Drive: drives.Drive{Name: "vdf"}, Content: disk.Foreign},
	}
	found := func(name string) []string {
		return map[string][]string{"fast": {"/run/mnt/fast/etcd.found-20260101T000000Z"}}[name]
	}
	expect(describeErased(all, map[string]bool{"fast": true}, found),
		"the disk fast", "etcd.found-20260101T000000Z on the disk fast", "is not mounted")
	expect(describeLeft(all, "id"), "the disk theirs of another", "cannot be read")
	expect(describeLeft([]Finding{marked("vdb", "fast", false)}, ""), "cannot tell whether that is its own")
}
