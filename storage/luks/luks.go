// Package luks works on LUKS2 headers, through cryptsetup.
package luks

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/keelson-os/keelson/base/process"
)

const cipher = "aes-xts-plain64"

// cheapKDF returns the flags for a cheap key derivation. Passphrases are random, so stretching them would add nothing.
func cheapKDF() []string { return []string{"--pbkdf=pbkdf2", "--pbkdf-force-iterations=1000"} }

// A Runner runs a program, with that standard input, and returns its standard output.
type Runner func(ctx context.Context, input []byte, name string, args ...string) ([]byte, error)

// A Header is the LUKS2 header of one device.
type Header struct {
	Device string
	Run    Runner
}

func (h Header) run(ctx context.Context, input []byte, args ...string) error {
	_, err := h.Run(ctx, input, "cryptsetup", args...)
	return err
}

// Format replaces the header, and so destroys what the device held.
func (h Header) Format(ctx context.Context, passphrase []byte, label string) error {
	args := []string{
		"luksFormat",
		"--batch-mode",
		"--type=luks2",
		"--key-file=-",
		"--cipher=" + cipher,
		"--key-size=512",
		"--sector-size=4096",
		"--luks2-keyslots-size=4m",
		"--offset=16384",
		"--label=" + label,
		h.Device,
	}
	return h.run(ctx, passphrase, append(args, cheapKDF()...)...)
}

// Open makes the decrypted device appear as /dev/mapper/NAME.
func (h Header) Open(ctx context.Context, passphrase []byte, name string) error {
	return h.run(ctx, passphrase, "open", "--key-file=-", "--allow-discards", h.Device, name)
}

// Test returns nil if the passphrase would open the device.
func (h Header) Test(ctx context.Context, passphrase []byte) error {
	return h.run(ctx, passphrase, "open", "--test-passphrase", "--key-file=-", h.Device)
}

// IsRefusal reports whether an error of [Header.Test] says that the passphrase is wrong, and not that it could not be
// tried.
func IsRefusal(err error) bool {
	const wrongPassphrase = 2
	exit, ok := errors.AsType[process.ExitError](err)
	return ok && exit.ExitStatus() == wrongPassphrase
}

// Add lets a second passphrase open the device.
func (h Header) Add(ctx context.Context, known, added []byte) error {
	// Standard input can carry only one passphrase. On a node this file is in memory.
	f, err := os.CreateTemp("", "passphrase")
	if err != nil {
		return err
	}
	defer os.RemoveAll(f.Name())
	_, err = f.Write(added)
	if err := errors.Join(err, f.Close()); err != nil {
		return err
	}
	args := []string{"luksAddKey", "--batch-mode", "--key-file=-", h.Device, f.Name()}
	return h.run(ctx, known, append(args, cheapKDF()...)...)
}

// Remove keeps a passphrase from opening the device. Another must be known to open it.
func (h Header) Remove(ctx context.Context, passphrase []byte) error {
	return h.run(ctx, passphrase, "luksRemoveKey", "--batch-mode", "--key-file=-", h.Device)
}

// SetToken stores JSON in the header, in one step.
func (h Header) SetToken(ctx context.Context, id int, token []byte) error {
	return h.run(ctx, token, "token", "import", "--token-replace", "--token-id="+strconv.Itoa(id), h.Device)
}

// RemoveToken removes a token, which must be there.
func (h Header) RemoveToken(ctx context.Context, id int) error {
	return h.run(ctx, nil, "token", "remove", "--token-id="+strconv.Itoa(id), h.Device)
}

// An object is a JSON object. A struct would not do: it would take "Encryption" for "encryption", which cryptsetup does
// not.
type object map[string]json.RawMessage

func (o object) child(key string) (child object) {
	_ = json.Unmarshal(o[key], &child) // what is not an object has no fields
	return child
}

// Tokens returns the header's tokens, by ID. It refuses a header that names another cipher: anybody can write a header,
// and that cipher could be none at all.
func (h Header) Tokens(ctx context.Context) (tokens map[int]json.RawMessage, err error) {
	dump, err := h.Run(ctx, nil, "cryptsetup", "luksDump", "--dump-json-metadata", h.Device)
	if err != nil {
		return nil, err
	}
	var all object
	if err := json.Unmarshal(dump, &all); err != nil {
		return nil, err
	}
	if err := json.Unmarshal(all["tokens"], &tokens); err != nil {
		return nil, err
	}
	if err := checkCiphers(all); err != nil {
		return nil, err
	}
	return tokens, nil
}

// checkCiphers checks that of each data segment and each keyslot.
func checkCiphers(header object) error {
	var encrypted []object
	segments, keyslots := header.child("segments"), header.child("keyslots")
	for id := range segments {
		encrypted = append(encrypted, segments.child(id))
	}
	for id := range keyslots {
		encrypted = append(encrypted, keyslots.child(id).child("area"))
	}
	for _, part := range encrypted {
		if string(part["encryption"]) != strconv.Quote(cipher) {
			return fmt.Errorf("its header names the cipher %.60s, which Keelson never uses", part["encryption"])
		}
	}
	return nil
}
