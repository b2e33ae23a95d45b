// Package bootkeys moves a machine from former image keys to the current one. The CLI holds the private keys, and
// brings the signatures.
//
// The firmware first trusts both keys, then each boot file gets its new signature, and then the firmware drops the
// former key. Every step is one write, and leaves a machine that boots. Each also changes what the firmware measures
// into the TPM, so the disks' passphrase is sealed beforehand for every state on the way, and at the end for the last
// alone. Nothing is remembered: after a power cut, the CLI looks at the machine again and brings what is still due.
package bootkeys

import (
	"bytes"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/image/signing"
	"github.com/keelson-os/keelson/kernel/efi"
	"github.com/keelson-os/keelson/services/node/update"
	"github.com/keelson-os/keelson/storage/esp"
	"github.com/keelson-os/keelson/storage/keyring"
	"github.com/keelson-os/keelson/storage/tpm"
)

// A Machine is a node that has firmware and boot files of its own, which one in namespaces does not.
type Machine struct {
	Slots *update.Slots
	Keys  *keyring.Keyring
	TPM   tpm.Device

	changed atomic.Bool
}

// RestartDue reports whether the machine has yet to show that it boots, and opens its disks, with its new keys.
func (m *Machine) RestartDue() bool { return m.changed.Load() }

// Files returns the names of the boot files, in the order in which they are replaced.
func (m *Machine) Files() []string {
	return []string{m.Slots.Running.Other().Kernel(), m.Slots.Running.Kernel(), esp.Loader}
}

// Read returns the content of one of the [Machine.Files], or an [fs.ErrNotExist].
func (m *Machine) Read(name string) (program []byte, err error) {
	if !slices.Contains(m.Files(), name) {
		return nil, fmt.Errorf("%.100q is not a boot file: %w", name, fs.ErrNotExist)
	}
	err = m.Slots.ESP.Read(func(dir string) (err error) {
		program, err = os.ReadFile(filepath.Join(dir, name))
		return err
	})
	return program, err
}

func (m *Machine) state() (state, error) {
	firmware, err := signing.ReadFirmware()
	if err != nil {
		return state{}, err
	}
	s := state{firmware: firmware, signers: map[string][]*x509.Certificate{}}
	for _, name := range m.Files() {
		program, err := m.Read(name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return state{}, err
		}
		s.signers[name], _ = signing.Signers(program) // what a failed update has left may be anything
	}
	return s, nil
}

// Inspect returns the firmware's keys, and the names of the boot files that a former key has signed.
func (m *Machine) Inspect(owner seed.Owner) (firmware signing.Firmware, stale []string, err error) {
	s, err := m.state()
	if err != nil {
		return nil, nil, err
	}
	isFormer := func(c *x509.Certificate) bool { return signing.HasKey(c, owner.FormerImages...) }
	for _, name := range m.Files() {
		if slices.ContainsFunc(s.signers[name], isFormer) {
			stale = append(stale, name)
		}
	}
	return s.firmware, stale, nil
}

// A Change is what the CLI has signed for one machine.
type Change struct {
	// Before is written to the firmware before the boot files get their signatures, and After afterwards.
	Before, After []signing.Setting
	// Signatures are by the names of the boot files.
	Signatures map[string][]byte
}

// ErrUnchanged is returned for a change that could leave the machine unbootable or locked at some step.
var ErrUnchanged = errors.New("nothing was changed")

// Apply carries a change out, unless an update is under way or on trial.
func (m *Machine) Apply(ctx context.Context, owner seed.Owner, c Change) error {
	ctx = context.WithoutCancel(ctx) // a caller that hangs up leaves nothing half done
	return m.Slots.Exclusively(func() error { return m.apply(ctx, owner, c) })
}

