//go:build qemu

package conformance

import (
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/keelson-os/keelson/image"
	"github.com/keelson-os/keelson/image/container"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// images stand in for those of upstream's registry that the conformance specs run.
type images struct {
	// host is that registry's.
	host    string
	byPath  map[string]v1.Image
	largest string
}

type recipe struct {
	layers []v1.Layer
	config v1.Config
}

// buildImages gives each the names by which the suite asks for it.
func buildImages(t *testing.T) images {
	t.Log("building the test images")
	listed, err := exec.CommandContext(t.Context(), program("e2e.test"), "--list-images").Output()
	check(t, err)
	references, recipes := slices.Sorted(strings.FieldsSeq(string(listed))), recipes(t)
	built := images{byPath: map[string]v1.Image{}}
	built.largest = references[slices.IndexFunc(references, func(reference string) bool { return strings.Contains(reference, "/nautilus:") })]
	built.host, _, _ = strings.Cut(built.largest, "/")
	for _, reference := range references {
		place, ours := strings.CutPrefix(reference, built.host+"/")
		name, _, _ := strings.Cut(path.Base(place), ":")
		r, ok := recipes[name]
		if !ours || !ok {
			continue
		}
		r.config.Env = []string{"PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
		r.config.Labels = map[string]string{"name": place} // two versions of one must differ
		built.byPath[place], err = container.Stack(r.config, r.layers...)
		check(t, err)
	}
	return built
}

// recipes do what the Dockerfiles in upstream's test/images do, with Debian's packages for Alpine's.
func recipes(t *testing.T) map[string]recipe {
	module, err := image.Go(t.Context(), nil, "list", "-m", "-f", "{{.Dir}}", "k8s.io/kubernetes")
	check(t, err)
	source := func(name string) container.File { return copyOf(t, filepath.Join(module, "test/images", name), 0o644) }
	compiled := func(name string) container.File { return copyOf(t, program(name), 0o755) }
	on := func(lower []v1.Layer, more container.Files) []v1.Layer {
		layer, err := more.Layer()
		check(t, err)
		return append(slices.Clone(lower), layer)
	}

	base := baseFiles(t)
	busybox := on(nil, base)
	tools := on(busybox, toolFiles(t, base))
	agnhost := on(tools, container.Files{
		"agnhost": compiled("agnhost"), "agnhost-2": container.Link("agnhost"), "uploads": container.Folder(0o755),
		"localhost.crt": source("agnhost/porter/localhost.crt"), "localhost.key": source("agnhost/porter/localhost.key"),
		"etc/passwd": text(users + "user-defined-in-image:x:1000:1000::/:/bin/sh\n"),
		"etc/group":  text(groups + "user-defined-in-image:x:1000:\ngroup-defined-in-image:x:50000:user-defined-in-image\n"),
	})
	picture := func(name string) recipe {
		return recipe{on(agnhost, container.Files{name + ".jpg": source(name + "/html/" + name + ".jpg"), "data.json": source(name + "/html/data.json")}),
			v1.Config{Entrypoint: []string{"/agnhost"}, Cmd: []string{"test-webserver"}}}
	}
	return map[string]recipe{
		"agnhost":           {agnhost, v1.Config{Entrypoint: []string{"/agnhost"}, Cmd: []string{"pause"}}},
		"busybox":           {busybox, v1.Config{Cmd: []string{"sh"}}},
		"etcd":              {on(busybox, container.Files{"usr/local/bin/etcd": compiled("server")}), v1.Config{}},
		"glibc-dns-testing": {tools, v1.Config{Cmd: []string{"bash"}}},
		"kitten":            picture("kitten"),
		"nautilus":          picture("nautilus"),
		"nginx":             {tools, v1.Config{Cmd: []string{"nginx", "-g", "daemon off;"}}},
		"nonewprivs":        {on(busybox, container.Files{"usr/local/bin/nnp": copyOf(t, program("nonewprivs"), 0o6755)}), v1.Config{Cmd: []string{"nnp"}}},
		"pause":             {on(nil, container.Files{"pause": copyOf(t, rig.Out("cache/bin/pause"), 0o755)}), v1.Config{Entrypoint: []string{"/pause"}, User: "65535:65535"}},
		"sample-apiserver":  {on(busybox, container.Files{"sample-apiserver": compiled("sample-apiserver")}), v1.Config{Entrypoint: []string{"/sample-apiserver"}}},
	}
}

const (
	users  = "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/false\n"
	groups = "root:x:0:\nnogroup:x:65534:\n"
)

// baseFiles has busybox, with bash as its sh: the shell of Debian 12's busybox drops variables with names such as "data-1".
func baseFiles(t *testing.T) container.Files {
	tree := rig.DebianTree(t, "busybox", "bash")
	base := debianFiles(t, nil, tree)
	applets, err := tree.Command(t.Context(), "usr/bin/busybox", "--list").Output()
	check(t, err)
	for applet := range strings.FieldsSeq(string(applets)) {
		if applet != "busybox" {
			base["usr/bin/"+applet] = container.Link("/bin/busybox")
		}
	}
	base["usr/bin/sh"] = container.Link("bash")
	for _, dir := range []string{"bin", "sbin", "lib", "lib64"} {
		base[dir] = container.Link("usr/" + dir)
	}
	base["tmp"], base["root"], base["var"] = container.Folder(0o1777), container.Folder(0o700), container.Folder(0o755)
	base["etc/passwd"], base["etc/group"], base["etc/nsswitch.conf"] = text(users), text(groups), text("hosts: files dns\n")
	return base
}

func toolFiles(t *testing.T, base container.Files) container.Files {
	tools := debianFiles(t, base, rig.DebianTree(t, "bind9-dnsutils", "bind9-libs", "curl", "iproute2", "libc-bin", "netcat-openbsd", "nginx"))
	tools["usr/bin/nc"] = container.Link("nc.openbsd")
	tools["var/log/nginx"], tools["var/lib/nginx"] = container.Folder(0o755), container.Folder(0o755)
	tools["etc/nginx/nginx.conf"] = text("pid /tmp/nginx.pid;\nevents {}\nhttp { server { listen 80; root /usr/share/nginx/html; } }\n")
	tools["usr/share/nginx/html/index.html"] = text("Welcome to nginx!\n")
	return tools
}
