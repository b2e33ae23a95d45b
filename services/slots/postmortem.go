package slots

import (
	"os"
	"path/filepath"
	"regexp"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/kernel/modules"
	"github.com/keelson-os/keelson/kernel/watchdog"
	"github.com/keelson-os/keelson/layout"
	"github.com/keelson-os/keelson/storage/mounts"
)

// postMortem says why a trial ended that could not say so itself.
func postMortem() string {
	if message := lastPanic(); message != "" {
		return "its kernel panicked: " + message
	} else if watchdog.Fired() {
		return "it hung, and the watchdog reset the machine"
	}
	return "the machine was reset before it had proved healthy: it hung, or lost its power"
}

// lastPanic takes the kernel's last words out of the firmware's memory, of which there is little.
func lastPanic() (message string) {
	drivers, err := modules.Running(layout.Modules)
	if err != nil || drivers.Load("efi_pstore") != nil || (mounts.Mount{Type: "pstore", Path: layout.PanicRecords}).Apply() != nil {
		return ""
	}
	defer func() { _ = unix.Unmount(layout.PanicRecords, unix.MNT_DETACH) }() // it is in nobody's way
	records, _ := filepath.Glob(filepath.Join(layout.PanicRecords, "dmesg-*"))
	for _, record := range records {
		text, _ := os.ReadFile(record)
		if found := regexp.MustCompile(`Kernel panic - not syncing: (.*)`).FindSubmatch(text); found != nil {
			message = string(found[1])
		}
		_ = os.Remove(record) // one that stays only takes up room
	}
	return message
}
