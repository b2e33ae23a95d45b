package disks

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/storage/disk"
	"github.com/keelson-os/keelson/storage/drives"
)

// findings returns disks that are all of the model "big", each with its kind as its device and serial.
func findings(kinds string) (all []Finding) {
	mark := func(machineID, name string) disk.Mark { return disk.Mark{Claim: claimFor(machineID, name)} }
	for kind := range strings.FieldsSeq(kinds) {
		f := map[string]Finding{
			"blank":   {Content: disk.Blank},
			"photos":  {Content: disk.Foreign},
			"system":  {Content: disk.System},
			"failing": {Content: disk.Unreadable, Err: errors.New("input/output error")},
			"own":     {Content: disk.Taken, Mark: mark("this", "bulk"), Own: true},
			"former":  {Content: disk.Taken, Mark: mark("former", "bulk")},
			"other":   {Content: disk.Taken, Mark: mark("former", "other")},
			"forged":  {Content: disk.Taken, Mark: mark("former", "../../state")},
		}[kind]
		f.Drive = drives.Drive{Name: kind, Serial: strings.ToUpper(kind) + "1", Model: "big"}
		all = append(all, f)
	}
	return all
}

func TestWhichDiskAConfigurationWithWipeGets(t *testing.T) {
	wanted := config.Disk{Name: "bulk", Match: config.DiskMatch{Model: "big"}, Wipe: true}
	for _, c := range []struct {
		disks string
		spent bool
		want  string
	}{
		{"blank", false, "gets blank"},
		{"photos", false, "gets photos"},
		{"photos own", true, "gets own"},
		{"blank", true, "gets blank"},
		{"photos", true, `was not touched; "keelson disks wipe photos"`},
		{"former", false, "waits"},
		{"blank other former", false, "waits"},
		{"other", false, `"keelson disks adopt other"`},
		{"system", false, `was not touched; "keelson disks wipe system"`},
		{"failing", false, "cannot be read (input/output error) was not touched"},
		{"failing photos", false, "2 disks match"},
		{"own own", false, "remove one"},
	} {
		f, err := choose(findings(c.disks), wanted, c.spent)
		got := "gets " + f.Drive.Name
		if errors.Is(err, errWaiting) {
			got = "waits"
		} else if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%+v: %s", c, got)
		}
	}
}

func TestWipeIsSpentOnceItsMatchHasHadADisk(t *testing.T) {
	path := filepath.Join(t.TempDir(), "disks.json")
	first := config.Disk{Name: "bulk", Match: config.DiskMatch{Size: "8TB"}}
	second := config.Disk{Name: "bulk", Match: config.DiskMatch{Serial: "NEW"}}
	if matchWasUsed(path, first) {
		t.Error("it is spent on a new node")
	}
	if err := recordMatch(path, first); err != nil {
		t.Fatal(err)
	}
	if !matchWasUsed(path, first) || matchWasUsed(path, second) {
		t.Error("it should be spent for that match alone")
	}
	if err := os.WriteFile(path, []byte("rotten"), 0o600); err != nil || !matchWasUsed(path, second) {
		t.Errorf("a damaged record arms it again: %v", err)
	}
}

func TestADiskIsOwnOnlyToTheMachineThatTookIt(t *testing.T) {
	image, err := os.Create(filepath.Join(t.TempDir(), "disk"))
	if err != nil {
		t.Fatal(err)
	}
	defer image.Close()
	if err := image.Truncate(64 << 20); err != nil {
		t.Fatal(err)
	}
	if err := disk.Take(image, 512, claimFor("first", "bulk"), false); err != nil {
		t.Fatal(err)
	}
	for _, machineID := range []string{"first", "reinstalled"} {
		var f Finding
		err := f.examine(image, 512, machineID)
		if err != nil || f.Content != disk.Taken || f.Mark.Name != "bulk" || f.Own != (machineID == "first") {
			t.Errorf("to %s it is %s: %v", machineID, f, err)
		}
	}
}

func TestACommandReachesOnlyTheDiskThatWasNamedAndShown(t *testing.T) {
	all := findings("own former photos")
	for name, want := range map[string]string{"/dev/own": "own", "former1": "former", "bulk": "", "": "", "nine": ""} {
		if f, err := lookUp(all, name); f.Drive.Name != want || (err == nil) != (want != "") {
			t.Errorf("%q is %q: %v", name, f.Drive.Name, err)
		}
	}
	id := all[1].ID()
	if f, err := findByID(all, id); f.Drive.Name != "former" {
		t.Errorf("the ID leads to %s: %v", f, err)
	}
	all[1].Mark.Claim = claimFor("third", "bulk")
	if f, err := findByID(all, id); err == nil {
		t.Errorf("the ID still leads to %s", f)
	}
}

func TestWhichDisksCanBeAdopted(t *testing.T) {
	for kinds, want := range map[string]bool{
		"former": true, "other own": true, "former own": false, "photos": false, "forged": false,
	} {
		all := findings(kinds)
		if err := checkAdoptable(all[0], all, false); (err == nil) != want {
			t.Errorf("the first of %s: %v", kinds, err)
		}
	}
}

func TestNoEtcdDataOnAnAdoptedDiskKeepsANameThatTheNodeUses(t *testing.T) {
	dir := t.TempDir()
	member(t, filepath.Join(dir, "etcd"), "live")
	member(t, filepath.Join(dir, "etcd.aside"), "replaced")
	for range 2 { // after a power cut it is done again
		if err := setAsideEtcd(dir); err != nil {
			t.Fatal(err)
		}
	}
	found := ExistingEtcd(dir)
	if len(found) != 2 || holds(found[0])[0] != "replaced" || holds(found[1])[0] != "live" ||
		len(holds(dir+"/*")) != 2 {
		t.Errorf("found are %q, and the disk holds %q", found, holds(dir+"/*"))
	}
}

func TestADiskOnASANIsTakenOnlyByItsOwnName(t *testing.T) {
	for _, c := range []struct {
		disk  string
		match config.DiskMatch
		gets  bool
	}{
		{"blank", config.DiskMatch{Model: "big"}, false},
		{"photos", config.DiskMatch{Model: "big"}, false},
		{"blank", config.DiskMatch{Serial: "BLANK1"}, true},
		{"own", config.DiskMatch{Model: "big"}, true},
	} {
		all := findings(c.disk)
		all[0].Drive.OnSAN = true
		if _, err := choose(all, config.Disk{Name: "bulk", Match: c.match, Wipe: true}, false); (err == nil) != c.gets {
			t.Errorf("%+v: %v", c, err)
		}
	}
}
