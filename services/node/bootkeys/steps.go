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

// A step is one write, of a variable or of a file.
type step struct {
	what    string
	content []byte

	variable efi.Variable
	signed   []byte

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

func fileStep(name string, program, signature, imageKey []byte) (s step, err error) {
	s = step{what: name, file: name}
	if s.content, err = signing.WithSignature(program, signature); err != nil {
		return s, fmt.Errorf("%s: %w", name, err)
	}
	if s.signers, err = signing.Signers(s.content); err != nil {
		return s, fmt.Errorf("%s: %w", name, err)
	}
	if len(s.signers) != 1 || !signing.HasKey(s.signers[0], imageKey) {
		return s, fmt.Errorf("the new signature of %s is not the image key's, or is of another file", name)
	}
	return s, nil
}

func (s state) after(next step) state {
	s.firmware, s.signers = maps.Clone(s.firmware), maps.Clone(s.signers)
	if next.variable != "" {
		s.firmware[next.variable] = next.content
	} else {
		s.signers[next.file] = next.signers
	}
	return s
}

// A judge tells what a boot would come to.
type judge struct {
	owner seed.Owner
	// files are the idle slot's kernel image, the running slot's, and the loader.
	files      []string
	secureBoot bool
	// log is nil if the disks are not sealed, or if the change cannot alter what the TPM measures.
	log *tpm.BootLog
}

// walk checks that the machine boots after each step. It returns the TPM's states for every boot on the way, and
// for those after the last step.
func (j judge) walk(now state, steps []step) (onTheWay, last []tpm.BootState, err error) {
	for i := 0; i <= len(steps); i++ {
		if i > 0 {
			now = now.after(steps[i-1])
		}
		if last, err = j.boots(now); err != nil {
			return nil, nil, err
		}
		onTheWay = withStates(onTheWay, last...)
	}
	return onTheWay, last, nil
}

func withStates(all []tpm.BootState, more ...tpm.BootState) []tpm.BootState {
	for _, s := range more {
		if !slices.ContainsFunc(all, func(known tpm.BootState) bool { return bytes.Equal(known, s) }) {
			all = append(all, s)
		}
	}
	return all
}

// boots returns the TPM's states after a boot of the running slot, and of the idle one if that boots.
func (j judge) boots(s state) (states []tpm.BootState, err error) {
	idle, running, loader := j.files[0], j.files[1], j.files[2]
	for _, kernel := range []string{running, idle} {
		boot := tpm.Boot{Variables: map[string][]byte{}, Replaces: j.isOwners}
		for v, content := range s.firmware {
			boot.Variables[signing.Name(v)] = content
		}
		boot.DBEntries, err = j.authorities(s, loader, kernel)
		switch {
		case errors.Is(err, signing.ErrUntrusted) && kernel == idle, err == nil && j.log == nil:
			continue
		case errors.Is(err, signing.ErrUntrusted):
			return nil, errors.New("the firmware would no longer start the boot files")
		case err != nil:
			return nil, err
		}
		predicted, err := j.log.Predict(boot)
		if err != nil {
			return nil, err
		}
		states = withStates(states, predicted)
	}
	return states, nil
}

func (j judge) authorities(s state, files ...string) (entries [][]byte, err error) {
	if !j.secureBoot {
		return nil, nil
	}
	for _, name := range files {
		entry, err := s.firmware.Authority(s.signers[name])
		if err != nil {
			return nil, err
		}
		entries = append(entries, entry.Data)
	}
	return entries, nil
}

func (j judge) isOwners(entry []byte) bool {
	certificate, err := signing.ParseEntry(entry)
	return err == nil && signing.HasKey(certificate, j.owner.Images()...)
}
