// Package mirrored looks after a system disk that is a mirror, once the initramfs has started it. Package mirror has
// the layout, and the rules by which a half is trusted.
package mirrored

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/storage/disk"
	"github.com/keelson-os/keelson/storage/esp"
	"github.com/keelson-os/keelson/storage/mirror"
)

// retryAfter is the pause before a step that has failed is tried again.
const retryAfter = 15 * time.Second

// A Mirror is a machine's mirrored system disk. It is nil on a machine that has none.
type Mirror struct {
	// Refusal says why the mirror was not started. It is nil if it runs.
	Refusal error
	// Say tells the console why a half is given up.
	Say func(string)

	id       uuid.UUID
	array    mirror.Array
	esp      *esp.Partition
	warnings atomic.Pointer[[]error]

	mu sync.Mutex // orders changes to the array, and guards what follows
	// halves are the whole ones, by the name of their member partition.
	halves map[string]mirror.Half
	// inMenu are those for which the firmware's menu was last set up.
	inMenu []uuid.UUID
}

// Booted returns the mirror that the initramfs has found, or nil. It has every change to boot reach each half.
func Booted(boot *esp.Partition) *Mirror {
	id, err := uuid.Parse(os.Getenv(mirror.BootedVariable))
	if err != nil {
		return nil
	}
	m := &Mirror{id: id, array: mirror.Array{Sys: "/sys"}, esp: boot, halves: map[string]mirror.Half{}}
	if refusal := os.Getenv(mirror.RefusalVariable); refusal != "" {
		m.Refusal = reason.MirrorNotStarted.New(refusal)
		return m
	}
	boot.Copies = m.eachBootPartition
	return m
}

// Service returns the service "mirror". It stays ready while a half is missing, since the node works, and an update
// on trial must not be blamed.
func (m *Mirror) Service(devices graph.Key) graph.Service {
	return graph.Service{
		Name:        "mirror",
		Description: "Watches a mirrored system disk, and keeps both halves bootable",
		Reason:      reason.SystemDiskFailed,
		Needs:       graph.Keys(devices),
		Last:        true, // a half can fail during a shutdown too
		Run: func(ctx context.Context) error {
			graph.Ready(ctx)
			if m == nil || m.Refusal != nil {
				return nil //nolint:nilerr // the service "disk" reports the refusal
			}
			return m.watch(ctx)
		},
	}
}

// Warnings returns what is wrong with the mirror, each with a reason code. It never waits.
func (m *Mirror) Warnings() []error {
	if m == nil || m.warnings.Load() == nil {
		return nil
	}
	return *m.warnings.Load()
}

func (m *Mirror) watch(ctx context.Context) error {
	mended := false
	for ctx.Err() == nil {
		round, endRound := context.WithCancel(ctx)
		changed, err := mirror.Changes(round)
		if err != nil {
			endRound()
			return err
		}
		view, recordErr := m.record()
		var mendErr error
		if !mended { // a power cut may have come between the halves
			mendErr = m.esp.Mend(ctx)
			mended = mendErr == nil
		}
		atRisk := errors.Join(recordErr, mendErr)
		m.publish(ctx, view, atRisk)
		var again <-chan time.Time
		if atRisk != nil || view.holdsFailed {
			again = time.After(retryAfter)
		}
		select {
		case <-changed:
		case <-again:
		case <-time.After(m.untilScrub(time.Now())):
			if err := m.scrub(); err != nil { // the kernel is already comparing the halves
				graph.Log(ctx).Warn(err.Error())
			}
		}
		endRound()
	}
	return nil
}

func (m *Mirror) publish(ctx context.Context, v view, atRisk error) {
	var warnings []error
	if warning := v.warning(); warning != nil {
		warnings = append(warnings, warning)
	}
	if atRisk != nil {
		text := strings.ReplaceAll(atRisk.Error(), "\n", "; ")
		warnings = append(warnings, reason.MirrorBootAtRisk.New("the mirror's next boot is at risk: "+text))
	}
	m.warnings.Store(&warnings)
	graph.Describe(ctx, v.summary())
}

// record tells the firmware which halves have every write, and lets go of those that have failed.
func (m *Mirror) record() (view, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	v := m.look()
	current, err := m.read(v.whole)
	if err != nil {
		return v, err
	}
	witness := mirror.WitnessOf(current...)
	witnessErr := witness.Save()
	var menuErr error
	if !slices.Equal(witness.Current, m.inMenu) {
		if menuErr = offer(current); menuErr == nil {
			m.inMenu = witness.Current
		}
	}
	v.holdsFailed = m.releaseFailed() != nil
	return v, errors.Join(witnessErr, menuErr)
}

// read reads each half only once, so that a disk which is dying cannot hold up the news of that.
func (m *Mirror) read(whole []mirror.Member) (halves []mirror.Half, err error) {
	maps.DeleteFunc(m.halves, func(name string, _ mirror.Half) bool {
		return !slices.ContainsFunc(whole, func(member mirror.Member) bool { return member.Partition == name })
	})
	for _, member := range whole {
		h, known := m.halves[member.Partition]
		if !known {
			if h, err = mirror.Open(member.Path); err != nil {
				return nil, err
			}
		}
		if h.Mirror() != m.id {
			return nil, fmt.Errorf("the superblock of %s cannot be read", member.Path)
		}
		m.halves[member.Partition] = h
		halves = append(halves, h)
	}
	if len(halves) == 0 {
		return nil, errors.New("no half is left")
	}
	return halves, nil
}

// offer gives each half an entry in the firmware's menu. A lone half is also made the next to boot: the other may come
// back, and its loader would use up an update's one trial. Some firmware sorts its boot order anew at each start.
func offer(current []mirror.Half) error {
	if len(current) == 1 {
		return current[0].BootOption().Prefer()
	}
	for _, h := range current {
		if err := h.BootOption().Offer(); err != nil {
			return err
		}
	}
	return nil
}

func (m *Mirror) releaseFailed() error {
	var errs []error
	for _, member := range m.array.Members() {
		if member.Failed {
			errs = append(errs, m.array.Release(member))
		}
	}
	return errors.Join(errs...)
}

// eachBootPartition is the [esp.Copies] of the mirror. A half that cannot take a change is given up, since it must not
// start the machine with what it has. That needs a whole half which has taken it; otherwise the change has failed.
func (m *Mirror) eachBootPartition(mend func(device string) error) error {
	var behind []mirror.Member
	var errs []error
	taken := false
	for _, member := range m.array.Members() {
		if member.Failed {
			continue
		}
		if err := mendTwice(member, mend); err != nil {
			behind = append(behind, member)
			errs = append(errs, fmt.Errorf("copy the boot files to %s: %w", nameOf(member), err))
			continue
		}
		taken = taken || member.Whole
	}
	if !taken {
		return errors.Join(errors.New("no half of the mirror has taken the boot files"), errors.Join(errs...))
	}
	for i, member := range behind {
		m.Say("mirror: giving up a half: " + errs[i].Error())
		if err := m.array.Fail(member); err != nil && !errors.Is(err, os.ErrNotExist) { // else it has gone meanwhile
			return err
		}
	}
	return nil
}

// mendTwice does not let one mishap cost a half.
func mendTwice(member mirror.Member, mend func(device string) error) error {
	if member.Path == "" {
		return errors.New("the disk is gone")
	}
	device := (&disk.Disk{Path: member.Path}).Partition(disk.ESP)
	if mend(device) == nil {
		return nil
	}
	return mend(device)
}
