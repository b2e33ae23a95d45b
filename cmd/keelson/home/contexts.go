package home

import (
	"cmp"
	"errors"
	"io/fs"
	"os"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/durable"
)

// DefaultContext is the home itself. Each other is a home of its own within it.
const DefaultContext = "default"

const (
	contextsDir = "contexts"
	currentFile = "context.json"
)

var currentFormat = durable.Format[string]{Name: "keelson-context", Version: 1}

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
	name, err := currentFormat.Load(h.Path(currentFile))
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return cmp.Or(name, DefaultContext), err
}

// Use sets the current context.
func (h Home) Use(name string) error { return currentFormat.Save(h.Path(currentFile), name) }
