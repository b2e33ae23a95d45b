package smart

import (
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unsafe"
)

func summary(r Report) string {
	text := string(r.Health)
	if r.Wear != nil {
		text += fmt.Sprintf(" %d%%", *r.Wear)
	}
	if r.Celsius != nil {
		text += fmt.Sprintf(" %dC", *r.Celsius)
	}
	if r.Problem != "" {
		text += ": " + r.Problem
	}
	return text
}

func unhex(text string) []byte {
	data, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		panic(err)
	}
	return data
}

// The numbers are those of linux/nvme_ioctl.h and scsi/sg.h on amd64.
func TestRequestsAreLaidOutAsTheKernelsAre(t *testing.T) {
	var n nvmeCommand
	var s scsiRequest
	got := fmt.Sprint(unsafe.Sizeof(n), unsafe.Offsetof(n.data), unsafe.Offsetof(n.length),
		unsafe.Offsetof(n.dword10), unsafe.Offsetof(n.timeout),
		unsafe.Sizeof(s), unsafe.Offsetof(s.data), unsafe.Offsetof(s.timeout), unsafe.Offsetof(s.status),
		unsafe.Offsetof(s.senseLength), unsafe.Offsetof(s.hostStatus))
	if want := "72 24 36 40 64 88 16 40 64 67 68"; got != want {
		t.Errorf("the sizes and offsets are %s, want %s", got, want)
	}
}

func TestNVMe(t *testing.T) {
	for start, want := range map[string]string{
		"00 4301 64 0a 03": "ok 3% 50C",
		"00 0000 64 0a 5a": "warning 90%: it has used 90% of its rated life",
		"02 6801 64 0a 00": "warning 0% 87C: its temperature is outside its limits",
		"08 4301 64 0a 00": "failing 0% 50C: it has become read-only",
		"01 0000 02 0a ff": "failing 255%: it is running out of spare blocks, and it has used 255% of its rated life",
	} {
		var log nvmeLog
		copy(log[:], unhex(start))
		if got := summary(parseNVMe(&log)); got != want {
			t.Errorf("%s is %q, want %q", start, got, want)
		}
	}
}

// A script has a disk's answers by command: sense data for one that has no data. The disk refuses any other.
type script map[string]string

func (s script) sender(sent *[]string) sender {
	return func(command, data []byte) ([]byte, error) {
		*sent = append(*sent, hex.EncodeToString(command))
		answer, known := s[hex.EncodeToString(command)]
		switch {
		case !known:
			return unhex("70 00 05 00000000 0a 00000000 2000 00000000"), nil
		case data == nil:
			return unhex(answer), nil
		}
		copy(data, unhex(answer))
		return nil, nil
	}
}

const (
	askPower      = "8506200000000000000000000000e500"
	askVerdict    = "85062000da00000000004f00c200b000"
	askAttributes = "85080e00d000010000004f00c200b000"
	askDirectory  = "85090e00000001000000000000002f00"
	askStatistics = "85090e00000001000400070000002f00"

	awake   = "72 01 001d 000000 0e  09 0c 00 00 00ff 0000 0000 0000 00 50"
	standby = "72 01 001d 000000 0e  09 0c 00 00 0000 0000 0000 0000 00 50"
	passed  = "72 01 001d 000000 0e  09 0c 00 00 0000 0000 004f 00c2 00 50"
	aborted = "72 0b 0000 000000 0e  09 0c 00 04 0000 0000 004f 00c2 00 51"
	// This one is in the fixed format.
	exceeded = "70 00 01 00 50 00 00 0a 00 00 f4 2c 001d 00000000"

	at35Degrees = "c2 2200 41 30 23 00 12 00 34 00 00"
	pending8    = "c5 1200 64 64 08 00 00 00 00 00 00"
	left93      = "b1 1300 5d 5d 7b 00 00 00 00 00 00"
)

func TestATA(t *testing.T) {
	for _, c := range []struct {
		model string
		spins bool
		disk  script
		want  string
	}{
		{"ST8000", true, script{askVerdict: passed, askAttributes: "1000" + at35Degrees}, "ok 35C"},
		{"ST8000", true, script{askVerdict: exceeded}, "failing: it predicts its own failure"},
		{
			"ST8000", true,
			script{askVerdict: passed, askAttributes: "1000" + at35Degrees + pending8},
			"warning 35C: it cannot read 8 of its sectors",
		},
		{"Samsung SSD 860", false, script{askVerdict: passed, askAttributes: "1000" + left93}, "ok 7%"},
		{"Another SSD", false, script{askVerdict: passed, askAttributes: "1000" + left93 + pending8}, "ok"},
		{"Samsung SSD 870", false, script{
			askVerdict:    passed,
			askAttributes: "1000" + left93,
			askDirectory:  "0100 0000 0000 0000 0800",
			askStatistics: "0100 07 0000000000  0c 000000000000 c0",
		}, "ok 12%"},
		{"With SMART off", true, script{askVerdict: aborted}, ""},
	} {
		c.disk[askPower] = awake
		got, err := readATA(c.disk.sender(new([]string)), c.model, c.spins)
		if summary(got) != c.want || (err != nil) != (c.want == "") {
			t.Errorf("%s is %q, want %q: %v", c.model, summary(got), c.want, err)
		}
	}
}

