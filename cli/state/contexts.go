package state

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/atomicfile"
)

// DefaultContext is the home itself. Each other is a home of its own within it.
const DefaultContext = "default"

const (
	contextsDir = "contexts"
	currentFile = "context.json"
)

var currentFormat = atomicfile.Format[string]{Name: "keelson-context", Version: 1}

// Context returns the home of a context, which need not exist.
func (h Home) Context(name string) (Home, error) {
	if name == DefaultContext {
		return h, nil
	}
	return Home(h.Path(contextsDir + "/" + name)), config.CheckName(name)
}

// Contexts returns the names of those that exist.
func (h Home) Contexts() []string {
	names := []string{DefaultContext}
	entries, _ := os.ReadDir(h.Path(contextsDir)) // there may be no other
	for _, entry := range entries {
		if config.CheckName(entry.Name()) == nil && entry.Name() != DefaultContext {
			names = append(names, entry.Name())
		}
	}
	return names
}

// Current returns the context that commands use unless they are told another.
func (h Home) Current() (string, error) {
	name, err := load(currentFormat, h.Path(currentFile))
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return cmp.Or(name, DefaultContext), err
}

// Contents returns all that would be lost with the home, relative to it. What can be made again is left out.
func (h Home) Contents() (names []string, err error) {
	caches := h.caches()
	err = filepath.WalkDir(string(h), func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		cached := slices.Contains(caches, path)
		if cached && entry.IsDir() {
			return fs.SkipDir
		}
		if cached || entry.IsDir() {
			return nil
		}
		name, err := filepath.Rel(string(h), path)
		names = append(names, name)
		return err
	})
	return names, err
}

// Use sets the current context.
func (h Home) Use(name string) error { return currentFormat.Save(h.Path(currentFile), name) }
