// Package smart asks disks what they know of their own health and wear: NVMe, SATA, SCSI and eMMC.
//
// It only reads. It starts no self-test, changes no setting, and leaves a sleeping disk asleep.
package smart

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/keelson-os/keelson/storage/drives"
)

// Health is the verdict on a disk.
type Health string

// These are the verdicts.
const (
	// Unknown is for a disk that does not tell, as most virtual ones do not.
	Unknown Health = "unknown"
	// Asleep is for one that was not asked, since that would wake it.
	Asleep  Health = "asleep"
	OK      Health = "ok"
	Warning Health = "warning"
	Failing Health = "failing"
)

// wornAt is the wear, in percent, from which a disk gets a warning.
const wornAt = 90

// A Report is what one disk says of itself.
type Report struct {
	Drive  drives.Drive
	Health Health
	// Problem explains a warning or a failure.
	Problem string
	// Wear is how much of its rated life is used, in percent. It can exceed 100. It is nil if the disk does not tell,
	// and so is Celsius.
	Wear, Celsius *int
}

// note adds a problem. A failure outweighs a warning.
func (r *Report) note(health Health, problem string) {
	if r.Health != Failing {
		r.Health = health
	}
	if r.Problem != "" {
		r.Problem += ", and "
	}
	r.Problem += problem
}

func (r *Report) setWear(percent int) {
	r.Wear = &percent
	if percent >= wornAt {
		r.note(Warning, fmt.Sprintf("it has used %d%% of its rated life", percent))
	}
}

// errRefused is for a command that a disk has answered, and does not support.
var errRefused = errors.New("the disk has refused the command")

// read asks the disk that has that directory in sysfs.
func read(dir string) Report {
	drive := drives.Describe(dir)
	report, err := ask(dir, drive)
	if err != nil {
		report = Report{Health: Unknown}
	}
	report.Drive = drive
	return report
}

func ask(dir string, drive drives.Drive) (Report, error) {
	path, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return Report{}, err
	}
	switch {
	case strings.HasPrefix(drive.Name, "mmcblk"):
		return readMMC(dir), nil
	case strings.Contains(path, "/usb"): // some bridges hang at a command that they do not know
		return Report{Health: Unknown}, nil
	case !strings.HasPrefix(drive.Name, "nvme") && !strings.HasPrefix(drive.Name, "sd"):
		return Report{Health: Unknown}, nil
	case drives.Attribute(dir, "device/power/runtime_status") == "suspended":
		return Report{Health: Asleep}, nil
	}
	d, err := openDevice(drive.Path())
	if err != nil {
		return Report{}, err
	}
	defer d.Close()
	switch {
	case strings.HasPrefix(drive.Name, "nvme"):
		log, err := d.nvmeHealthLog()
		return parseNVMe(log), err
	case drives.Attribute(dir, "device/vendor") == "ATA":
		return readATA(d.scsi, drive.Model, spins(dir))
	}
	return readSCSI(d.scsi)
}

func spins(dir string) bool { return drives.Attribute(dir, "queue/rotational") == "1" }
