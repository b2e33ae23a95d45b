package podnet

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"github.com/keelson-os/keelson/base/atomicfile"
)

// cniFile is the name of the pod network's configuration. containerd uses the first file in the directory, so Multus
// puts its own before this one. Istio adds its plugin to this one.
const cniFile = "10-keelson.conflist"

// A cniChain is a network's configuration, whose plugins may be anybody's.
type cniChain struct {
	CNIVersion string            `json:"cniVersion"`
	Name       string            `json:"name"`
	Plugins    []json.RawMessage `json:"plugins"`
}

// cniDirs are the directories of CNI's configuration and of its plugins.
type cniDirs struct{ config, plugins string }

// write puts the node's own plugins in its file, and keeps after them those that others have chained there.
func (d cniDirs) write(log *slog.Logger, own []cniPlugin) error {
	path := filepath.Join(d.config, cniFile)
	before, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	chain := cniChain{CNIVersion: "1.0.0", Name: "keelson"}
	for _, plugin := range own {
		text, err := json.Marshal(plugin)
		if err != nil {
			return err
		}
		chain.Plugins = append(chain.Plugins, text)
	}
	chain.Plugins = append(chain.Plugins, d.chained(log, before, own)...)
	after, err := json.MarshalIndent(chain, "", "  ")
	if err != nil || bytes.Equal(before, after) {
		return err
	}
	return atomicfile.WriteFile(path, after, 0o644)
}

// chained returns the plugins that others have added to a file. It leaves out one whose program is gone, since with
// that no pod could start, not even the one that would install it again.
func (d cniDirs) chained(log *slog.Logger, file []byte, own []cniPlugin) []json.RawMessage {
	var chain cniChain
	if err := json.Unmarshal(file, &chain); err != nil && len(file) > 0 {
		log.Warn("replacing a CNI configuration that cannot be read", "file", cniFile, "error", err)
		return nil
	}
	unseen := slices.Clone(own)
	var others []json.RawMessage
	for _, text := range chain.Plugins {
		var plugin struct{ Type string }
		_ = json.Unmarshal(text, &plugin) // one without a type has no program
		if i := slices.IndexFunc(unseen, func(p cniPlugin) bool { return p.Type == plugin.Type }); i >= 0 {
			unseen = slices.Delete(unseen, i, i+1)
			continue
		}
		if info, err := os.Stat(filepath.Join(d.plugins, plugin.Type)); err != nil || info.IsDir() {
			log.Warn("dropping a chained CNI plugin that is not installed", "plugin", plugin.Type)
			continue
		}
		others = append(others, text)
	}
	return others
}

// remove takes the node's own file out of the way of somebody else's network.
func (d cniDirs) remove() error {
	if err := os.Remove(filepath.Join(d.config, cniFile)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
