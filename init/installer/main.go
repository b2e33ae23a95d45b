// Installer is the only program that an installer image runs. It installs Keelson unless
// that is done, and restarts the machine into it. If it cannot, it says why,
// and tries again whenever the disks change.
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/uuid"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/base/console"
	"github.com/keelson-os/keelson/image/installer"
	"github.com/keelson-os/keelson/init/early"
	"github.com/keelson-os/keelson/kernel/efi"
	"github.com/keelson-os/keelson/kernel/modules"
	"github.com/keelson-os/keelson/storage/disk"
	"github.com/keelson-os/keelson/storage/drives"
	"github.com/keelson-os/keelson/storage/esp"
	"github.com/keelson-os/keelson/storage/mirror"
)

func main() { early.Main(run) }

func run(drivers *modules.Index) error {
	screen := console.New(console.Kernel()...)
	plan, err := installer.PlanFormat.Load(filepath.Join("/", installer.Payload, installer.PlanFile))
	if err != nil {
		return err
	}
	screen.Say("the installer is looking at the disks")
	watch := &installer.Watch{Say: screen.Say, Look: func() installer.Hardware {
		devices := modules.Present()
		_ = drivers.Load(devices...) // a disk that is missing for it is reported as such
		return installer.Hardware{Devices: devices, Busy: drives.Busy("/sys"), Disks: drives.List()}
	}}
	for {
		err := attempt(plan, watch, screen.Say)
		if errors.Is(err, errChanged) {
			continue
		} else if err != nil {
			screen.Say("cannot install: " + err.Error())
			watch.AwaitChange()
			continue
		}
		screen.Flush()
		return unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART)
	}
}

var errChanged = errors.New("the disks have changed")

func attempt(plan installer.Plan, watch *installer.Watch, say func(string)) error {
	all := survey(watch.Settle(), say)
	targets, install, err := plan.Targets(all)
	if err != nil {
		return err
	}
	chosen := targets[0]
	target := &disk.Disk{Path: chosen.Path()}
	if install {
		if !watch.Confirm(plan, all, targets...) {
			return errChanged
		}
		for _, d := range targets {
			say("installing on " + d.String())
		}
		if err := enrol(plan, say); err != nil {
			return err
		}
		if err := write(plan, targets, say); err != nil {
			return err
		}
	}
	if err := target.Open(os.O_RDONLY, prefer); err != nil {
		return fmt.Errorf(
			"the system is on %s, but the firmware cannot be told to start it; "+
				"remove the installer and restart: %w",
			chosen.Name,
			err,
		)
	}
	say("starting the system on " + chosen.Name + "; the installer can be removed")
	return nil
}

// survey finds out what each disk holds.
func survey(disks []drives.Drive, say func(string)) []installer.Survey {
	// An installer image may also have been copied, as one file, to a stick with other things on it.
	booted, _ := disk.Booted()
	var all []installer.Survey
	for _, d := range disks {
		s := installer.Survey{Drive: d, Content: disk.Unreadable}
		err := (&disk.Disk{Path: d.Path()}).Open(os.O_RDONLY, func(f *os.File, sector int64) (err error) {
			s, err = installer.Examine(d, f, sector)
			return err
		})
		if err != nil {
			say(err.Error())
		}
		if booted != nil && booted.Path == d.Path() {
			s.Content = disk.InstallerImage
		}
		say(fmt.Sprintf("found %s: %s", d, s.Holds()))
		all = append(all, s)
	}
	return all
}

// enrol comes before the first boot, which seals the disks to the firmware's keys.
func enrol(plan installer.Plan, say func(string)) error {
	switch {
	case plan.Enrolment == nil:
		return nil
	case efi.SecureBoot():
		say("Secure Boot is on already and trusts this installer, so the firmware keeps its keys")
		return nil
	case !efi.SetupMode():
		return errors.New(
			"the installer is to enrol Secure Boot keys, but the firmware is not in setup mode; " +
				"clear its keys in its menu",
		)
	}
	for _, setting := range plan.Enrolment {
		if err := setting.Variable.SetSigned(setting.Data); err != nil {
			return fmt.Errorf("enrol the Secure Boot keys: %w", err)
		}
	}
	say("the Secure Boot keys are enrolled")
	return nil
}

func prefer(f *os.File, sector int64) error {
	if half, err := mirror.Read(f, sector); err == nil {
		return half.BootOption().Prefer()
	}
	p, err := disk.BootPartition(f, sector)
	if err != nil {
		return err
	}
	guid, err := uuid.Parse(p.GUID)
	if err != nil {
		return err
	}
	return efi.Option{
		Title:  "Keelson",
		File:   "/" + esp.Loader,
		Number: disk.ESP,
		Start:  p.Start,
		Size:   p.End - p.Start + 1,
		GUID:   guid,
	}.Prefer()
}