func (m *Machine) apply(ctx context.Context, owner seed.Owner, c Change) error {
	now, err := m.state()
	if err != nil {
		return err
	}
	steps, err := m.steps(owner, c)
	if err != nil {
		return err
	}
	sim, err := m.newSimulator(owner, c)
	if err != nil {
		return fmt.Errorf("%w; %w", err, ErrUnchanged)
	}
	onTheWay, last, err := sim.walk(now, steps)
	if err != nil {
		return fmt.Errorf("%w; %w", err, ErrUnchanged)
	}
	if err := m.seal(ctx, onTheWay); err != nil {
		return err
	}
	for _, s := range steps {
		m.Slots.Say("keys: replacing " + s.what)
		if sim.affectsBoot(s) {
			m.changed.Store(true)
		}
		if err := m.write(ctx, s); err != nil {
			resealErr := m.sealAfterFailure(ctx, sim, onTheWay)
			return errors.Join(fmt.Errorf("replace %s: %w", s.what, err), resealErr)
		}
	}
	return m.seal(ctx, last)
}

// newSimulator reads the firmware's event log only if the disks' passphrase has to be sealed anew.
func (m *Machine) newSimulator(owner seed.Owner, c Change) (simulator, error) {
	sim := simulator{owner: owner, files: m.Files(), secureBoot: efi.SecureBoot()}
	keys := m.Keys.Status()
	changesFirmware := len(c.Before)+len(c.After) > 0
	mustReseal := keys.Has.TPM && !keys.TPMAlone && (sim.secureBoot || changesFirmware || keys.InTransition)
	if !mustReseal {
		return sim, nil
	}
	log, err := m.bootLog()
	if err != nil {
		return simulator{}, err
	}
	sim.log = &log
	return sim, nil
}

// sealAfterFailure also seals for the state that a failed step has left, which may be none of those on the way.
func (m *Machine) sealAfterFailure(ctx context.Context, sim simulator, onTheWay []tpm.BootState) error {
	now, err := m.state()
	if err != nil {
		return err
	}
	states, err := sim.boots(now)
	if err != nil {
		return err
	}
	return m.seal(ctx, withStates(onTheWay, states...))
}

func (m *Machine) bootLog() (tpm.BootLog, error) {
	state, err := m.TPM.BootState()
	if err != nil {
		return tpm.BootLog{}, err
	}
	data, err := os.ReadFile(layout.BootLog)
	if err != nil {
		return tpm.BootLog{}, fmt.Errorf("read the firmware's event log: %w", err)
	}
	return tpm.ParseBootLog(data, state)
}

// seal does nothing if there are no states, which is so when the TPM is not concerned.
func (m *Machine) seal(ctx context.Context, states []tpm.BootState) error {
	if len(states) == 0 {
		return nil
	}
	return m.Keys.SealFor(ctx, states...)
}

// steps returns the writes that a change consists of, in order.
func (m *Machine) steps(owner seed.Owner, c Change) ([]step, error) {
	before, err := settingSteps(c.Before)
	if err != nil {
		return nil, err
	}
	after, err := settingSteps(c.After)
	if err != nil {
		return nil, err
	}
	var files []step
	for _, name := range m.Files() {
		if c.Signatures[name] == nil {
			continue
		}
		program, err := m.Read(name)
		if err != nil {
			return nil, err
		}
		signed, err := fileStep(name, program, c.Signatures[name], owner.Image)
		if err != nil {
			return nil, err
		}
		files = append(files, signed)
	}
	return slices.Concat(before, files, after), nil
}

// write carries one step out. It reads a variable back, since firmware may store something else without an error.
func (m *Machine) write(ctx context.Context, s step) error {
	if s.variable == "" {
		return m.Slots.ESP.Replace(ctx, s.file, s.content)
	}
	if err := s.variable.SetSigned(s.signed); err != nil {
		return err
	}
	if stored, err := s.variable.Get(); err != nil || !bytes.Equal(stored, s.content) {
		return errors.Join(errors.New("the firmware has stored something else"), err)
	}
	return nil
}
