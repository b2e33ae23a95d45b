package update

import (
	"bytes"
	"context"
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/foxboron/go-uefi/authenticode"

	"github.com/keelson-os/keelson/image/signing"
	"github.com/keelson-os/keelson/image/uki"
	"github.com/keelson-os/keelson/kernel/efi"
	"github.com/keelson-os/keelson/storage/esp"
	"github.com/keelson-os/keelson/storage/slot"
)

// previousLoader is where the loader that was replaced stays, for the firmware's menu to start if the new one fails.
const previousLoader = "loader/previous.efi"

// bootPartition is the part of an [esp.Partition] that updating the loader takes.
type bootPartition interface {
	Read(use func(dir string) error) error
	Write(ctx context.Context, use func(dir string) error) error
	Replace(ctx context.Context, name string, data []byte) error
}

// updateLoader installs the running release's loader, if that release has been kept. A failure leaves the old loader,
// which still works, so it is only a warning. The next boot tries again, as it does after a power cut.
func (s *Slots) updateLoader(ctx context.Context) {
	if !s.busy.TryLock() {
		return // the service was restarted during an update
	}
	defer s.busy.Unlock()
	u := loaderUpdate{boot: s.ESP, running: s.Running, secureBoot: efi.SecureBoot(), say: s.Say}
	problem := ""
	if err := u.run(context.WithoutCancel(ctx)); err != nil {
		problem = err.Error()
	}
	s.loaderProblem.Store(&problem)
}

// LoaderProblem says why the boot loader is not that of the running release, or is "".
func (s *Slots) LoaderProblem() string {
	if problem := s.loaderProblem.Load(); problem != nil {
		return *problem
	}
	return ""
}

// A loaderUpdate makes the installed loader the one that the good slot's kernel image carries.
type loaderUpdate struct {
	boot       bootPartition
	running    slot.Slot
	secureBoot bool
	say        func(string)
}

func (u loaderUpdate) run(ctx context.Context) error {
	var installed, next []byte
	err := u.boot.Read(func(dir string) (err error) {
		installed, next, err = u.due(dir)
		return err
	})
	if err != nil || next == nil {
		return err
	}
	u.say("update: installing the boot loader " + loaderName(next))
	if digestOf(installed) != nil {
		keep := func(dir string) error { return os.WriteFile(filepath.Join(dir, previousLoader), installed, 0o600) }
		if err := u.boot.Write(ctx, keep); err != nil {
			return fmt.Errorf("keep a copy of the old one: %w", err)
		}
	}
	return u.boot.Replace(ctx, esp.Loader, next)
}

// due returns the loader on the EFI system partition at dir, and the one that is to replace it, or nil.
func (u loaderUpdate) due(dir string) (installed, next []byte, err error) {
	choice, err := os.ReadFile(filepath.Join(dir, slot.ChoiceFile))
	if err != nil || slot.ParseChoice(choice).Good != u.running { // it is on trial, or was picked at the console
		return nil, nil, err
	}
	kernel, err := os.Open(filepath.Join(dir, u.running.Kernel()))
	if err != nil {
		return nil, nil, err
	}
	defer kernel.Close()
	next, err = uki.CarriedLoader(kernel)
	if err != nil || next == nil {
		return nil, nil, err
	}
	installed, err = os.ReadFile(filepath.Join(dir, esp.Loader))
	if err != nil || !improves(next, installed) {
		return nil, nil, err
	}
	whole, err := os.ReadFile(kernel.Name())
	if err != nil {
		return nil, nil, err
	}
	if err := checkLoader(next, installed, whole, u.secureBoot); err != nil {
		return nil, nil, err
	}
	return installed, next, nil
}

// improves reports whether next is another program than the installed one, or has the signature that it lacks.
// Another signature alone does not count: a rotation of the image key signs the installed loader anew.
func improves(next, installed []byte) bool {
	if bytes.Equal(next, installed) {
		return false
	}
	return !bytes.Equal(digestOf(next), digestOf(installed)) || (signersOf(installed) == nil && signersOf(next) != nil)
}

// checkLoader returns an error unless the firmware will start next, and measure what it does for the installed one.
// It has just started the kernel image, so it trusts whoever has signed that.
func checkLoader(next, installed, kernel []byte, secureBoot bool) error {
	signedAlike := func(other []byte) bool {
		return slices.EqualFunc(signersOf(next), signersOf(other), (*x509.Certificate).Equal)
	}
	switch {
	case digestOf(next) == nil:
		return errors.New("the one in the kernel image is not an EFI program")
	case !signedAlike(kernel):
		return errors.New("the key that signed the kernel image has not signed the boot loader in it")
	case secureBoot && digestOf(installed) != nil && !signedAlike(installed):
		return errors.New("another key has signed the installed one, and the TPM would not unseal the disks without it")
	}
	return nil
}

// digestOf leaves out a program's signatures. It returns nil for what is no program.
func digestOf(program []byte) []byte {
	parsed, err := authenticode.Parse(bytes.NewReader(program))
	if err != nil {
		return nil
	}
	return parsed.Hash(crypto.SHA256)
}

func signersOf(program []byte) []*x509.Certificate {
	signers, _ := signing.Signers(program) // what cannot be read has none
	return signers
}

// loaderName returns the name and the version that systemd-boot has in its file, or "".
func loaderName(program []byte) string {
	found := regexp.MustCompile(`#### LoaderInfo: ([ -~]{1,100}?) ####`).FindSubmatch(program)
	if found == nil {
		return ""
	}
	return string(found[1])
}