func TestADiskThatLocksUpAtTheLogDirectoryIsNotAskedForIt(t *testing.T) {
	var sent []string
	got, err := readATA(script{askPower: awake, askVerdict: passed}.sender(&sent), "SATADOM-ML 3ME", false)
	if err != nil || got.Health != OK || slices.Contains(sent, askDirectory) {
		t.Errorf("it is %q after %q: %v", summary(got), sent, err)
	}
}

const (
	askState      = "03000000fc00"
	askPages      = "4d00400000000000fc00"
	askExceptions = "4d006f0000000000fc00"
	askSolidState = "4d00510000000000fc00"
	noSense       = "70 00 00 00000000 0a 00000000 0000"
)

func TestSCSI(t *testing.T) {
	for want, disk := range map[string]script{
		"ok 4% 38C": {
			askPages:      "00 00 0003 00 11 2f",
			askExceptions: "2f 00 0008 0000 03 04 00 00 26 46",
			askSolidState: "11 00 0008 0001 03 04 000000 04",
		},
		"failing: it predicts its own failure (code 5d/10)": {
			askPages:      "00 00 0002 00 2f",
			askExceptions: "2f 00 0007 0000 03 03 5d 10 ff",
		},
		"warning: it reports a warning (code 0b/01)": {
			askPages:      "00 00 0002 00 2f",
			askExceptions: "2f 00 0006 0000 03 02 0b 01",
		},
		"unknown": {askPages: "00 00 0001 00"},
		"":        {},
	} {
		disk[askState] = noSense
		got, err := readSCSI(disk.sender(new([]string)))
		if summary(got) != want || (err != nil) != (want == "") {
			t.Errorf("it is %q, want %q: %v", summary(got), want, err)
		}
	}
}

func TestASleepingDiskIsAskedNothingMore(t *testing.T) {
	var sent []string
	ata, _ := readATA(script{askPower: standby}.sender(&sent), "", true)
	scsi, _ := readSCSI(script{askState: "70 00 00 00000000 0a 00000000 5e02"}.sender(&sent))
	if ata.Health != Asleep || scsi.Health != Asleep || len(sent) != 2 {
		t.Errorf("they are %s and %s, after %q", ata.Health, scsi.Health, sent)
	}
}

func FuzzNoAnswerOfADiskCrashesTheNode(f *testing.F) {
	for _, seed := range []string{"", awake, exceeded, "72 00 0000 000000 ff 00 ff", "2f 00 ffff 0000 03 ff"} {
		f.Add(unhex(seed))
	}
	f.Fuzz(func(_ *testing.T, answer []byte) {
		send := func(command, data []byte) ([]byte, error) {
			if data == nil {
				return answer, nil
			}
			copy(data, answer)
			data[0] = command[2] & 0x3f // the page that was asked for
			return nil, nil
		}
		_, _ = readATA(send, "INTEL", false)
		_, _ = readSCSI(send)
		parameter(answer, 1)
	})
}

// inSysfs makes the directory of a disk under a bus.
func inSysfs(t *testing.T, path string, files map[string]string) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), path)
	for name, text := range files {
		setAttribute(t, dir, name, text)
	}
	return dir
}

func setAttribute(t *testing.T, dir, name, text string) {
	t.Helper()
	file := filepath.Join(dir, name)
	if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(file, []byte(text+"\n"), 0o644); err != nil {
		t.Fatal(err)
	}
}

func TestEMMC(t *testing.T) {
	for values, want := range map[[2]string]string{
		{"0x01", "0x01 0x03"}: "ok 20%",
		{"0x02", "0x00 0x00"}: "warning: it has used 80% of its spare blocks",
		{"0x03", "0x02 0x01"}: "failing 10%: it is running out of spare blocks",
		{"0x01", "0x0b 0x01"}: "warning 100%: it has used 100% of its rated life",
		{"0x00", "0x00 0x00"}: "unknown",
		{"", ""}:              "unknown",
	} {
		dir := inSysfs(t, "mmcblk0", map[string]string{"device/pre_eol_info": values[0], "device/life_time": values[1]})
		if got := summary(read(dir)); got != want {
			t.Errorf("%q is %q, want %q", values, got, want)
		}
	}
}

// None of these names is a device file, so an attempt to open one fails.
func TestSomeDisksAreNotEvenOpened(t *testing.T) {
	disks := map[string]Health{"usb2/sd-test": Unknown, "virtio1/vd-test": Unknown, "ata1/sd-test": Asleep}
	for path, want := range disks {
		dir := inSysfs(t, path, map[string]string{"device/power/runtime_status": "suspended"})
		if got := read(dir); got.Health != want {
			t.Errorf("%s is %s", path, got.Health)
		}
	}
}
