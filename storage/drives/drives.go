// Package drives lists a machine's physical disks from sysfs, and picks the one that a configuration means.
package drives

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/storage/attached"
)

// A Drive is a block device.
type Drive struct {
	Name, Serial, WWN, Model string
	Size                     int64
	// OnSAN says that it is reached over Fibre Channel, where it may as well be meant for a pod.
	OnSAN bool
}

// Path returns its device file.
func (d Drive) Path() string { return "/dev/" + d.Name }

func (d Drive) String() string {
	gigabytes := float64(d.Size) / 1e9
	return fmt.Sprintf("%s (serial=%q wwn=%q model=%q size=%.1fGB)", d.Name, d.Serial, d.WWN, d.Model, gigabytes)
}

// Attribute reads a file in a device's directory in sysfs. It returns "" if this kind of device lacks it.
func Attribute(dir, name string) string {
	content, _ := os.ReadFile(filepath.Join(dir, name))
	if strings.HasSuffix(name, "vpd_pg80") { // SCSI's page for the serial number has a header
		content = content[min(len(content), 4):]
	}
	return strings.ToValidUTF8(strings.Trim(string(content), " \t\n\x00"), "\ufffd")
}

// Describe returns the device that has that directory in sysfs.
func Describe(dir string) Drive {
	read := func(name string) string { return Attribute(dir, name) }
	sectors, _ := strconv.ParseInt(read("size"), 10, 64)
	return Drive{
		Name:   filepath.Base(dir),
		Size:   512 * sectors,
		Model:  cmp.Or(read("device/model"), read("device/name")),
		Serial: cmp.Or(read("serial"), read("device/serial"), read("device/vpd_pg80")),
		WWN:    cmp.Or(read("wwid"), read("device/wwid")),
	}
}

// minSize leaves out the boot areas of eMMC, and what a BMC offers as a floppy disk.
const minSize = 64 << 20

// List returns the physical disks that can be written. It leaves out every volume that is attached for a pod.
func List() []Drive { return listIn("/sys/block", attached.Devices()) }

// listIn takes the numbers of the devices that pods use.
func listIn(block string, ofPods map[string]bool) []Drive {
	devices, _ := filepath.Glob(filepath.Join(block, "*", "device")) // a virtual disk has no device
	var all []Drive
	for _, device := range devices {
		dir := filepath.Dir(device)
		from := originOf(dir, ofPods)
		if from == forPods {
			continue
		}
		d := Describe(dir)
		d.OnSAN = from == san
		isOptical := strings.HasPrefix(d.Name, "sr")
		if d.Size >= minSize && Attribute(dir, "ro") == "0" && Attribute(dir, "hidden") != "1" && !isOptical {
			all = append(all, d)
		}
	}
	return all
}

// Pick returns the one candidate that matches. It refuses to guess among several.
func Pick(candidates []Drive, match config.DiskMatch) (Drive, error) {
	var found []Drive
	for _, d := range candidates {
		if match.Matches(d.Serial, d.WWN, d.Model, d.Size) {
			found = append(found, d)
		}
	}
	switch len(found) {
	case 1:
		return found[0], nil
	case 0:
		return Drive{}, fmt.Errorf("no disk matches %q; there are: %s", match, describeAll(candidates))
	}
	return Drive{}, fmt.Errorf("%d disks match %q, so none was touched: %s", len(found), match, describeAll(found))
}

func describeAll(all []Drive) string {
	var texts []string
	for _, d := range all {
		texts = append(texts, d.String())
	}
	return cmp.Or(strings.Join(texts, ", "), "none")
}
