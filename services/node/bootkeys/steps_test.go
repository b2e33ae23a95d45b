package bootkeys

import (
	"crypto/rsa"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/keelson-os/keelson/image/imagetest"
	"github.com/keelson-os/keelson/image/signing"
)

func public(k signing.Key) []byte { return k.Certificate.RawSubjectPublicKeyInfo }

// A rotation is of a machine that has enrolled the old key, and trusts that of an option ROM too.
type rotation struct {
	old, next, rom signing.Key
	sim            simulator
	machine        state
}

func newRotation(t *testing.T) rotation {
	r := rotation{old: imagetest.Key(t), next: imagetest.Key(t), rom: imagetest.Key(t)}
	r.sim = simulator{files: []string{"idle", "running", "loader"}, secureBoot: true}
	r.machine = state{firmware: signing.Firmware{}, signers: map[string][]*x509.Certificate{}}
	for _, name := range r.sim.files {
		r.machine.signers[name] = []*x509.Certificate{r.old.Certificate}
	}
	enrolment, err := r.old.Enrolment(r.rom.Certificate)
	imagetest.Must(t, err)
	steps, err := settingSteps(enrolment)
	imagetest.Must(t, err)
	for _, s := range steps {
		r.machine = r.machine.after(s)
	}
	return r
}

// due returns the steps that the CLI would bring to a machine.
func (r rotation) due(t *testing.T, machine state) []step {
	succession := signing.Succession{
		Next:   r.next,
		Former: [][]byte{public(r.old)},
		Held:   []*rsa.PrivateKey{r.old.PrivateKey},
	}
	before, after, err := succession.Settings(machine.firmware)
	imagetest.Must(t, err)
	steps, err := settingSteps(before)
	imagetest.Must(t, err)
	program, err := r.old.Sign(imagetest.Program(t))
	imagetest.Must(t, err)
	signature, err := r.next.Signature(program)
	imagetest.Must(t, err)
	for _, name := range r.sim.files {
		if machine.signers[name][0].Equal(r.old.Certificate) {
			s, err := fileStep(name, program, signature, public(r.next))
			imagetest.Must(t, err)
			steps = append(steps, s)
		}
	}
	last, err := settingSteps(after)
	imagetest.Must(t, err)
	return append(steps, last...)
}

func TestARotationGoesOnFromAnyStep(t *testing.T) {
	r := newRotation(t)
	all := r.due(t, r.machine)
	for done, machine := 0, r.machine; done < len(all); done++ {
		machine = machine.after(all[done])
		rest := r.due(t, machine)
		if _, _, err := r.sim.walk(machine, rest); err != nil || len(rest) != len(all)-done-1 {
			t.Fatalf("after %s, %d steps are due: %v", all[done].what, len(rest), err)
		}
		end := machine
		for _, s := range rest {
			end = end.after(s)
		}
		for key, want := range map[*signing.Key]string{&r.old: "[]", &r.next: "[db KEK PK]", &r.rom: "[db]"} {
			if got, err := end.firmware.Trusting(public(*key)); err != nil || fmt.Sprint(got) != want {
				t.Errorf("after %s, a key ends up in %v, and not in %s: %v", all[done].what, got, want, err)
			}
		}
	}
}

func TestStepsThatWouldLeaveAMachineUnbootableAreRefused(t *testing.T) {
	r := newRotation(t)
	all := r.due(t, r.machine)
	for _, left := range []int{0, 2, 3} { // the db with both keys, the running kernel image, the loader
		if _, _, err := r.sim.walk(r.machine, slices.Delete(slices.Clone(all), left, left+1)); err == nil {
			t.Errorf("it goes ahead without %s", all[left].what)
		}
	}
	program := imagetest.Program(t)
	signature, err := r.next.Signature(program)
	imagetest.Must(t, err)
	if _, err := fileStep("loader", program, signature, public(r.old)); err == nil {
		t.Error("a signature is taken that is not the image key's")
	}
	program[len(program)-1]++
	if _, err := fileStep("loader", program, signature, public(r.next)); err == nil {
		t.Error("another file's signature is taken")
	}
}

func TestFirmwareThatIsNotOursIsLeftAlone(t *testing.T) {
	r := newRotation(t)
	keyLost := signing.Succession{Next: r.next, Former: [][]byte{public(r.old)}}
	if _, _, err := keyLost.Settings(r.machine.firmware); !errors.Is(err, signing.ErrNotOwner) {
		t.Errorf("without the old key: %v", err)
	}
	byHand := r.machine.after(r.due(t, r.machine)[0])
	cases := map[string]signing.Firmware{"the new key added by hand": byHand.firmware, "no keys": {}}
	for name, firmware := range cases {
		if before, after, err := keyLost.Settings(firmware); err != nil || len(before)+len(after) > 0 {
			t.Errorf("with %s, %d and %d settings are due: %v", name, len(before), len(after), err)
		}
	}
}
