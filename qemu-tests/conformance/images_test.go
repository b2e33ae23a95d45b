//go:build qemu

package conformance

import (
	"net/http"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/keelson-os/keelson/image/container"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// images stand in for those of upstream's registry that the conformance specs run.
type images struct {
	// host is that registry's.
	host     string
	registry http.Handler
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
	references := strings.Fields(string(listed))
	known := slices.IndexFunc(references, func(r string) bool { return strings.Contains(r, "/nautilus:") })
	if known < 0 {
		t.Fatalf("the suite lists no nautilus among its images: %s", references)
	}
	host, _, _ := strings.Cut(references[known], "/")

	byName := recipes(t)
	byPath := map[string]v1.Image{}
	for _, reference := range references {
		place, ours := strings.CutPrefix(reference, host+"/")
		name, _, _ := strings.Cut(path.Base(place), ":")
		r, ok := byName[name]
		if !ours || !ok {
			continue
		}
		r.config.Env = []string{"PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
		r.config.Labels = map[string]string{"name": place} // two versions of one must differ
		byPath[place], err = container.Stack(r.config, r.layers...)
		check(t, err)
	}
	return images{host: host, registry: rig.RegistryOf(t, byPath)}
}

// recipes do what the Dockerfiles in upstream's test/images do, with Debian's packages for Alpine's.
func recipes(t *testing.T) map[string]recipe {
	sources := upstreamFile(t, "test/images")
	source := func(name string) container.File { return copyOf(t, filepath.Join(sources, name), 0o644) }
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
		"agnhost":        compiled("agnhost"),
		"agnhost-2":      container.Link("agnhost"),
		"uploads":        container.Dir(0o755),
		"localhost.crt":  source("agnhost/porter/localhost.crt"),
		"localhost.key":  source("agnhost/porter/localhost.key"),
		"etc/passwd":     text(users + "user-defined-in-image:x:1000:1000::/:/bin/sh\n"),
		"etc/group":      text(groups + "user-defined-in-image:x:1000:\n" + groupInImage),
		"etc/os-release": text(osRelease),
	})
	picture := func(name string) recipe {
		files := container.Files{
			name + ".jpg": source(name + "/html/" + name + ".jpg"),
			"data.json":   source(name + "/html/data.json"),
		}
		return recipe{on(agnhost, files), v1.Config{Entrypoint: []string{"/agnhost"}, Cmd: []string{"test-webserver"}}}
	}
	return map[string]recipe{
		"agnhost":           {agnhost, v1.Config{Entrypoint: []string{"/agnhost"}, Cmd: []string{"pause"}}},
		"busybox":           {busybox, v1.Config{Cmd: []string{"sh"}}},
		"glibc-dns-testing": {tools, v1.Config{Cmd: []string{"bash"}}},
		"kitten":            picture("kitten"),
		"nautilus":          picture("nautilus"),
		"nginx":             {tools, v1.Config{Cmd: []string{"nginx", "-g", "daemon off;"}}},
		"etcd": {
			layers: on(busybox, container.Files{"usr/local/bin/etcd": compiled("server")}),
		},
		"nonewprivs": {
			layers: on(busybox, container.Files{"usr/local/bin/nnp": copyOf(t, program("nonewprivs"), 0o6755)}),
			config: v1.Config{Cmd: []string{"nnp"}},
		},
		"pause": {
			layers: on(nil, container.Files{"pause": copyOf(t, rig.Out("cache/bin/pause"), 0o755)}),
			config: v1.Config{Entrypoint: []string{"/pause"}, User: "65535:65535"},
		},
		"sample-apiserver": {
			layers: on(busybox, container.Files{"sample-apiserver": compiled("sample-apiserver")}),
			config: v1.Config{Entrypoint: []string{"/sample-apiserver"}},
		},
	}
}

const (
	users        = "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/false\n"
	groups       = "root:x:0:\nnogroup:x:65534:\n"
	groupInImage = "group-defined-in-image:x:50000:user-defined-in-image\n"
	// The spec of image volumes looks for Alpine's name, to see that a lower layer of the image was mounted too.
	osRelease = "NAME=\"A stand-in for Alpine Linux\"\nID=stand-in\n"
	nginxConf = "pid /tmp/nginx.pid;\nevents {}\nhttp { server { listen 80; root /usr/share/nginx/html; } }\n"
)

func baseFiles(t *testing.T) container.Files {
	busybox := buildBusybox(t)
	base := container.Files{
		"usr/bin/busybox":   copyOf(t, busybox, 0o755),
		"usr/sbin":          container.Dir(0o755),
		"usr/lib":           container.Dir(0o755),
		"usr/lib64":         container.Dir(0o755),
		"tmp":               container.Dir(0o1777),
		"root":              container.Dir(0o700),
		"var":               container.Dir(0o755),
		"etc/passwd":        text(users),
		"etc/group":         text(groups),
		"etc/nsswitch.conf": text("hosts: files dns\n"),
	}
	applets, err := exec.CommandContext(t.Context(), busybox, "--list").Output()
	check(t, err)
	for applet := range strings.FieldsSeq(string(applets)) {
		if applet != "busybox" {
			base["usr/bin/"+applet] = container.Link("/bin/busybox")
		}
	}
	for _, dir := range []string{"bin", "sbin", "lib", "lib64"} {
		base[dir] = container.Link("usr/" + dir)
	}
	return base
}

func toolFiles(t *testing.T, base container.Files) container.Files {
	tree := rig.DebianTree(t,
		"bind9-dnsutils", "bash", "bind9-libs", "curl", "iproute2", "libc-bin", "netcat-openbsd", "nginx")
	tools := debianFiles(t, base, tree)
	tools["usr/bin/nc"] = container.Link("nc.openbsd")
	tools["var/log/nginx"], tools["var/lib/nginx"] = container.Dir(0o755), container.Dir(0o755)
	tools["etc/nginx/nginx.conf"] = text(nginxConf)
	tools["usr/share/nginx/html/index.html"] = text("Welcome to nginx!\n")
	return tools
}
