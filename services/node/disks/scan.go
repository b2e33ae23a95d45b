package disks

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/storage/disk"
	"github.com/keelson-os/keelson/storage/drives"
)

// A Finding is what a scan has found on one disk.
type Finding struct {
	Drive   drives.Drive
	Content disk.Content
	// Mark is zero unless a node has taken the disk. Own says that it is this node.
	Mark disk.Mark
	Own  bool
	// Err is why the content is unreadable.
	Err error
}

func (f Finding) String() string {
	switch {
	case f.Err != nil:
		return fmt.Sprintf("%s, which cannot be read (%v)", f.Drive, f.Err)
	case f.Own:
		return fmt.Sprintf("%s, which is this node's disk %s, with its volumes and any etcd data", f.Drive, f.Mark.Name)
	case f.Mark.Name != "":
		return fmt.Sprintf("%s, which is the disk %s of another or an earlier node, with its volumes and any etcd data",
			f.Drive, f.Mark.Name)
	case f.Content == disk.Blank || f.Content == disk.InstallerImage:
		return fmt.Sprintf("%s, which is %s", f.Drive, f.Content)
	}
	return fmt.Sprintf("%s, which %s", f.Drive, f.Content)
}

// ID changes with the disk and with its mark, so that a command reaches only the disk that its user was shown.
func (f Finding) ID() string {
	return fmt.Sprintf("%s-%.8x", f.Drive.Name, sha256.Sum256([]byte(f.String()+f.Mark.GUID.String())))
}

func (f Finding) disk() *disk.Disk { return &disk.Disk{Path: f.Drive.Path()} }

// claimFor returns what a machine writes into the table of its disk of that name. No other machine would write the
// same.
func claimFor(machineID, name string) disk.Claim {
	return disk.Claim{GUID: uuid.NewSHA1(uuid.Nil, []byte(machineID+"/"+name)), Name: name}
}

// scan examines all disks but the system disk.
func (s *Set) scan(machineID string) (all []Finding) {
	system := s.System.Drives()
	for _, drive := range drives.List() {
		if slices.Contains(system, drive.Path()) {
			continue
		}
		f := Finding{Drive: drive}
		err := f.disk().Open(os.O_RDONLY, func(device *os.File, sector int64) error {
			return f.examine(device, sector, machineID)
		})
		if err != nil {
			f = Finding{Drive: drive, Content: disk.Unreadable, Err: err}
		}
		all = append(all, f)
	}
	return all
}

func (f *Finding) examine(device disk.Device, sector int64, machineID string) error {
	mark, err := disk.ReadMark(device, sector)
	if err != nil {
		return err
	}
	f.Mark = mark
	if mark.Name != "" { // the rest is not read, so that bad sectors there cannot hide whose it is
		f.Content = disk.Taken
		f.Own = mark.Claim == claimFor(machineID, mark.Name)
		return nil
	}
	f.Content, err = disk.Examine(device, sector)
	return err
}

func filter(all []Finding, keep func(Finding) bool) []Finding {
	return slices.DeleteFunc(slices.Clone(all), func(f Finding) bool { return !keep(f) })
}

func ownDisks(all []Finding, name string) []Finding {
	return filter(all, func(f Finding) bool { return f.Own && f.Mark.Name == name })
}

// errWaiting is for a disk that waits to be adopted or wiped. That is no failure of the node or of its configuration: a
// reinstalled node must become ready, and keep the configuration that names its disks, before its operator can hand
// those over.
var errWaiting = errors.New("it is not in use")

// choose returns the disk to mount, which must be taken first unless it is the node's own.
//
// matchUsed says that the node has had a disk by this very match. That disk may only be late, so "wipe" must not go on
// to another.
func choose(all []Finding, wanted config.Disk, matchUsed bool) (Finding, error) {
	own := ownDisks(all, wanted.Name)
	switch {
	case len(own) == 1:
		return own[0], nil
	case len(own) > 1:
		return Finding{}, fmt.Errorf("both %s and %s have been taken as that; remove one", own[0].Drive, own[1].Drive)
	case wanted.Match == config.DiskMatch{}:
		return Finding{}, errors.New("it holds etcd's data, and is not there")
	}
	f, err := pick(filter(all, func(f Finding) bool { return !f.Own }), wanted)
	switch {
	case err != nil:
		return f, err
	case f.Drive.OnSAN && f.Mark.Name == "" && wanted.Match.WWN == "" && wanted.Match.Serial == "":
		return f, fmt.Errorf("%s is on a SAN, where it may be a pod's volume, and was not touched; "+
			`to use it, match its "wwn" or "serial"`, f.Drive)
	case f.Content == disk.Blank, f.Content == disk.Foreign && wanted.Wipe && !matchUsed:
		return f, nil
	case f.Content == disk.Unreadable:
		return f, fmt.Errorf("%s was not touched", f)
	case f.Mark.Name == wanted.Name:
		return f, fmt.Errorf(`%w: it matches %s; "keelson disks adopt %s" keeps those, `+
			`and "keelson disks wipe %[3]s" destroys them`, errWaiting, f, f.Drive.Name)
	case f.Mark.Name != "":
		return f, fmt.Errorf(`it matches %s, and that was not touched; keep its name and run `+
			`"keelson disks adopt %s", or destroy them with "keelson disks wipe %[2]s"`, f, f.Drive.Name)
	case f.Content.IsKeelsons() || matchUsed:
		return f, fmt.Errorf(`it matches %s, and that was not touched; "keelson disks wipe %s" clears it`,
			f, f.Drive.Name)
	}
	return f, fmt.Errorf(`%s is not blank, and was not touched; "wipe: true" overwrites it`, f.Drive)
}

// pick returns the one candidate that matches. Among several alike, it takes one that has had the wanted name.
func pick(candidates []Finding, wanted config.Disk) (Finding, error) {
	var all []drives.Drive
	for _, f := range candidates {
		d := f.Drive
		if f.Mark.Name == wanted.Name && wanted.Match.Matches(d.Serial, d.WWN, d.Model, d.Size) {
			return f, nil
		}
		all = append(all, d)
	}
	drive, err := drives.Pick(all, wanted.Match)
	if err != nil {
		return Finding{}, err
	}
	return candidates[slices.Index(all, drive)], nil
}

// lookUp returns the one disk that a user means by a name from a configuration, a device or a serial number.
func lookUp(all []Finding, name string) (Finding, error) {
	found := filter(all, func(f Finding) bool {
		return name != "" && (f.Mark.Name == name || f.Drive.Name == name || f.Drive.Path() == name ||
			strings.EqualFold(f.Drive.Serial, name))
	})
	switch len(found) {
	case 1:
		return found[0], nil
	case 0:
		return Finding{}, fmt.Errorf("there is no disk %.80q; beside the system disk there is: %s",
			name, describeAll(all))
	}
	return Finding{}, fmt.Errorf("%q can mean %d disks; give a device or a serial: %s",
		name, len(found), describeAll(found))
}

func describeAll(all []Finding) string {
	if len(all) == 0 {
		return "none"
	}
	var texts []string
	for _, f := range all {
		texts = append(texts, f.String())
	}
	return strings.Join(texts, "; ")
}
