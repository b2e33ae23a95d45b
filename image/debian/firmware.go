package debian

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const firmwareComponent = "non-free-firmware"

// addFirmware adds Debian's non-free firmware to an index, from the mirrors that a's lists have come from. Few hosts
// have that component among their sources. It gets lists of its own, since apt refuses two entries for one suite that
// name different keys. If the mirrors cannot be reached, it adds the lists of the last time, and returns the error.
func (a apt) addFirmware(ctx context.Context, index *Index, cache string, lock Lock) error {
	sources, err := a.firmwareSources(ctx)
	if err != nil || sources == "" {
		return err
	}
	dir := filepath.Join(a.dir, firmwareComponent)
	firmware := apt{dir: dir, sources: filepath.Join(dir, "debian.sources")}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(firmware.sources, []byte(sources), 0o644); err != nil {
		return err
	}
	updateErr := firmware.update(ctx)
	more, err := firmware.index(ctx, cache, lock)
	if err != nil {
		return errors.Join(updateErr, err)
	}
	for name, entries := range more.entries {
		index.entries[name] = append(index.entries[name], entries...)
	}
	return updateErr
}

// firmwareSources returns a sources file with the component of each of Debian's suites for which a lacks it.
func (a apt) firmwareSources(ctx context.Context) (string, error) {
	out, err := a.command(ctx, "apt-get", "indextargets", "--format", "$(COMPONENT) $(REPO_URI) $(RELEASE)",
		"Origin: Debian", "Identifier: Packages").Output()
	if err != nil {
		return "", fmt.Errorf("ask apt for its mirrors: %w", err)
	}
	keyring, err := filepath.Abs(keyringFile())
	if err != nil {
		return "", err
	}
	targets := strings.Split(string(out), "\n")
	slices.Sort(targets)
	var sources strings.Builder
	for _, target := range slices.Compact(targets) {
		place, isMain := strings.CutPrefix(target, "main ")
		if !isMain || slices.Contains(targets, firmwareComponent+" "+place) {
			continue
		}
		url, suite, _ := strings.Cut(place, " ")
		fmt.Fprintf(&sources,
			"Types: deb\nURIs: %s\nSuites: %s\nComponents: %s\nArchitectures: amd64\nSigned-By: %s\n\n",
			url, suite, firmwareComponent, keyring)
	}
	return sources.String(), nil
}
