package builder

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/image/debian"
)

// Module is the path of Keelson's Go module.
const Module = "github.com/keelson-os/keelson"

const (
	containerdModule = "github.com/containerd/containerd/v2"
	shim             = containerdModule + "/cmd/containerd-shim-runc-v2"
	cniPlugins       = "github.com/containernetworking/plugins/plugins"
)

// goPrograms gives the place in the root of each Go package that needs no cgo.
func goPrograms() map[string]string {
	programs := map[string]string{
		Module + "/init":       layout.Init,
		Module + "/kubernetes": layout.Kubernetes,
		shim:                   layout.Bin + "/containerd-shim-runc-v2",
	}
	// The first line is for the pod network, be it ours or flannel's. The second is for Multus's further networks.
	for plugin := range strings.FieldsSeq(`
		main/bridge main/loopback ipam/host-local meta/portmap meta/bandwidth
		main/macvlan main/ipvlan main/host-device main/ptp main/vlan ipam/static meta/tuning meta/sbr`) {
		programs[cniPlugins+"/"+plugin] = layout.CNIPlugins + "/" + filepath.Base(plugin)
	}
	return programs
}

// Tags returns the flag for build tags, with the one that every build has. Without it gRPC links a template
// engine, which may call any method by its name, and so the linker must keep every exported method of every type.
func Tags(more ...string) string {
	return "-tags=" + strings.Join(append([]string{"grpcnotrace"}, more...), ",")
}

// Go runs the go command with the settings that every build of Keelson shares.
// Any other set would compile all of Kubernetes again.
func Go(ctx context.Context, env []string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, "go", args...)
	shared := []string{
		"CGO_ENABLED=0",
		"GOOS=linux",
		"GOARCH=amd64",
		"GOAMD64=v1",
		"GOEXPERIMENT=",
		"GOWORK=off",
		"GOFLAGS=-trimpath -buildvcs=false " + Tags(),
	}
	cmd.Env = slices.Concat(os.Environ(), shared, env)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("go %s: %w\n%s", args[0], err, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}

// ModuleVersion returns the version of a dependency.
func ModuleVersion(ctx context.Context, module string) (string, error) {
	return Go(ctx, nil, "list", "-m", "-f", "{{.Version}}", module)
}

// LinkerFlags returns the flag that strips a binary and stamps it with upstream's versions.
func LinkerFlags(ctx context.Context) (string, error) {
	kubernetes, err := ModuleVersion(ctx, "k8s.io/kubernetes")
	if err != nil {
		return "", err
	}
	containerd, err := ModuleVersion(ctx, containerdModule)
	if err != nil {
		return "", err
	}
	parts := strings.Split(strings.TrimPrefix(kubernetes, "v"), ".")
	stamps := []string{
		"gitVersion=" + kubernetes,
		"gitMajor=" + parts[0],
		"gitMinor=" + parts[1],
		"gitCommit=",
		"gitTreeState=clean",
	}
	flags := "-ldflags=-s -w -X " + containerdModule + "/version.Version=" + containerd
	for _, pkg := range []string{"k8s.io/component-base/version", "k8s.io/client-go/pkg/version"} {
		for _, stamp := range stamps {
			flags += " -X " + pkg + "." + stamp
		}
	}
	return flags, nil
}

// CLI writes the keelson command.
func (b *Builder) CLI(ctx context.Context) error {
	flags, err := LinkerFlags(ctx)
	if err != nil {
		return err
	}
	flags += " -X main.version=" + b.Release.Version
	return runSteps(step{"CLI", func() error {
		_, err := Go(ctx, nil, "build", flags, "-o", filepath.Join(b.Out, CLIFile), Module+"/cmd/keelson")
		return err
	}})
}

// program returns the compiled file of a Go package or a C program.
func (b *Builder) program(name string) string {
	return filepath.Join(b.Cache, "bin", filepath.Base(name))
}

func (b *Builder) compile(ctx context.Context) error {
	flags, err := LinkerFlags(ctx)
	if err != nil {
		return err
	}
	bin := filepath.Join(b.Cache, "bin") + "/"
	args := []string{"build", flags, "-o", bin, Module + "/init/initramfs", Module + "/init/installer"}
	for pkg := range goPrograms() {
		if pkg != shim {
			args = append(args, pkg)
		}
	}
	if _, err := Go(ctx, nil, args...); err != nil {
		return err
	}
	// Every pod has a shim, which speaks only ttrpc.
	_, err = Go(ctx, nil, "build", flags, Tags("no_grpc"), "-o", b.program(shim), shim)
	if err != nil {
		return err
	}
	if err := b.compileRunc(ctx); err != nil {
		return err
	}
	return b.compilePause(ctx)
}

// cFlags make the host's compiler link statically against Debian's libraries.
func (b *Builder) cFlags() []string {
	libraries := b.inDebian(debian.Libraries)
	return []string{
		"-O2",
		"-static",
		"--sysroot=" + b.debian.Dir,
		"-isystem",
		b.inDebian("usr/include/x86_64-linux-gnu"),
		"-B" + libraries,
		"-L" + libraries,
		"-Wl,--build-id=none",
	}
}

func (b *Builder) compileRunc(ctx context.Context) error {
	quoted := "'" + strings.Join(b.cFlags(), "' '") + "'"
	// The real pkg-config would find the host's libseccomp.
	env := []string{"CGO_ENABLED=1", "PKG_CONFIG=true", "CGO_CFLAGS=" + quoted, "CGO_LDFLAGS=" + quoted + " -lseccomp"}
	// A build ID would hold the tree's path.
	const flags = "-ldflags=-s -w -buildid= -linkmode=external"
	tags := Tags("seccomp", "netgo", "osusergo")
	_, err := Go(ctx, env, "build", tags, flags, "-o", b.program("runc"), "github.com/opencontainers/runc")
	return err
}

func (b *Builder) compilePause(ctx context.Context) error {
	kubernetes, err := Go(ctx, nil, "list", "-m", "-f", "{{.Dir}}", "k8s.io/kubernetes")
	if err != nil {
		return err
	}
	args := append(b.cFlags(), "-s", "-o", b.program("pause"), "pause.c")
	cc := exec.CommandContext(ctx, cmp.Or(os.Getenv("CC"), "gcc"), args...)
	cc.Dir = filepath.Join(kubernetes, "build/pause/linux")
	if out, err := cc.CombinedOutput(); err != nil {
		return fmt.Errorf("compile pause: %w\n%s", err, out)
	}
	return nil
}
