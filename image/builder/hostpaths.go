package builder

import (
	"fmt"
	"io/fs"
	"log"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/image/debian"
	"github.com/keelson-os/keelson/services/node/extras"
)

// whatPodsExpect returns the files and programs that pods, and their CNI plugins, look for on any node.
func (b *Builder) whatPodsExpect() (*tree, error) {
	t := b.newTree()
	// Manifests mount these only to look into them. containerd would try to make one that is missing.
	t.dir("etc/ca-certificates", "etc/calico", "etc/pki", "etc/selinux", "etc/udev")
	t.dir("usr/share/ca-certificates", "usr/src")

	const zones = "usr/share/zoneinfo/"
	t.debianFiles(zones, zones+"right/")
	t.file("etc/localtime", t.fromDebian(zones+"Etc/UTC"))
	t.file("etc/timezone", []byte("Etc/UTC\n"))

	addAppArmor(t)
	addIPTables(t)

	// Longhorn and Cilium read in it what the kernel can do.
	kernel, err := b.kernelRelease()
	if err != nil {
		return nil, err
	}
	t.file("boot/config-"+kernel, t.fromDebian("boot/config-"+kernel))
	return t, t.err()
}

// fillFrom adds what another tree has in places that are still free, so that the extras may bring their own.
func (t *tree) fillFrom(other *tree) {
	for _, name := range other.paths() {
		if t.checkFree("/"+name) == nil {
			t.put(name, other.nodes[name])
		}
	}
}

// addAppArmor adds the parser, which containerd runs when a pod first asks for its profile, and what that includes.
func addAppArmor(t *tree) {
	t.debianProgram(layout.Bin+"/apparmor_parser", "usr/sbin/apparmor_parser")
	for _, dir := range []string{
		"etc/apparmor/", "etc/apparmor.d/abi/", "etc/apparmor.d/abstractions/", "etc/apparmor.d/tunables/",
		"usr/share/apparmor-features/",
	} {
		t.debianFiles(dir)
	}
	t.dir("etc/apparmor.d/tunables/xdg-user-dirs.d") // it is included, and the package leaves it empty
}

// addIPTables adds iptables, with nftables behind it. The node has no use for it, but Istio's CNI plugin runs it.
func addIPTables(t *tree) {
	const program = "xtables-nft-multi"
	t.debianProgram(layout.Bin+"/"+program, "usr/sbin/"+program)
	for _, name := range []string{"iptables", "iptables-nft", "ip6tables", "ip6tables-nft"} {
		for _, action := range []string{"", "-save", "-restore"} {
			t.link(layout.Bin+"/"+name+action, program)
		}
	}
	for _, extension := range t.debianNames(debian.Libraries + "/xtables/") {
		t.debianProgram(extension, extension)
	}
}

// debianNames returns the paths of Debian's files that begin with a prefix.
func (t *tree) debianNames(prefix string) []string {
	isElsewhere := func(name string) bool { return !strings.HasPrefix(name, prefix) }
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(t.builder.debian.Owners)), isElsewhere)
	if len(names) == 0 {
		t.errs = append(t.errs, fmt.Errorf("none of Debian's packages has %s", prefix))
	}
	return names
}

// debianFiles adds Debian's files and links under a directory, but for those under the exceptions.
func (t *tree) debianFiles(dir string, except ...string) {
	for _, name := range t.debianNames(dir) {
		if slices.ContainsFunc(except, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) {
			continue
		}
		if target, err := os.Readlink(t.builder.inDebian(name)); err == nil {
			t.link(name, target)
		} else {
			t.file(name, t.fromDebian(name))
		}
	}
}

// addHostPaths adds the mount points of the directories in which pods may write. It comes after the extras, since a
// node mounts nothing over what those have put there.
func (t *tree) addHostPaths() error {
	for _, p := range layout.HostPaths() {
		n, taken := t.nodes[p.Path[1:]]
		switch {
		case !taken:
			t.dir(p.Path)
		case p.Path == layout.ISCSISettings && n.mode.Type() == fs.ModeSymlink && t.builder.Extras.runISCSID():
		case p.Needed:
			return fmt.Errorf("the extras can add nothing at %s, since the node writes there", p.Path)
		default:
			log.Printf("warning: the extras add to %s, so pods cannot write there", p.Path)
		}
	}
	return nil
}

// runISCSID reports whether an added service takes the place of the node's iscsid, so that the node writes no settings.
func (e Extras) runISCSID() bool {
	return slices.ContainsFunc(e.Services, func(p extras.Program) bool {
		return len(p.Command) > 0 && p.Command[0] == layout.Bin+"/iscsid"
	})
}

// linkFromEtc adds a link that also holds in a pod that has the node's root at some other path.
func (t *tree) linkFromEtc(name, target string) { t.link(path.Join("etc", name), ".."+target) }
