package builder

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/keelson-os/keelson/api/textfile"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/services/node/extras"
)

// Extras are what an operator adds to an image. docs/bare-metal.md describes their file.
type Extras struct {
	// Packages are Debian's, and Programs are paths in them. Each goes to /usr/bin, with the libraries that it needs.
	Packages []string `json:"packages"`
	Programs []string `json:"programs"`
	// Files gives the file on the host for each path in the image, and Links the target.
	Files    map[string]string `json:"files"`
	Links    map[string]string `json:"links"`
	Services []extras.Program  `json:"services"`
}

// ReadExtras reads a YAML file. Files on the host are relative to it.
func ReadExtras(file string) (e Extras, err error) {
	text, err := os.ReadFile(file)
	if err == nil {
		text, err = textfile.Decode(text)
	}
	if err == nil {
		err = yaml.UnmarshalStrict(text, &e)
	}
	if err != nil {
		return e, fmt.Errorf("read the extras %s: %w", file, err)
	}
	for name, source := range e.Files {
		if !filepath.IsAbs(source) {
			e.Files[name] = filepath.Join(filepath.Dir(file), source)
		}
	}
	return e, nil
}

func (b *Builder) addExtras(t *tree) error {
	e := b.Extras
	var errs []error
	for _, program := range e.Programs {
		source := "usr/" + strings.TrimPrefix(strings.TrimPrefix(program, "/"), "usr/")
		if b.debian.Owners[source] == "" {
			errs = append(errs, fmt.Errorf("none of the packages has %s", program))
			continue
		}
		t.debianProgram(layout.Bin+"/"+path.Base(program), source)
	}
	for _, name := range slices.Sorted(maps.Keys(e.Files)) {
		info, err := os.Stat(e.Files[name])
		if errs = append(errs, t.checkFree(name), err); err == nil {
			if t.file(name, t.read(e.Files[name])); info.Mode()&0o100 != 0 {
				t.program(name, e.Files[name])
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(e.Links)) {
		errs = append(errs, t.checkFree(name))
		t.link(name, e.Links[name])
	}
	for i, s := range e.Services {
		switch {
		case !regexp.MustCompile(`^[a-z][a-z0-9-]{0,24}$`).MatchString(s.Name):
			errs = append(
				errs,
				fmt.Errorf("%q is not a service's name: use up to 25 lower-case letters, digits and hyphens", s.Name),
			)
		case slices.ContainsFunc(e.Services[:i], func(o extras.Program) bool { return o.Name == s.Name }):
			errs = append(errs, fmt.Errorf("there are two services %s", s.Name))
		case len(s.Command) == 0 || !path.IsAbs(s.Command[0]) || t.nodes[s.Command[0][1:]].mode&(fs.ModeDir|0o100) != 0o100:
			errs = append(
				errs,
				fmt.Errorf(
					"the command of the service %s does not begin with a program in the image, such as %s/NAME",
					s.Name,
					layout.Bin,
				),
			)
		}
	}
	if len(e.Services) > 0 {
		list, err := extras.Format.Encode(e.Services)
		errs = append(errs, err)
		t.file(layout.ExtraServices, list)
	}
	return errors.Join(errs...)
}

// checkFree reports whether a path can be added without changing or hiding anything.
func (t *tree) checkFree(name string) error {
	if !path.IsAbs(name) || path.Clean(name) != name || name == "/" {
		return fmt.Errorf("%q is not an absolute path", name)
	}
	if _, taken := t.nodes[name[1:]]; taken {
		return fmt.Errorf("the image already has %s", name)
	}
	for dir := path.Dir(name); dir != "/"; dir = path.Dir(dir) {
		if n, there := t.nodes[dir[1:]]; there && !n.mode.IsDir() || slices.Contains(mountPoints(), dir) {
			return fmt.Errorf("%s cannot be added, since %s is a link, a file or a mount point", name, dir)
		}
	}
	return nil
}

func mountPoints() []string {
	return []string{"/dev", "/proc", "/sys", "/run", "/tmp", layout.State, layout.Data}
}
