package debian

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
)

// apt runs the host's apt, with the host's sources, keys and proxies.
type apt struct {
	// dir holds package lists of the builder's own. If it is empty, the host's lists are used.
	dir string
	// sources is a file that takes the place of all the host's sources. It may be empty.
	sources string
}

func aptIn(cache string) apt { return apt{dir: filepath.Join(cache, "apt")} }

func (a apt) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	var options []string
	if a.dir != "" {
		options = []string{
			"-o", "Dir::State::Lists=" + filepath.Join(a.dir, "lists"),
			"-o", "Dir::Cache=" + a.dir,
		}
	}
	if a.sources != "" {
		options = append(options, "-o", "Dir::Etc::SourceList="+a.sources, "-o", "Dir::Etc::SourceParts=-")
	}
	cmd := exec.CommandContext(ctx, program, slices.Concat(options, args)...)
	cmd.Env = append(os.Environ(), "LC_ALL=C")
	return cmd
}

// updateSettings switch off the host's hooks, which need root and are meant for the host's lists. They also make an
// unreachable mirror an error, where apt would only warn.
const updateSettings = `#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
APT::Update::Error-Mode "any";
Acquire::Languages "none";
`

// update fetches the builder's own lists. It changes nothing outside a.dir.
func (a apt) update(ctx context.Context) error {
	if err := os.MkdirAll(filepath.Join(a.dir, "lists", "partial"), 0o755); err != nil {
		return err
	}
	settings := filepath.Join(a.dir, "update.conf")
	if err := os.WriteFile(settings, []byte(updateSettings), 0o644); err != nil {
		return err
	}
	out, err := a.command(ctx, "apt-get", "-c", settings, "-qq", "update").CombinedOutput()
	if err != nil {
		return fmt.Errorf("apt-get update: %w: %s", err, out)
	}
	return nil
}

// index lists the version of each package that apt would install, and the pinned versions that apt or the cache has.
func (a apt) index(ctx context.Context, cache string, lock Lock) (*Index, error) {
	candidates, err := a.command(ctx, "apt-cache", "dumpavail").Output()
	if err != nil {
		return nil, fmt.Errorf("ask apt for its packages: %w; without apt, set %s to a mirror or a directory",
			err, SourceVariable)
	}
	index := newIndex()
	index.add(string(candidates), origin{download: a.download})
	index.addCached(cache, lock)

	var unlisted []string
	for _, pin := range lock.sorted() {
		if _, found, _ := index.pinned(pin); !found { // A wrong hash is reported when the package is chosen.
			unlisted = append(unlisted, pin.Name)
		}
	}
	if len(unlisted) > 0 {
		// This prints every version of each. It fails if it knows none of them, and then there is nothing to add.
		others, _ := a.command(ctx, "apt-cache", append([]string{"show"}, unlisted...)...).Output()
		index.add(string(others), origin{download: a.download, onlyIfPinned: true})
	}
	return index, nil
}

// apt exits with the same status whatever has gone wrong, so only its output tells the causes apart.
var (
	aptSaysGone      = regexp.MustCompile(`Failed to fetch \S+\s+(404|410|File not found)`)
	aptSaysWrongHash = regexp.MustCompile(`Hash Sum mismatch|File has unexpected size`)
)

func (a apt) download(ctx context.Context, p Package, path string) error {
	dir, err := os.MkdirTemp(filepath.Dir(path), "apt")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	cmd := a.command(ctx, "apt-get", "download", p.Package+"="+p.Version.String())
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		switch {
		case aptSaysGone.Match(out):
			err = errGone
		case aptSaysWrongHash.Match(out):
			err = ErrWrongHash
		}
		return fmt.Errorf("apt-get download: %w: %s", err, out)
	}
	files, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	if len(files) != 1 {
		return fmt.Errorf("apt-get download left %d files: %s", len(files), out)
	}
	return os.Rename(filepath.Join(dir, files[0].Name()), path)
}
