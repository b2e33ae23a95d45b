package programs

import (
	"path/filepath"
	"regexp"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/keelson-os/keelson/image/builder"
	"github.com/keelson-os/keelson/image/container"
	"github.com/keelson-os/keelson/image/debian"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// A Project is one that is built from its own Go module.
type Project struct {
	Images Images
	// Install is the path of its own manifest, chart or kustomization. It is read-only.
	Install string
}

// A pins is a directory beside this file whose go.mod gives the projects' versions.
type pins string

const (
	upstream      pins = "upstream"
	metricsServer pins = "metricsserver"
	flannelCNI    pins = "flannelcni"
	amazonMock    pins = "amazonmock"
)

func (p pins) run(t testing.TB, command string, args ...string) string {
	t.Helper()
	dir := rig.Testdata(filepath.Join("..", "programs", string(p)))
	return rig.Must[string](t)(builder.Go(t.Context(), nil, append([]string{"-C", dir, command}, args...)...))
}

// module returns the directory and the version of one.
func (p pins) module(t testing.TB, path string) (dir, version string) {
	t.Helper()
	p.run(t, "mod", "download", path)
	return p.run(t, "list", "-m", "-f", "{{.Dir}}", path), p.run(t, "list", "-m", "-f", "{{.Version}}", path)
}

// build compiles a package, unless the cache has it under that name already.
func (p pins) build(t testing.TB, name, pkg string) container.File {
	t.Helper()
	file := rig.Out("cache/programs/" + name)
	p.run(t, "build", "-ldflags=-s -w", "-o", file, pkg)
	return executable(t, file)
}

// lone returns an image that runs one program from its root.
func lone(t testing.TB, name string, program container.File) v1.Image {
	t.Helper()
	return Image(t, v1.Config{Entrypoint: []string{"/" + name}}, container.Files{name: program})
}

// CertManager comes with its chart. See upstream/certmanager for how its programs differ from the released ones.
func CertManager(t testing.TB) Project {
	t.Helper()
	dir, _ := upstream.module(t, "github.com/cert-manager/cert-manager")
	files := container.Files{"certmanager": upstream.build(t, "certmanager", "./certmanager")}
	names := []string{"controller", "webhook", "cainjector", "startupapicheck"}
	for _, name := range names {
		files[name] = container.Link("certmanager")
	}
	all, images := Image(t, v1.Config{}, files), Images{}
	for _, name := range names {
		// The chart in the source has this version, which is filled in only for a release.
		images["quay.io/jetstack/cert-manager-"+name+":v0.0.0"] = rig.Must[v1.Image](t)(
			mutate.Config(all, v1.Config{Entrypoint: []string{"/" + name}, User: "1000"}))
	}
	return Project{images, filepath.Join(dir, "deploy/charts/cert-manager")}
}

// MetalLB comes with its manifest for the mode without FRR.
func MetalLB(t testing.TB) Project {
	t.Helper()
	const module = "go.universe.tf/metallb"
	dir, version := upstream.module(t, module)
	images := Images{}
	for _, name := range []string{"controller", "speaker"} {
		images["quay.io/metallb/"+name+":"+version] = lone(t, name, upstream.build(t, name, module+"/"+name))
	}
	return Project{images, filepath.Join(dir, "config/manifests/metallb-native.yaml")}
}

// MetricsServer comes with the kustomization that its released manifest is made from.
func MetricsServer(t testing.TB) Project {
	t.Helper()
	const module, name = "sigs.k8s.io/metrics-server", "metrics-server"
	dir, version := metricsServer.module(t, module)
	image := lone(t, name, metricsServer.build(t, name, module+"/cmd/"+name))
	return Project{
		Images:  Images{"registry.k8s.io/metrics-server/metrics-server:" + version: image},
		Install: filepath.Join(dir, "manifests/overlays/release"),
	}
}

// Flannel comes with its manifest. It lacks the backends for UDP, which needs cgo, and for Tencent's cloud.
func Flannel(t testing.TB) Project {
	t.Helper()
	dir, version := upstream.module(t, "github.com/flannel-io/flannel")
	leftOut := regexp.MustCompile(`.*/backend/(udp|tencentvpc)"\n`)
	source := rig.File(t, "main.go", string(leftOut.ReplaceAll(read(t, filepath.Join(dir, "main.go")), nil)))
	daemon := Debian(t, "iptables", debian.Request{Required: []string{"iptables"}})
	daemon["opt/bin/flanneld"] = upstream.build(t, "flanneld", source)
	for _, name := range []string{"iptables", "iptables-save", "iptables-restore"} {
		daemon["usr/sbin/"+name] = container.Link("xtables-nft-multi")
	}
	plugin := flannelCNI.build(t, "flannel", "github.com/containernetworking/plugins/plugins/meta/flannel")

	manifest := filepath.Join(dir, "Documentation/kube-flannel.yml")
	pluginImage := regexp.MustCompile(`\S+/flannel-cni-plugin:\S+`).Find(read(t, manifest))
	return Project{
		Images: Images{
			"ghcr.io/flannel-io/flannel:" + version: Image(t, v1.Config{}, daemon),
			string(pluginImage):                     lone(t, "flannel", plugin),
		},
		Install: manifest,
	}
}
