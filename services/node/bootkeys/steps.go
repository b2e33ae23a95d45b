package bootkeys

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/image/signing"
	"github.com/keelson-os/keelson/kernel/efi"
	"github.com/keelson-os/keelson/storage/tpm"
)

// A state is all that decides whether a machine boots, and what its firmware measures.
type state struct {
	firmware signing.Firmware
	// signers are those of each boot file that is there.
	signers map[string][]*x509.Certificate
}

// A step is one write, of either a firmware variable or a boot file.
type step struct {
	// what names it for the operator, and content is what it holds afterwards.
	what    string
	content []byte

	// These are set for a variable: signed is the content with its signature.
	variable efi.Variable
	signed   []byte

	// These are set for a file.
	file    string
	signers []*x509.Certificate
}

func settingSteps(settings []signing.Setting) (steps []step, err error) {
	for _, s := range settings {
		if !slices.Contains(signing.Variables(), s.Variable) {
			return nil, fmt.Errorf("%.100q is none of db, KEK and PK", s.Variable)
		}
		content, err := s.Content()
		if err != nil {
			return nil, err
		}
		what := "the firmware's " + signing.Name(s.Variable)
		steps = append(steps, step{what: what, content: content, variable: s.Variable, signed: s.Data})
	}
	return steps, nil
}

// fileStep returns the step that gives a boot file a signature, which must be by the image key.
func fileStep(name string, program, signature, imageKey []byte) (step, error) {
	content, err := signing.WithSignature(program, signature)
	if err != nil {
		return step{}, fmt.Errorf("%s: %w", name, err)
	}
	signers, err := signing.Signers(content)
	if err != nil {
		return step{}, fmt.Errorf("%s: %w", name, err)
	}
	if len(signers) != 1 || !signing.HasKey(signers[0], imageKey) {
		return step{}, fmt.Errorf("the new signature of %s is not the image key's, or is of another file", name)
	}
	return step{what: name, content: content, file: name, signers: signers}, nil
}

// after returns the state that a step leads to, and leaves s as it is.
func (s state) after(next step) state {
	s.firmware, s.signers = maps.Clone(s.firmware), maps.Clone(s.signers)
	if next.variable != "" {
		s.firmware[next.variable] = next.content
	} else {
		s.signers[next.file] = next.signers
	}
	return s
}

// A simulator predicts whether the machine would boot in a state, and what its TPM would then have measured.
type simulator struct {
	owner seed.Owner
	// files are the idle slot's kernel image, the running slot's, and the loader.
	files      []string
	secureBoot bool
	// log is nil if the disks are not sealed, or if the change cannot alter what the TPM measures.
	log *tpm.BootLog
}

// affectsBoot reports whether a step changes what the firmware checks or measures.
func (sim simulator) affectsBoot(s step) bool {
	return sim.secureBoot || (s.variable != "" && sim.log != nil)
}

// walk checks that the machine boots now and after each step. It returns the TPM's states for every boot on the way,
// and for those after the last step.
func (sim simulator) walk(now state, steps []step) (onTheWay, last []tpm.BootState, err error) {
	states := []state{now}
	for _, s := range steps {
		now = now.after(s)
		states = append(states, now)
	}
	for _, s := range states {
		last, err = sim.boots(s)
		if err != nil {
			return nil, nil, err
		}
		onTheWay = withStates(onTheWay, last...)
	}
	return onTheWay, last, nil
}

// withStates appends those of more that all does not have yet.
func withStates(all []tpm.BootState, more ...tpm.BootState) []tpm.BootState {
	for _, s := range more {
		if !slices.ContainsFunc(all, func(known tpm.BootState) bool { return bytes.Equal(known, s) }) {
			all = append(all, s)
		}
	}
	return all
}

// boots returns the TPM's states after a boot of the running slot, and of the idle one if that boots. It returns an
// error if the running slot would not boot.
func (sim simulator) boots(s state) (states []tpm.BootState, err error) {
	idle, running, loader := sim.files[0], sim.files[1], sim.files[2]
	variables := map[string][]byte{}
	for v, content := range s.firmware {
		variables[signing.Name(v)] = content
	}
	for _, kernel := range []string{running, idle} {
		entries, err := sim.dbEntries(s, loader, kernel)
		switch {
		case errors.Is(err, signing.ErrUntrusted) && kernel == idle: // it is empty, or holds a failed update
			continue
		case errors.Is(err, signing.ErrUntrusted):
			return nil, errors.New("the firmware would no longer start the boot files")
		case err != nil:
			return nil, err
		case sim.log == nil:
			continue
		}
		predicted, err := sim.log.Predict(tpm.Boot{Variables: variables, DBEntries: entries, Replaces: sim.isOwners})
		if err != nil {
			return nil, err
		}
		states = withStates(states, predicted)
	}
	return states, nil
}

// dbEntries returns the entry of the firmware's db that vouches for each file. Without Secure Boot there are none.
func (sim simulator) dbEntries(s state, files ...string) (entries [][]byte, err error) {
	if !sim.secureBoot {
		return nil, nil
	}
	for _, name := range files {
		entry, err := s.firmware.TrustingEntry(s.signers[name])
		if err != nil {
			return nil, err
		}
		entries = append(entries, entry.Data)
	}
	return entries, nil
}

// isOwners reports whether an entry of db is one of the owner's image keys, current or former.
func (sim simulator) isOwners(entry []byte) bool {
	certificate, err := signing.ParseEntry(entry)
	return err == nil && signing.HasKey(certificate, sim.owner.Images()...)
}
