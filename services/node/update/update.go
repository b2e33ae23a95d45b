// Package update updates a machine that has two A/B slots. It writes the new version into the idle slot, boots that
// once on trial, and keeps it if the node becomes healthy.
//
// Package slot has what the loader is told. Until a trial is passed, every step leaves the old slot the one that starts
// by default.
package update

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/release"
	"github.com/keelson-os/keelson/image/uki"
	"github.com/keelson-os/keelson/kernel/watchdog"
	"github.com/keelson-os/keelson/storage/disk"
	"github.com/keelson-os/keelson/storage/esp"
	"github.com/keelson-os/keelson/storage/slot"
	"github.com/keelson-os/keelson/storage/verity"
)

// Slots are one machine's two slots.
type Slots struct {
	Disk    *disk.Disk
	ESP     *esp.Partition
	Running slot.Slot
	// Say tells the console of each step.
	Say func(string)
	// Watchdog resets the machine if a trial hangs.
	Watchdog *watchdog.Keeper

	busy          sync.Mutex
	known         atomic.Pointer[State]
	loaderProblem atomic.Pointer[string]
}

// A Content is what a slot holds. It is zero for one that is empty.
type Content struct {
	release.Release
	Root verity.Root
	// Arguments are those that were added to its kernel image.
	Arguments []string
	// IsFirst says that it is the first release, the only one whose kernel image carries no boot loader.
	IsFirst bool
}

// State says what the slots hold, and which of them starts.
type State struct {
	Running, Idle Content
	Choice        slot.Choice
	// Trial is the running slot's while OnTrial is set. Otherwise it is one that has failed or is due, or zero.
	Trial   slot.Trial
	OnTrial bool
	// Loader is the name and the version of the boot loader, if it has them.
	Loader string
}

// State returns nil until the slots have been read. It never waits.
func (s *Slots) State() *State { return s.known.Load() }

// Previous reports whether the idle slot holds the version that ran before.
func (s State) Previous() bool { return s.Choice.Previous && !s.OnTrial && s.Idle.Version != "" }

// CheckNetwork returns an error if the idle slot's release would misread the node's network settings.
func (s State) CheckNetwork(network config.Network) error {
	if !s.Idle.IsFirst || network.SuitsFirstRelease() {
		return nil
	}
	return fmt.Errorf("its network settings have %s, which %s would misread; take them out of the configuration first",
		config.NewLinkSettings, s.Idle.Version)
}

// refresh reads the slots again.
func (s *Slots) refresh() error {
	var state State
	err := s.ESP.Read(func(dir string) (err error) {
		state, err = readSlots(dir, s.Running)
		return err
	})
	if err != nil {
		return err
	}
	state.Trial = slot.LastTrial()
	state.OnTrial = state.Trial.Slot == s.Running && state.Choice.Good != s.Running
	s.known.Store(&state)
	return nil
}

// readSlots returns what the EFI system partition at dir says. An idle slot that cannot be read counts as empty.
func readSlots(dir string, running slot.Slot) (State, error) {
	var state State
	if idle, err := readContent(dir, running.Other()); err == nil {
		state.Idle = idle
	}
	choice, err := os.ReadFile(filepath.Join(dir, slot.ChoiceFile))
	if err != nil {
		return State{}, err
	}
	state.Choice = slot.ParseChoice(choice)
	loader, _ := os.ReadFile(filepath.Join(dir, esp.Loader)) // its update reports the error
	state.Loader = loaderName(loader)
	state.Running, err = readContent(dir, running)
	return state, err
}

func readContent(dir string, which slot.Slot) (c Content, err error) {
	f, err := os.Open(filepath.Join(dir, which.Kernel()))
	if err != nil {
		return Content{}, err
	}
	defer f.Close()
	c.Release, c.Root, err = uki.Describe(f)
	if err != nil {
		return c, err
	}
	loader, err := uki.CarriedLoader(f)
	c.IsFirst = err == nil && loader == nil // the loader's update reports the error
	c.Arguments, err = uki.Arguments(f)
	return c, err
}

// writeChoice overwrites the loader's configuration in place, which is atomic for its one sector.
func writeChoice(dir string, c slot.Choice) error {
	return atomicfile.Overwrite(filepath.Join(dir, slot.ChoiceFile), c.Encode())
}

// change lets one change of the slots run at a time, and none during a trial, whose way back is the idle slot.
func (s *Slots) change(do func(State) error) error {
	if !s.busy.TryLock() {
		return reason.UpdateInProgress.New("another update is under way")
	}
	defer s.busy.Unlock()
	state := s.State()
	if state == nil {
		return errors.New(`the slots have not been read; see the service "slots"`)
	}
	if state.OnTrial {
		return reason.UpdateOnTrial.New(state.Running.Version + " is still on trial")
	}
	err := do(*state)
	refreshErr := s.refresh() // a change that failed half way may have emptied the idle slot
	return errors.Join(err, refreshErr)
}

// Exclusively calls do while no update can change the boot files, unless one is under way or on trial.
func (s *Slots) Exclusively(do func() error) error {
	return s.change(func(State) error { return do() })
}

// Try makes the next boot try the idle slot, which must hold that version. With back, it must also be the version that
// ran before. The deadline is how long after its start the node must be healthy.
func (s *Slots) Try(version string, back bool, deadline time.Duration) error {
	return s.change(func(state State) error {
		if err := checkTrial(state, s.Running, version, back); err != nil {
			return err
		}
		s.Say("update: trying " + version + " at the next boot")
		return slot.Trial{Slot: s.Running.Other(), Version: version, Deadline: deadline, Back: back}.Begin()
	})
}

func checkTrial(state State, running slot.Slot, version string, back bool) error {
	switch {
	case back && !state.Previous():
		return errors.New("it has no earlier version to go back to")
	case state.Idle.Version != version || version == "":
		return fmt.Errorf("the idle slot does not hold %.70q", version)
	case state.Choice.Good != running:
		return errors.New("it runs a slot that was picked at its console; restart it, or send it an update, first")
	}
	return state.Running.CheckNext(state.Idle.Release)
}
