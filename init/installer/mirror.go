package main

import (
	"os"

	"github.com/keelson-os/keelson/image/installer"
	"github.com/keelson-os/keelson/storage/disk"
	"github.com/keelson-os/keelson/storage/drives"
	"github.com/keelson-os/keelson/storage/mirror"
)

// write installs on one disk, or makes a mirror of two.
func write(plan installer.Plan, chosen []drives.Drive, say func(string)) error {
	const exclusively = os.O_RDWR | os.O_EXCL
	payload := os.DirFS("/" + installer.Payload)
	err := (&disk.Disk{Path: chosen[0].Path()}).Open(exclusively, func(first *os.File, sector int64) error {
		if len(chosen) == 1 {
			return plan.Install(first, sector, payload, say)
		}
		second, err := os.OpenFile(chosen[1].Path(), exclusively, 0)
		if err != nil {
			return err
		}
		defer second.Close()
		return plan.InstallMirror(first, second, sector, payload, say)
	})
	if err != nil || len(chosen) == 1 {
		return err
	}
	return announce(chosen[0], chosen[1])
}

// announce tells the firmware of a new mirror, so that its first boot works even if either disk is dead by then.
func announce(firstDisk, secondDisk drives.Drive) error {
	first, err := mirror.Open(firstDisk.Path())
	if err != nil {
		return err
	}
	second, err := mirror.Open(secondDisk.Path())
	if err != nil {
		return err
	}
	// The node does both again, and warns if the firmware stores nothing.
	_ = mirror.WitnessOf(first, second).Save()
	_ = second.BootOption().Prefer()
	return nil
}
