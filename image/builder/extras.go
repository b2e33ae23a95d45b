package builder

import (
	"errors"
	"fmt"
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
	// Packages are Debian's, and Programs are paths in them. Each program goes to /usr/bin, with its libraries.
	Packages []string `json:"packages"`
	Programs []string `json:"programs"`
	// Files gives the file on the host for each path in the image, and Links the target.
	Files    map[string]string `json:"files"`
	Links    map[string]string `json:"links"`
	Services []extras.Program  `json:"services"`
}

// ReadExtras reads a YAML file. The paths of files on the host are relative to it.
func ReadExtras(file string) (Extras, error) {
	e, err := parseExtras(file)
	if err != nil {
		return Extras{}, fmt.Errorf("read the extras %s: %w", file, err)
	}
	for name, source := range e.Files {
		if !filepath.IsAbs(source) {
			e.Files[name] = filepath.Join(filepath.Dir(file), source)
		}
	}
	return e, nil
}

func parseExtras(file string) (Extras, error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return Extras{}, err
	}
	text, err := textfile.Decode(data)
	if err != nil {
		return Extras{}, err
	}
	var e Extras
	err = yaml.UnmarshalStrict(text, &e)
	return e, err
}

// addExtras goes on past a mistake, so that one build reports all of them.
func (b *Builder) addExtras(t *tree) error {
	e := b.Extras
	var errs []error
	for _, program := range e.Programs {
		errs = append(errs, b.addExtraProgram(t, program))
	}
	for _, name := range slices.Sorted(maps.Keys(e.Files)) {
		errs = append(errs, t.checkFree(name))
		errs = append(errs, t.addHostFile(name, e.Files[name]))
	}
	for _, name := range slices.Sorted(maps.Keys(e.Links)) {
		errs = append(errs, t.checkFree(name))
		t.link(name, e.Links[name])
	}
	for i, service := range e.Services {
		errs = append(errs, t.checkService(service, e.Services[:i]))
	}
	if len(e.Services) > 0 {
		list, err := extras.Format.Encode(e.Services)
		errs = append(errs, err)
		t.file(layout.ExtraServices, list)
	}
	return errors.Join(errs...)
}

func (b *Builder) addExtraProgram(t *tree, program string) error {
	source := "usr/" + strings.TrimPrefix(strings.TrimPrefix(program, "/"), "usr/")
	if b.debian.Owners[source] == "" {
		return fmt.Errorf("none of the packages has %s", program)
	}
	t.debianProgram(layout.Bin+"/"+path.Base(program), source)
	return nil
}

// addHostFile adds a file that is executable in the image if it is on the host.
func (t *tree) addHostFile(name, source string) error {
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	if info.Mode()&0o100 != 0 {
		t.program(name, source)
	} else {
		t.file(name, t.read(source))
	}
	return nil
}

var serviceName = regexp.MustCompile(`^[a-z][a-z0-9-]{0,24}$`)

func (t *tree) checkService(s extras.Program, earlier []extras.Program) error {
	switch {
	case !serviceName.MatchString(s.Name):
		return fmt.Errorf("%q is not a service's name: use up to 25 lower-case letters, digits and hyphens", s.Name)
	case slices.ContainsFunc(earlier, func(other extras.Program) bool { return other.Name == s.Name }):
		return fmt.Errorf("there are two services %s", s.Name)
	case len(s.Command) == 0 || !t.hasProgram(s.Command[0]):
		return fmt.Errorf("the command of the service %s does not begin with a program in the image, such as %s/NAME",
			s.Name, layout.Bin)
	}
	return nil
}

func (t *tree) hasProgram(name string) bool {
	if !path.IsAbs(name) {
		return false
	}
	mode := t.nodes[name[1:]].mode
	return !mode.IsDir() && mode&0o100 != 0
}

// checkFree returns an error unless a path can be added without changing or hiding anything.
func (t *tree) checkFree(name string) error {
	if !path.IsAbs(name) || path.Clean(name) != name || name == "/" {
		return fmt.Errorf("%q is not an absolute path", name)
	}
	if _, taken := t.nodes[name[1:]]; taken {
		return fmt.Errorf("the image already has %s", name)
	}
	for dir := path.Dir(name); dir != "/"; dir = path.Dir(dir) {
		n, exists := t.nodes[dir[1:]]
		if (exists && !n.mode.IsDir()) || slices.Contains(mountPoints(), dir) {
			return fmt.Errorf("%s cannot be added, since %s is a link, a file or a mount point", name, dir)
		}
	}
	return nil
}

func mountPoints() []string {
	return []string{"/dev", "/proc", "/sys", "/run", "/tmp", layout.State, layout.Data}
}
