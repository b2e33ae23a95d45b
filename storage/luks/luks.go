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

// cheap is the key derivation. Passphrases are random, so stretching them would add nothing.
func cheap() []string { return []string{"--pbkdf=pbkdf2", "--pbkdf-force-iterations=1000"} }

// A Runner runs a program, with that standard input, and returns its standard output.
type Runner func(ctx context.Context, input []byte, name string, args ...string) ([]byte, error)

// A Header is that of one device.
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
	return h.run(
		ctx,
		passphrase,
		append([]string{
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
		}, cheap()...)...)
}

// Open maps the device under a name.
func (h Header) Open(ctx context.Context, passphrase []byte, name string) error {
	return h.run(ctx, passphrase, "open", "--key-file=-", "--allow-discards", h.Device, name)
}

// Test reports whether a passphrase would open the device.
func (h Header) Test(ctx context.Context, passphrase []byte) error {
	return h.run(ctx, passphrase, "open", "--test-passphrase", "--key-file=-", h.Device)
}

// IsRefusal reports whether an error of [Header.Test] says that the passphrase is wrong, and not that it could not be tried.
func IsRefusal(err error) bool {
	const wrongPassphrase = 2
	exit, ok := errors.AsType[process.ExitError](err)
	return ok && exit.ExitStatus() == wrongPassphrase
}

// Add lets a second passphrase open the device.
func (h Header) Add(ctx context.Context, known, further []byte) error {
	// Standard input can carry only one. On a node this file is in memory.
	f, err := os.CreateTemp("", "passphrase")
	if err != nil {
		return err
	}
	defer os.RemoveAll(f.Name())
	_, err = f.Write(further)
	if err := errors.Join(err, f.Close()); err != nil {
		return err
	}
	return h.run(
		ctx,
		known,
		append([]string{"luksAddKey", "--batch-mode", "--key-file=-", h.Device, f.Name()}, cheap()...)...)
}

// Remove keeps a passphrase from opening the device. Another must be known to open it.
func (h Header) Remove(ctx context.Context, passphrase []byte) error {
	return h.run(ctx, passphrase, "luksRemoveKey", "--batch-mode", "--key-file=-", h.Device)
}

// SetToken stores JSON in the header, in one step.
func (h Header) SetToken(ctx context.Context, id int, token []byte) error {
	return h.run(ctx, token, "token", "import", "--token-replace", "--token-id="+strconv.Itoa(id), h.Device)
}

// RemoveToken removes one that is there.
func (h Header) RemoveToken(ctx context.Context, id int) error {
	return h.run(ctx, nil, "token", "remove", "--token-id="+strconv.Itoa(id), h.Device)
}

// An object is not a struct, which would take "Encryption" for "encryption" where cryptsetup does not.
type object map[string]json.RawMessage

func (o object) child(key string) (child object) {
	_ = json.Unmarshal(o[key], &child) // what is not an object has no fields
	return child
}

// Tokens returns the header's, by ID. Anybody can write a header, so it refuses one that names another cipher: that could be none at all.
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
	var encrypted []object
	for id := range all.child("segments") {
		encrypted = append(encrypted, all.child("segments").child(id))
	}
	for id := range all.child("keyslots") {
		encrypted = append(encrypted, all.child("keyslots").child(id).child("area"))
	}
	for _, part := range encrypted {
		if string(part["encryption"]) != strconv.Quote(cipher) {
			return nil, fmt.Errorf("its header names the cipher %.60s, which Keelson never uses", part["encryption"])
		}
	}
	return tokens, nil
}
