package hotplug

import (
	"maps"
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"
)

func TestOnlyAnAddedDeviceWithAnAliasGetsADriver(t *testing.T) {
	for event, want := range map[string]string{
		"add@/devices/x\x00ACTION=add\x00MODALIAS=pci:v1AF4\x00SEQNUM=7\x00": "pci:v1AF4",
		"remove@/devices/x\x00ACTION=remove\x00MODALIAS=pci:v1AF4\x00":       "",
		"add@/devices/x\x00ACTION=add\x00OF_MODALIAS=other\x00":              "",
	} {
		if got, ok := addedAlias([]byte(event)); got != want || ok != (want != "") {
			t.Errorf("%q gives %q, %t", event, got, ok)
		}
	}
}

func TestNamedVirtioPortsAreLinkedInsideTheirDirectory(t *testing.T) {
	root := t.TempDir()
	err := os.CopyFS(filepath.Join(root, "sys/class/virtio-ports"), fstest.MapFS{
		"vport0p1/name": {Data: []byte("org.qemu.guest_agent.0\n")},
		"vport0p2/name": {Data: []byte("\n")},
		"vport0p3/name": {Data: []byte("../outside\n")},
	})
	if err != nil {
		t.Fatal(err)
	}
	linkVirtioPorts(root)
	got := map[string]string{}
	links, _ := filepath.Glob(filepath.Join(root, "dev/virtio-ports/*"))
	for _, link := range links {
		got[filepath.Base(link)], _ = os.Readlink(link)
	}
	want := map[string]string{"org.qemu.guest_agent.0": "../vport0p1", "outside": "../vport0p3"}
	if !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
