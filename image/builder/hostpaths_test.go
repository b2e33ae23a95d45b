package builder

import (
	"testing"

	"github.com/keelson-os/keelson/services/node/extras"
)

func TestTheExtrasKeepTheirPlaces(t *testing.T) {
	root, expected := new(Builder).newTree(), new(Builder).newTree()
	root.file("etc/localtime", []byte("theirs"))
	root.link("usr/share/zoneinfo", "/var/zones")
	root.link("etc/iscsi", "/var/lib/iscsi")
	root.builder.Extras.Services = []extras.Program{{Name: "iscsid", Command: []string{"/usr/bin/iscsid"}}}
	root.file("usr/local/bin/agent", nil)
	expected.file("etc/localtime", []byte("ours"))
	expected.file("etc/timezone", []byte("ours"))
	expected.file("usr/share/zoneinfo/UTC", nil)
	if err := root.addHostPaths(); err != nil {
		t.Fatal(err)
	}
	root.fillFrom(expected)
	for name, want := range map[string]string{
		"etc/localtime":      "theirs",
		"etc/timezone":       "ours",
		"usr/share/zoneinfo": "/var/zones",
		"etc/iscsi":          "/var/lib/iscsi",
	} {
		if got := string(root.nodes[name].data); got != want {
			t.Errorf("%s holds %q, not %q", name, got, want)
		}
	}
	if !root.nodes["mnt"].mode.IsDir() {
		t.Error("/mnt is no directory")
	}
}

func TestTheExtrasCannotTakeADirectoryThatTheNodeWritesIn(t *testing.T) {
	for _, name := range []string{"opt/agent", "etc/cni/net.d/10.conf", "etc/iscsi/iscsid.conf"} {
		root := new(Builder).newTree()
		root.file(name, nil)
		if root.addHostPaths() == nil {
			t.Errorf("%s was accepted", name)
		}
	}
}

// The link would lead nowhere, and the service iscsi would fail on every node.
func TestOnlyTheExtrasOwnISCSIDMayHaveALinkForItsSettings(t *testing.T) {
	root := new(Builder).newTree()
	root.link("etc/iscsi", "/var/lib/iscsi")
	if root.addHostPaths() == nil {
		t.Error("the link was accepted")
	}
}
