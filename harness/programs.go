package harness

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/keelson-os/keelson/image"
	"github.com/keelson-os/keelson/layout"
	"github.com/keelson-os/keelson/release"
)

// Programs is a folder of compiled programs.
type Programs string

// Build compiles the node's programs and the CLI. They are kept in out/harness,
// so that the next test links only what has changed.
func Build(ctx context.Context) (Programs, error) {
	module, err1 := image.Go(ctx, nil, "env", "GOMOD")
	flags, err2 := image.LinkerFlags(ctx)
	if err := errors.Join(err1, err2); err != nil {
		return "", err
	}
	dir := filepath.Join(filepath.Dir(module), "out", "harness")
	_, err := image.Go(ctx, nil, "build", image.Tags("harness"), flags, "-o", dir+"/", image.Module+"/init", image.Module+"/kubernetes", image.Module+"/cmd/keelson")
	return Programs(dir), err
}

// CLI returns the path of the keelson command.
func (p Programs) CLI() string { return filepath.Join(string(p), "keelson") }

// Files gives the host's file for each path in a node's root.
type Files map[string]string

// Files returns what a Keelson node has.
func (p Programs) Files() Files {
	return Files{layout.Init: filepath.Join(string(p), "init"), layout.Kubernetes: filepath.Join(string(p), "kubernetes")}
}

func install(root string, files Files) error {
	in := func(name string) string { return filepath.Join(root, name) }
	var errs []error
	for _, dir := range []string{layout.Bin, filepath.Dir(layout.OSRelease), layout.State, layout.Data, "dev", "etc"} {
		errs = append(errs, os.MkdirAll(in(dir), 0o755))
	}
	for _, target := range []string{layout.Hosts, layout.ResolvConf, layout.MachineID} {
		errs = append(errs, os.Symlink(target, in("etc/"+filepath.Base(target))))
	}
	for name, source := range files {
		errs = append(errs, place(source, in(name)))
	}
	errs = append(errs, os.WriteFile(in(os.DevNull), nil, 0o644))
	osRelease := release.Release{Version: "harness", Built: time.Unix(0, 0)}.OSRelease()
	errs = append(errs, os.WriteFile(in(layout.OSRelease), osRelease, 0o644))
	return errors.Join(errs...)
}

func place(source, target string) error {
	if os.Link(source, target) == nil {
		return nil
	}
	from, err := os.Open(source)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE, 0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	return errors.Join(err, to.Close())
}
