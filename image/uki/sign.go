package uki

import (
	"bytes"
	"crypto/x509"
	"debug/pe"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/keelson-os/keelson/image/signing"
)

// Loader is the section that holds the boot loader of the image's release, for the node to install. It lies here since
// a node of any release stores an update's kernel image whole, and since the root cannot hold a signature.
const Loader = ".loader"

const maxLoader = 4 << 20

// CarriedLoader returns the boot loader in a kernel image, or nil if it has none.
func CarriedLoader(image io.ReaderAt) ([]byte, error) {
	file, err := pe.NewFile(image)
	if err != nil {
		return nil, fmt.Errorf("the kernel image is not an EFI program: %w", err)
	}
	s := file.Section(Loader)
	if s == nil {
		return nil, nil
	}
	if s.VirtualSize > maxLoader {
		return nil, fmt.Errorf("the boot loader has %d bytes, and the limit is %d", s.VirtualSize, maxLoader)
	}
	loader := make([]byte, s.VirtualSize)
	if _, err := io.ReadFull(s.Open(), loader); err != nil {
		return nil, fmt.Errorf("read the boot loader in the kernel image: %w", err)
	}
	return loader, nil
}

// Sign signs a kernel image and the boot loader in it. It refuses a command line that could start anything but the
// image's own init and root. Signing the loader changes the image, and so drops other keys' signatures.
func Sign(image []byte, key signing.Key) ([]byte, error) {
	stub, sections, err := Split(image)
	if err != nil {
		return nil, err
	}
	if err := checkSections(stub, sections); err != nil {
		return nil, err
	}
	at := indexOf(sections, Loader)
	if at < 0 {
		return key.Sign(image)
	}
	loader := sections[at].Data
	signers, err := signing.Signers(loader)
	if err != nil {
		return nil, fmt.Errorf("the boot loader in the kernel image: %w", err)
	}
	if slices.EqualFunc(signers, []*x509.Certificate{key.Certificate}, (*x509.Certificate).Equal) {
		return key.Sign(image)
	}
	signature, err := key.Signature(loader)
	if err != nil {
		return nil, err
	}
	sections[at].Data, err = signing.WithSignature(loader, signature)
	if err != nil {
		return nil, err
	}
	image, err = Build(stub, sections...)
	if err != nil {
		return nil, err
	}
	return key.Sign(image)
}

// checkSections checks the command line, and that there is no second one for the stub to pick.
func checkSections(stub []byte, sections []Section) error {
	file, err := pe.NewFile(bytes.NewReader(stub))
	if err != nil {
		return fmt.Errorf("read the EFI stub: %w", err)
	}
	at := indexOf(sections, CommandLine)
	if at < 0 || indexOf(sections[at+1:], CommandLine) >= 0 || file.Section(CommandLine) != nil {
		return errors.New("the kernel image must have exactly one command line")
	}
	return checkCommandLine(string(sections[at].Data))
}
