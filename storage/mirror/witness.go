package mirror

import (
	"bytes"
	"slices"

	"github.com/google/uuid"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/kernel/efi"
)

// A Witness is what the machine remembers of its mirror, outside the disks.
type Witness struct {
	Mirror uuid.UUID `json:"mirror"`
	// Current are the halves that have every write.
	Current []uuid.UUID `json:"current"`
	// Diverted says that the last boot was cut short, because the firmware had started another half than these.
	Diverted bool `json:"diverted,omitempty"`
}

const witnessVariable = efi.Variable("KeelsonMirror" + efi.Keelson)

var witnessFormat = atomicfile.Format[Witness]{Name: "keelson-mirror", Version: 1}

// WitnessOf returns the witness which says that just these halves, at least one, have every write.
func WitnessOf(current ...Half) Witness {
	w := Witness{Mirror: current[0].Mirror()}
	for _, h := range current {
		w.Current = append(w.Current, h.ID())
	}
	slices.SortFunc(w.Current, func(a, b uuid.UUID) int { return bytes.Compare(a[:], b[:]) })
	return w
}

// LoadWitness returns the zero witness if the firmware has none that can be read.
func LoadWitness() Witness {
	data, _ := witnessVariable.Get()
	w, err := witnessFormat.Decode(data)
	if err != nil {
		return Witness{}
	}
	return w
}

// Save stores the witness, unless the firmware has it already.
func (w Witness) Save() error {
	data, err := witnessFormat.Encode(w)
	if err != nil {
		return err
	}
	if old, _ := witnessVariable.Get(); bytes.Equal(old, data) {
		return nil
	}
	return witnessVariable.Set(data)
}

func (w Witness) names(h Half) bool { return slices.Contains(w.Current, h.ID()) }
