package disk

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// ErrUnnamed is returned by [Booted] if the kernel image came from no disk, but from the network or a hypervisor.
var ErrUnnamed = errors.New("the boot loader did not say which disk it came from")

// searchFor gives a second system disk time to appear.
const searchFor = 5 * time.Second

// A Search finds the system disk of a machine for which [Booted] returns [ErrUnnamed]. It does not guess among several.
type Search struct {
	seen  []string
	since time.Time
}

// Look returns [ErrNotFound] until one disk has been the only system disk for some seconds.
func (s *Search) Look() (*Disk, error) { return s.decide(systemDisks(), time.Now()) }

func (s *Search) decide(systems []string, now time.Time) (*Disk, error) {
	if !slices.Equal(systems, s.seen) {
		s.seen, s.since = systems, now
	}
	switch {
	case len(systems) > 1:
		names := strings.Join(systems, " and ")
		return nil, fmt.Errorf("%w, and %s hold Keelson; remove all but one", ErrUnnamed, names)
	case len(systems) == 0 || now.Sub(s.since) < searchFor:
		return nil, ErrNotFound
	}
	return &Disk{Path: systems[0]}, nil
}

// systemDisks returns the device files of the disks that have a system's partitions.
func systemDisks() (paths []string) {
	devices, _ := filepath.Glob("/sys/block/*") // the pattern is valid
	for _, device := range devices {
		d := Disk{Path: "/dev/" + filepath.Base(device)}
		err := d.Open(os.O_RDONLY, func(f *os.File, sector int64) error {
			_, err := readOurs(f, sector)
			return err
		})
		if err == nil {
			paths = append(paths, d.Path)
		}
	}
	return paths
}
