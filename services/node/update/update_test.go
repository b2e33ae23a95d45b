package update

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/storage/slot"
)

func TestNothingChangesTheSlotsDuringATrialOrAnotherChange(t *testing.T) {
	var s Slots
	refusal := func() error {
		return s.Exclusively(func() error {
			t.Fatal("the change was made")
			return nil
		})
	}
	if refusal() == nil {
		t.Error("slots that have not been read give no error")
	}
	s.known.Store(&State{OnTrial: true})
	if err := refusal(); reason.Of(err) != reason.UpdateOnTrial {
		t.Errorf("during a trial: %v", err)
	}
	s.known.Store(&State{})
	s.busy.Lock()
	defer s.busy.Unlock()
	if err := refusal(); reason.Of(err) != reason.UpdateInProgress {
		t.Errorf("during another change: %v", err)
	}
}

func TestOnlyTheVersionInTheIdleSlotIsTriedAndOnlyFromTheGoodSlot(t *testing.T) {
	for want, c := range map[string]struct {
		idle, version string
		choice        slot.Choice
		back          bool
	}{
		`does not hold "3"`:     {idle: "2", version: "3", choice: slot.Choice{Good: slot.A}},
		`does not hold ""`:      {choice: slot.Choice{Good: slot.A}},
		"no earlier version":    {idle: "2", version: "2", choice: slot.Choice{Good: slot.A}, back: true},
		"picked at its console": {idle: "2", version: "2", choice: slot.Choice{Good: slot.B}},
	} {
		state := State{Choice: c.choice}
		state.Idle.Version = c.idle
		if err := checkTrial(state, slot.A, c.version, c.back); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestANodeWithABridgeDoesNotGoBackToTheFirstRelease(t *testing.T) {
	bridged, first := config.Network{Bridges: []config.Bridge{{Name: "br0"}}}, State{Idle: Content{IsFirst: true}}
	if first.CheckNetwork(bridged) == nil {
		t.Error("it may")
	}
	if err := first.CheckNetwork(config.Network{}); err != nil {
		t.Errorf("without a bridge: %v", err)
	}
	if err := (State{}).CheckNetwork(bridged); err != nil {
		t.Errorf("to a later release: %v", err)
	}
}

func TestEmptyingTheIdleSlotLeavesTheRunningOneAsTheDefault(t *testing.T) {
	dir := t.TempDir()
	err := os.CopyFS(dir, fstest.MapFS{
		slot.ChoiceFile:              {Data: slot.Choice{Good: slot.A, Previous: true}.Encode()},
		slot.A.Kernel():              {},
		slot.B.Kernel():              {},
		"EFI/Linux/.keelson-a.efi-1": {},
	})
	if err != nil {
		t.Fatal(err)
	}
	for range 2 { // after a power cut it is done again
		if err := emptyIdleSlot(dir, slot.B); err != nil {
			t.Fatal(err)
		}
	}
	if left, _ := fs.Glob(os.DirFS(dir), "EFI/Linux/*"); !slices.Equal(left, []string{slot.B.Kernel()}) {
		t.Errorf("left are %q", left)
	}
	text, _ := os.ReadFile(filepath.Join(dir, slot.ChoiceFile))
	if got := slot.ParseChoice(text); got != (slot.Choice{Good: slot.B}) {
		t.Errorf("the choice is %+v", got)
	}
}
