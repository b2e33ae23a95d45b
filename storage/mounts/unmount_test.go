package mounts

import (
	"slices"
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"
)

func TestTheNewestMountGoesFirstAndTheRootAndTheKernelsStay(t *testing.T) {
	var all []*mountinfo.Info
	for path := range strings.FieldsSeq("/ /dev /proc /sys /run /dev/shm /state /var /var/lib/kubelet/pods/x") {
		all = append(all, &mountinfo.Info{Mountpoint: path})
	}
	var got []string
	for _, m := range unmountOrder(all) {
		got = append(got, m.Mountpoint)
	}
	if want := strings.Fields("/var/lib/kubelet/pods/x /var /state /dev/shm /run"); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
