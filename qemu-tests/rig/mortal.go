package rig

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/cli/localcluster/qemu"
)

// A MortalDisk is a virtio disk that a test can make die. Its file stays sparse when zeros are copied to it.
type MortalDisk struct {
	File, Serial string
}

// MortalDisk returns a blank one, whose size is in bytes.
func (r Rack) MortalDisk(t testing.TB, serial string, size int64) MortalDisk {
	t.Helper()
	d := MortalDisk{File: r.Disk(t, 0, ""), Serial: serial}
	check(t, os.Truncate(d.File, size))
	return d
}

// MortalDrives returns the arguments for disks, which the firmware tries in that order, after a [Stick].
func MortalDrives(disks ...MortalDisk) (args []string) {
	for i, d := range disks {
		file := strings.ReplaceAll(d.File, ",", ",,")
		args = append(args,
			"-drive", "if=none,format=raw,discard=unmap,detect-zeroes=unmap,id="+d.Serial+",file="+file,
			"-device", fmt.Sprintf("virtio-blk-pci,drive=%s,serial=%[1]s,bootindex=%d", d.Serial, i+1))
	}
	return args
}

// Kill makes every request to a disk fail, until the server is turned on again.
func (s *Server) Kill(t testing.TB, d MortalDisk) {
	t.Helper()
	command := map[string]string{"command-line": "drive_del " + d.Serial}
	check(t, qemu.Monitor(t.Context(), s.Hardware(), "human-monitor-command", command))
}

// Allow sets how long [Server.Says] waits.
func (s *Server) Allow(patience time.Duration) { s.patience = patience }
