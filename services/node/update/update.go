// Package update updates a machine: it fills the idle slot, starts it once, and keeps it if the node is healthy.
//
// Package slot has what the loader is told. Each step leaves the running slot the one that starts.
package update

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/release"
	"github.com/keelson-os/keelson/image/signing"
	"github.com/keelson-os/keelson/image/uki"
	"github.com/keelson-os/keelson/image/update"
	"github.com/keelson-os/keelson/kernel/efi"
	"github.com/keelson-os/keelson/storage/disk"
	"github.com/keelson-os/keelson/storage/esp"
	"github.com/keelson-os/keelson/storage/slot"
	"github.com/keelson-os/keelson/storage/verity"
)

// Slots are one machine's.
type Slots struct {
	Disk    *disk.Disk
	ESP     *esp.Partition
	Running slot.Slot
	// Say tells the console of each step.
	Say func(string)

	busy  sync.Mutex
	known atomic.Pointer[State]
}

// A Content is what a slot holds. It is zero for one that is empty.
type Content struct {
	release.Release
	Root verity.Root
}

// State is what a machine could run.
type State struct {
	Running, Idle Content
	Choice        slot.Choice
	// Trial is of the running slot while that is not kept yet, and otherwise one that failed, or zero.
	Trial   slot.Trial
	OnTrial bool
}

// State returns nil until the slots have been read. It never waits.
func (s *Slots) State() *State { return s.known.Load() }

func (s *Slots) read() (state State, err error) {
	err = s.ESP.Read(func(dir string) error {
		describe := func(which slot.Slot) (c Content, err error) {
			f, err := os.Open(filepath.Join(dir, which.Kernel()))
			if err == nil {
				defer f.Close()
				c.Release, c.Root, err = uki.Describe(f)
			}
			return c, err
		}
		if idle, err := describe(s.Running.Other()); err == nil {
			state.Idle = idle
		}
		text, err := os.ReadFile(filepath.Join(dir, slot.ChoiceFile))
		if state.Choice = slot.ParseChoice(text); err == nil {
			state.Running, err = describe(s.Running)
		}
		return err
	})
	state.Trial = slot.LastTrial()
	state.OnTrial = state.Trial.Slot == s.Running && state.Choice.Good != s.Running
	return state, err
}

func (s *Slots) refresh() error {
	state, err := s.read()
	if err == nil {
		s.known.Store(&state)
	}
	return err
}

func choose(dir string, c slot.Choice) error {
	return atomicfile.Overwrite(filepath.Join(dir, slot.ChoiceFile), c.Encode())
}

// change runs one at a time, and none during a trial, whose way back is the idle slot.
func (s *Slots) change(do func(State) error) error {
	if !s.busy.TryLock() {
		return errors.New("another update is under way")
	}
	defer s.busy.Unlock()
	switch state := s.State(); {
	case state == nil:
		return errors.New(`the slots have not been read; see the service "slots"`)
	case state.OnTrial:
		return fmt.Errorf("%s is still on trial", state.Running.Version)
	default:
		err := do(*state)
		refreshErr := s.refresh() // a change that failed half way may have emptied the idle slot
		return errors.Join(err, refreshErr)
	}
}

// Exclusively calls do while no update can change the boot files, unless one is under way or on trial.
func (s *Slots) Exclusively(do func() error) error {
	return s.change(func(State) error { return do() })
}

// Stage puts an update that was signed by key into the idle slot. One that is refused changes nothing.
func (s *Slots) Stage(ctx context.Context, in io.Reader, key []byte) error {
	return s.change(func(state State) error {
		u, err := update.Open(in)
		if err == nil {
			err = vet(u, key, state.Running.Release)
		}
		if err != nil {
			return err
		}
		idle, err := os.OpenFile(s.Disk.Partition(s.Running.Other().Partition()), os.O_RDWR, 0)
		if err != nil {
			return err
		}
		defer idle.Close()
		// It waits in the slot's upper half, which no root reaches, until all of it has been checked.
		s.Say("update: receiving " + u.Version)
		if err := u.CopyRoot(io.NewOffsetWriter(idle, slot.MaxRoot)); err != nil {
			return err
		}
		received := io.NewSectionReader(idle, slot.MaxRoot, u.Root.Size())
		if !u.Root.HeldBy(received) {
			return errors.New("the update's root is not the one that its kernel image names")
		}
		return s.replace(ctx, u.Kernel, func() error {
			_, err := io.CopyBuffer(io.NewOffsetWriter(idle, 0), received, make([]byte, 1<<20))
			if err != nil {
				return err
			}
			return idle.Sync()
		})
	})
}

func vet(u *update.Reader, key []byte, running release.Release) error {
	if err := u.Verify(key); err != nil {
		return err
	}
	if u.Architecture != runtime.GOARCH {
		return fmt.Errorf(
			"the update is for the architecture %.20q, and this machine's is %s",
			u.Architecture,
			runtime.GOARCH,
		)
	}
	if err := running.CheckNext(u.Release); err != nil || !efi.SecureBoot() {
		return err
	}
	trusted, err := signing.Database.Get()
	if err != nil {
		return err
	}
	return signing.CheckTrusted(u.Kernel, trusted)
}

// replace has the idle slot's kernel image gone for as long as its root is not whole.
func (s *Slots) replace(ctx context.Context, kernel []byte, writeRoot func() error) error {
	path := s.Running.Other().Kernel()
	s.Say("update: emptying the idle slot")
	if err := slot.EndTrial(); err != nil {
		return err
	}
	if err := s.ESP.Write(ctx, func(dir string) error {
		if err := choose(dir, slot.Choice{Good: s.Running}); err != nil {
			return err
		}
		// Those are what a power cut leaves of durable.WriteFile.
		stale, err := filepath.Glob(filepath.Join(dir, filepath.Dir(path), ".*"))
		for _, file := range append(stale, filepath.Join(dir, path)) {
			if failed := os.Remove(file); !errors.Is(failed, fs.ErrNotExist) {
				err = errors.Join(err, failed)
			}
		}
		return err
	}); err != nil {
		return err
	}
	s.Say("update: writing the root")
	if err := writeRoot(); err != nil {
		return err
	}
	s.Say("update: writing the kernel image")
	return s.ESP.Write(
		ctx,
		func(dir string) error { return atomicfile.WriteFile(filepath.Join(dir, path), kernel, 0o600) },
	)
}

// Try has the next boot try the idle slot, which must hold that version. With back it must be the one that ran before.
func (s *Slots) Try(version string, back bool, deadline time.Duration) error {
	return s.change(func(state State) error {
		switch {
		case back && !state.Previous():
			return errors.New("it has no earlier version to go back to")
		case state.Idle.Version != version || version == "":
			return fmt.Errorf("the idle slot does not hold %.70q", version)
		case state.Choice.Good != s.Running:
			return errors.New("it runs a slot that was picked at its console; restart it, or send it an update, first")
		}
		if err := state.Running.CheckNext(state.Idle.Release); err != nil {
			return err
		}
		s.Say("update: trying " + version + " at the next boot")
		return slot.Trial{Slot: s.Running.Other(), Version: version, Deadline: deadline, Back: back}.Begin()
	})
}

// Previous reports whether the idle slot holds the version that ran before.
func (s State) Previous() bool { return s.Choice.Previous && !s.OnTrial && s.Idle.Version != "" }
