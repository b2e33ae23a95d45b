package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/base/console"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/kernel/modules"
	"github.com/keelson-os/keelson/kernel/watchdog"
	"github.com/keelson-os/keelson/storage/disk"
	"github.com/keelson-os/keelson/storage/drives"
	"github.com/keelson-os/keelson/storage/esp"
	"github.com/keelson-os/keelson/storage/mirror"
	"github.com/keelson-os/keelson/storage/slot"
	"github.com/keelson-os/keelson/storage/verity"
)

// partnerTimeout is how long a half may take to appear after the other, once no controller is looking for disks.
const partnerTimeout = 20 * time.Second

// A mirrorBoot is a boot from a half of a mirror.
type mirrorBoot struct {
	drivers *modules.Index
	dog     *watchdog.Watchdog
	screen  *console.Console
	root    verity.Root
	// booted is the half that the firmware started.
	booted  mirror.Half
	mirror  uuid.UUID
	witness mirror.Witness
}

// systemDisk returns the disk that has the slots, and what PID 1 must know besides. For a half, it starts the mirror.
func systemDisk(
	drivers *modules.Index, dog *watchdog.Watchdog, booted *disk.Disk, root verity.Root,
) (system *disk.Disk, environment []string, err error) {
	half, isHalf := asHalf(booted)
	if !isHalf {
		return booted, nil, nil
	}
	b := mirrorBoot{
		drivers: drivers,
		dog:     dog,
		screen:  console.New(console.Kernel()...),
		root:    root,
		booted:  half,
		mirror:  half.Mirror(),
		witness: mirror.LoadWitness(),
	}
	defer b.screen.Flush()
	if b.mirror == uuid.Nil { // its superblock is damaged
		b.mirror = b.witness.Mirror
	}
	system, refusal, err := b.start()
	environment = []string{mirror.BootedVariable + "=" + b.mirror.String(), mirror.RefusalVariable + "=" + refusal}
	return system, environment, err
}

func asHalf(d *disk.Disk) (mirror.Half, bool) {
	half, err := mirror.Open(d.Path)
	return half, err == nil
}

// lastPartition returns the device file of the last partition that a boot needs of the disk that was booted.
func lastPartition(booted *disk.Disk) string {
	if _, isHalf := asHalf(booted); isHalf {
		return booted.Partition(disk.Member)
	}
	return booted.Partition(disk.SlotB)
}

// start runs the mirror. If it may not, it says why and returns the booted half's content, which cannot be written. The
// node then has a root from which to serve its API.
func (b mirrorBoot) start() (system *disk.Disk, refusal string, err error) {
	all := b.awaitHalves()
	if refusal = b.check(all); refusal == "" {
		system, err = b.run(all)
		return system, "", err
	}
	b.screen.Say(refusal)
	if err := b.drivers.Load("loop"); err != nil {
		return nil, "", err
	}
	system, err = b.booted.Expose()
	return system, refusal, err
}

// awaitHalves gives the other half time, since a mirror that starts without it has to rebuild it.
func (b mirrorBoot) awaitHalves() (all mirror.Verdicts) {
	quietSince, said := time.Now(), false
	for range retry.PollFor(context.Background(), 250*time.Millisecond, diskTimeout) {
		b.dog.Feed()
		_ = b.drivers.Load(modules.Present()...) // a disk that is missing for it is reported as such
		all = mirror.Judge(slices.DeleteFunc(mirror.Find(b.mirror), lacksPartitions), b.witness)
		if len(drives.Busy("/sys")) > 0 {
			quietSince = time.Now()
		}
		if all.Settled(b.witness) || time.Since(quietSince) > partnerTimeout {
			break
		}
		if !said {
			b.screen.Say("mirror: waiting for the other half")
			said = true
		}
	}
	return all
}

// lacksPartitions is true for a moment, since the partitions appear after the disk.
func lacksPartitions(h mirror.Half) bool {
	_, err := os.Stat((&disk.Disk{Path: h.Path}).Partition(disk.Member))
	return err != nil
}

// check returns why the mirror may not start, or "". If this kernel came from a half that is not to be used, it may be
// an old one, so check first restarts the machine from a current half, once.
func (b mirrorBoot) check(all mirror.Verdicts) (refusal string) {
	current := all.In(mirror.Current)
	if len(current) == 0 {
		return noCurrentHalf(all)
	}
	isBooted := func(h mirror.Half) bool { return h.Path == b.booted.Path }
	if slices.ContainsFunc(all.In(mirror.Current, mirror.Rebuilding), isBooted) {
		return ""
	}
	if !b.witness.Diverted {
		err := b.divert(current)
		b.screen.Say("mirror: " + err.Error())
	}
	if b.isGoodVersionOn(current[0]) {
		return ""
	}
	_ = mirror.WitnessOf(current...).Save() // so that the next boot tries again
	return fmt.Sprintf("the mirror was not started: the firmware insists on %s, which has another version than %s; "+
		"take it out, or change the firmware's boot order", b.booted.Path, current[0].Path)
}

func noCurrentHalf(all mirror.Verdicts) string {
	findings := []string{"the mirror was not started, and nothing was written to it"}
	for _, v := range all {
		findings = append(findings, v.Path+" "+v.State.Explain())
	}
	return strings.Join(findings, "; ") +
		`; restart with the current half in the machine, or choose one with "keelson disks use-half"`
}

// divert returns only if it fails.
func (b mirrorBoot) divert(current []mirror.Half) error {
	witness := mirror.WitnessOf(current...)
	witness.Diverted = true
	if err := witness.Save(); err != nil {
		return err
	}
	if err := current[0].BootOption().Prefer(); err != nil {
		return err
	}
	b.screen.Say(fmt.Sprintf("mirror: the firmware started %s, which is not in use; restarting from %s",
		b.booted.Path, current[0].Path))
	b.screen.Flush()
	return unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART)
}

// isGoodVersionOn reports whether this kernel's root is the one that the half would start by itself.
func (b mirrorBoot) isGoodVersionOn(h mirror.Half) bool {
	f, err := os.Open(h.Path)
	if err != nil {
		return false
	}
	defer f.Close()
	content := disk.Array(h.Size, f)
	boot := esp.Region{Disk: content, Offset: disk.Offset(disk.ESP), Size: disk.ESPSize, Sector: h.Sector}
	choice, err := boot.Read(slot.ChoiceFile)
	good := slot.ParseChoice(choice).Good
	return err == nil && b.root.HeldBy(io.NewSectionReader(content, disk.Offset(good.Partition()), disk.SlotSize))
}

func (b mirrorBoot) run(all mirror.Verdicts) (*disk.Disk, error) {
	if err := b.drivers.Load("raid1"); err != nil {
		return nil, err
	}
	array := mirror.Array{Sys: "/sys"}
	current, err := array.Assemble(all)
	if err != nil {
		return nil, err
	}
	// Firmware that stores nothing must not keep the node down. The service "mirror" tries again, and warns.
	if err := mirror.WitnessOf(current...).Save(); err != nil {
		b.screen.Say("mirror: " + err.Error())
	}
	return array.Run()
}
