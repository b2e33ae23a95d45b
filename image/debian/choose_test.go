package debian

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
)

func TestOnlyThePinsThatMustMoveAreGivenUp(t *testing.T) {
	const gone = ", which is not on offer"
	for name, c := range map[string]struct {
		pinned, offered, extras []string
		// want has the deviations, or the error.
		want []string
	}{
		"every pin is on offer": {
			offered: slices.Concat(oldSet(), newSet()),
		},
		"the kernel is gone": {
			offered: []string{"libtool 1", oldTool, newKernel, "linux-image-6.13.1+deb12-amd64 6.13.1-1"},
			want:    []string{"took " + newKernel + " instead of the pinned " + oldKernel + gone},
		},
		"a program is gone, and takes its library with it": {
			offered: []string{"libtool 1", "libtool 2", newTool, oldKernel},
			want: []string{
				"took libtool 2 instead of the pinned libtool 1, which does not fit tool 2",
				"took tool 2 instead of the pinned tool 1" + gone,
			},
		},
		"a library is gone, and takes its program with it": {
			offered: []string{"libtool 2", oldTool, newTool, oldKernel},
			want: []string{
				"took libtool 2 instead of the pinned libtool 1" + gone,
				"took tool 2 instead of the pinned tool 1, which does not fit libtool 2",
			},
		},
		"a program is gone, and its library still fits": {
			offered: []string{"libtool 1", "libtool 2", "tool 2 Depends: libtool, libnew", "libnew 1", oldKernel},
			want:    []string{"took libnew 1, which is not pinned", "took tool 2 instead of the pinned tool 1" + gone},
		},
		"a new library breaks a pinned program": {
			pinned:  []string{"libtool 1", "tool 1 Depends: libtool", oldKernel},
			offered: []string{"libtool 2 Breaks: tool (<< 2)", "tool 1 Depends: libtool", newTool, oldKernel},
			want: []string{
				"took libtool 2 instead of the pinned libtool 1" + gone,
				"took tool 2 instead of the pinned tool 1, which does not fit libtool 2",
			},
		},
		"an extra needs a newer library": {
			offered: slices.Concat(oldSet(), newSet(), []string{"agent 1 Depends: libtool (>= 2)"}),
			extras:  []string{"agent"},
			want: []string{
				"took agent 1, which is not pinned",
				"took libtool 2 instead of the pinned libtool 1, which does not fit agent 1",
				"took tool 2 instead of the pinned tool 1, which does not fit libtool 2",
			},
		},
		"no versions fit": {
			offered: []string{"libtool 2", oldTool, oldKernel},
			want:    []string{"tool 1 needs libtool (= 1), but the source has libtool 2"},
		},
		"an extra is unknown": {
			offered: oldSet(),
			extras:  []string{"agent"},
			want:    []string{"the package agent is not on offer"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			index := newIndex()
			for _, p := range packages(c.offered...) {
				index.add(p.paragraph(t), origin{})
			}
			if c.pinned == nil {
				c.pinned = oldSet()
			}
			wanted := request()
			wanted.Required = append(wanted.Required, c.extras...)
			selection, err := index.choose(wanted, lockOf(t, c.pinned...))
			var got []string
			if err != nil {
				got = append(got, err.Error())
			}
			for _, deviation := range selection.Deviations {
				got = append(got, deviation.String())
			}
			if !slices.Equal(got, c.want) {
				t.Errorf("got %q\nwant %q", got, c.want)
			}
		})
	}
}

func TestALockFileReadsBackAsItWasWritten(t *testing.T) {
	want := lockOf(t, oldKernel, "zlib1g 1:1.2.13.dfsg-1", "mount 2.38.1-5+deb12u3~1")
	got, err := ParseLock(string(want.Encode()))
	if err != nil || !maps.Equal(got, want) {
		t.Errorf("got %v: %v", got, err)
	}
}

func TestAMalformedLockFileIsRefusedWithItsLine(t *testing.T) {
	hash := hashOf(nil)
	lines := []string{"other 1", "other 1 abc", "../other 1 " + hash, "other x:1 " + hash, "tool 2 " + hash}
	for _, line := range lines {
		_, err := ParseLock(fmt.Sprintf("tool 1 %s\n%s\n", hash, line))
		if err == nil || !strings.HasPrefix(err.Error(), "line 2: ") {
			t.Errorf("%q: the error is: %v", line, err)
		}
	}
}

func TestADeviationInAManifestNamesWhatWasTakenAndWhatWasPinned(t *testing.T) {
	taken, pinned := Pin{"tool", "2", "b"}, Pin{"tool", "1", "a"}
	got, err := json.Marshal([]Deviation{{Taken: taken}, {Taken: taken, InsteadOf: pinned, ToFit: "other 1"}})
	const start = `{"taken":{"name":"tool","version":"2","sha256":"b"}`
	want := "[" + start + "}," + start + `,"insteadOf":{"name":"tool","version":"1","sha256":"a"}}]`
	if string(got) != want {
		t.Errorf("got %s: %v", got, err)
	}
}
