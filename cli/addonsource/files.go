package addonsource

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/cli/infile"
)

// Limits on an add-on's directory. They also end a loop of symbolic links.
const (
	maxEntries = 10_000
	maxDepth   = 10
)

// readManifests returns the objects in a file, or in the files below a directory, as one manifest.
func readManifests(path string) (string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return "", err
	}
	found := listing{files: []string{path}}
	if info.IsDir() {
		found = listing{}
		if err := found.add(path, 0); err != nil {
			return "", err
		}
	}
	var texts []string
	var errs []error
	size := 0
	for _, file := range found.files {
		data, err := infile.Regular(file, config.MaxAddonsSize)
		if err != nil {
			return "", err
		}
		text, err := config.ReadManifest(file, data)
		if size += len(text); size > config.MaxAddonsSize {
			return "", fmt.Errorf("%s holds more than %d MiB", path, config.MaxAddonsSize>>20)
		}
		errs = append(errs, err)
		texts = append(texts, strings.TrimSuffix(text, "\n")+"\n")
	}
	if err := errors.Join(errs...); err != nil {
		return "", err
	}
	// A download that failed, or a directory that was not checked out, must not drop all of the add-on's objects.
	if !slices.ContainsFunc(texts, hasObjects) {
		return "", fmt.Errorf("%s holds no object; files end in .yaml, .yml or .json", path)
	}
	return strings.Join(texts, "---\n"), nil
}

func hasObjects(manifest string) bool {
	objects, _ := config.Addon{Manifest: manifest}.Objects() // it has been checked
	return len(objects) > 0
}

// A listing has the manifests below a directory, in the order of their names.
type listing struct {
	files   []string
	entries int
}

func (l *listing) add(dir string, depth int) error {
	if depth > maxDepth {
		return fmt.Errorf("%s is more than %d directories deep", dir, maxDepth)
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	if l.entries += len(entries); l.entries > maxEntries {
		return fmt.Errorf("with %s, there are more than %d files", dir, maxEntries)
	}
	for _, entry := range entries {
		name, path := strings.ToLower(entry.Name()), filepath.Join(dir, entry.Name())
		if strings.HasPrefix(name, ".") { // as .git, and what editors and macOS leave behind
			continue
		}
		info, err := os.Stat(path)
		switch {
		case err != nil:
			return err
		case info.IsDir():
			if err := l.add(path, depth+1); err != nil {
				return err
			}
		case entry.Name() == "Chart.yaml":
			return fmt.Errorf("%s is a Helm chart; name it under chart, not file", dir)
		case slices.Contains([]string{"kustomization.yaml", "kustomization.yml", "kustomization"}, name):
			return fmt.Errorf(`%s is for kustomize; save what "keelson kubectl kustomize" prints, and name that`, dir)
		case slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(name)):
			l.files = append(l.files, path)
		}
	}
	return nil
}
