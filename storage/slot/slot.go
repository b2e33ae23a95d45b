// Package slot says which of its two A/B slots a machine starts. Each slot holds one version of Keelson.
//
// The loader's configuration names the one that has proved good. It is always
// one sector of text, so that a power cut cannot tear it.
//
// The other is started only through LoaderEntryOneShot, an EFI variable that
// the loader deletes as it reads it. So whatever ends that boot, the next is
// the good slot's. The variable KeelsonTrial, a "keelson-trial" document, says
// what is being tried and, afterwards, why it failed.
package slot

import (
	"fmt"
	"strings"
	"time"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/kernel/efi"
	"github.com/keelson-os/keelson/storage/disk"
)

// A Slot is "a" or "b".
type Slot string

// The slots.
const (
	A Slot = "a"
	B Slot = "b"
)

// BootedVariable is the environment variable in which the initramfs tells PID 1 its slot.
const BootedVariable = "KEELSON_SLOT"

// MaxRoot is the size of the largest root filesystem, with its hash tree. A slot has room for two, so an update is
// received and checked before it replaces anything.
const MaxRoot = disk.SlotSize / 2

// These bound the time that a slot may be given to prove itself.
const (
	MinTrial = time.Minute
	MaxTrial = 2 * time.Hour
)

// Other returns the other slot.
func (s Slot) Other() Slot {
	if s == A {
		return B
	}
	return A
}

// Partition returns the number of the slot's partition.
func (s Slot) Partition() int {
	if s == A {
		return disk.SlotA
	}
	return disk.SlotB
}

// entry returns the name of the slot's kernel image, which is also the name of its entry in the loader's menu.
func (s Slot) entry() string { return "keelson-" + string(s) + ".efi" }

// Kernel returns the path of its kernel image on the EFI system partition.
func (s Slot) Kernel() string { return "EFI/Linux/" + s.entry() }

// Selected returns the slot whose kernel image the loader started.
func Selected() Slot {
	if strings.EqualFold(efi.Variable("LoaderEntrySelected"+efi.Loader).Text(), B.entry()) {
		return B
	}
	return A
}

// ChoiceFile is the loader's configuration, on the EFI system partition.
const ChoiceFile = "loader/loader.conf"

// A Choice is what that file says.
type Choice struct {
	// Good is the slot that starts by default.
	Good Slot
	// Previous says that the other slot holds the version which ran before.
	Previous bool
}

const previousComment = "# the other slot ran before\n"

// Encode returns the file's content, padded with a comment to exactly one sector.
func (c Choice) Encode() []byte {
	text := "timeout 0\neditor no\ndefault " + c.Good.entry() + "\n"
	if c.Previous {
		text += previousComment
	}
	return fmt.Appendf(nil, "%-511s\n", text+"#")
}

// ParseChoice reads that file. One that names no default means slot A, which is all that such a disk has.
func ParseChoice(data []byte) Choice {
	c := Choice{Good: A, Previous: strings.Contains(string(data), previousComment)}
	if strings.Contains(string(data), "default "+B.entry()) {
		c.Good = B
	}
	return c
}

// A Trial is one attempt to run a slot.
type Trial struct {
	Slot    Slot   `json:"slot"`
	Version string `json:"version"`
	// Deadline is how long after its start it must be healthy.
	Deadline time.Duration `json:"deadline"`
	// Back says that it is a rollback.
	Back bool `json:"back,omitempty"`
	// Cause says why it failed. It is empty while that is not known.
	Cause string `json:"cause,omitempty"`
}

const (
	trialVariable = efi.Variable("KeelsonTrial" + efi.Keelson)
	oneShot       = efi.Variable("LoaderEntryOneShot" + efi.Loader)
)

var trialFormat = atomicfile.Format[Trial]{Name: "keelson-trial", Version: 1}

// LastTrial returns the trial that is under way or has failed. Its slot is empty if there is none.
func LastTrial() Trial {
	data, _ := trialVariable.Get()
	t, _ := trialFormat.Decode(data)
	return t
}

// Begin has the next boot, and only that one, start the trial's slot.
func (t Trial) Begin() error {
	if err := t.save(); err != nil {
		return err
	}
	return oneShot.Set(efi.UTF16(t.Slot.entry()))
}

// Fail records why the trial failed.
func (t Trial) Fail(cause string) error {
	t.Cause = fmt.Sprintf("%.400s", cause)
	return t.save()
}

func (t Trial) save() error {
	data, err := trialFormat.Encode(t)
	if err != nil {
		return err
	}
	return trialVariable.Set(data)
}

// EndTrial forgets the last trial, and calls it off if it has not started.
func EndTrial() error {
	// The other way round, a slot could start with no record that it is on trial.
	if err := oneShot.Set(nil); err != nil {
		return err
	}
	return trialVariable.Set(nil)
}
