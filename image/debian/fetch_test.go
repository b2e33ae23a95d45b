package debian

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const (
	oldKernel = "linux-image-6.12.9+deb12-amd64 6.12.9-1"
	newKernel = "linux-image-6.12.10+deb12-amd64 6.12.10-1"
	oldTool   = "tool 1 Depends: libtool (= 1)"
	newTool   = "tool 2 Depends: libtool (= 2)"
)

func oldSet() []string { return []string{"firmware-nic 1", "libtool 1", oldKernel, oldTool} }
func newSet() []string { return []string{"firmware-nic 2", "libtool 2", newKernel, newTool} }

func request() Request {
	return Request{KernelSeries: "6.12", Required: []string{"tool"}, Optional: []string{"firmware-nic"}}
}

// expectFetched checks that exactly these packages are chosen and unpacked, and how many deviate from the lock.
func expectFetched(t *testing.T, cache string, lock Lock, want []string, deviations int) {
	t.Helper()
	tree, selection, err := Fetch(t.Context(), cache, "tree", request(), lock)
	check(t, err)
	if len(tree.Packages) != len(want) || len(selection.Deviations) != deviations {
		t.Errorf("%d packages were unpacked, with the deviations %v", len(tree.Packages), selection.Deviations)
	}
	for _, p := range packages(want...) {
		content, err := os.ReadFile(filepath.Join(tree.Dir, "usr/sbin", p.name))
		if string(content) != "genuine "+p.version {
			t.Errorf("%s is %q, want version %s: %v", p.name, content, p.version, err)
		}
	}
}

func inEachForm(t *testing.T, lines []string, test func(*testing.T, *archive)) {
	for name, use := range forms() {
		t.Run(name, func(t *testing.T) {
			a := newArchive(t, lines...)
			use(a)
			test(t, a)
		})
	}
}

func TestPinnedVersionsAreTakenWhileTheSourceOrTheCacheHasThem(t *testing.T) {
	inEachForm(t, slices.Concat(oldSet(), newSet()), func(t *testing.T, a *archive) {
		cache, lock := t.TempDir(), lockOf(t, oldSet()...)
		expectFetched(t, cache, lock, oldSet(), 0)

		a.publish(newSet()...)
		check(t, os.RemoveAll(filepath.Join(cache, "tree")))
		expectFetched(t, cache, lock, oldSet(), 0)
		// apt's lists still name the old files here.
		expectFetched(t, t.TempDir(), lock, newSet(), 4)
	})
}

func TestAnotherHashThanThePinnedOneIsAnError(t *testing.T) {
	inEachForm(t, slices.Concat(oldSet(), newSet()), func(t *testing.T, _ *archive) {
		lock := lockOf(t, "tool 1 Depends: something-else")
		if _, _, err := Fetch(t.Context(), t.TempDir(), "tree", request(), lock); !errors.Is(err, ErrWrongHash) {
			t.Errorf("the error is: %v", err)
		}
	})
}

func TestAnAlteredFileIsAnErrorAndNotAReasonToTakeAnother(t *testing.T) {
	inEachForm(t, slices.Concat(oldSet(), newSet()), func(t *testing.T, a *archive) {
		a.alter("pool/firmware-nic_1.deb", "genuine", "altered")
		_, _, err := Fetch(t.Context(), t.TempDir(), "tree", request(), lockOf(t, oldSet()...))
		if !errors.Is(err, ErrWrongHash) {
			t.Errorf("the error is: %v", err)
		}
	})
}

func TestAFileThatIsListedButGoneIsReplaced(t *testing.T) {
	inEachForm(t, slices.Concat(oldSet(), newSet()), func(t *testing.T, a *archive) {
		check(t, os.Remove(filepath.Join(a.dir, "pool/libtool_1.deb")))
		want := []string{"firmware-nic 1", "libtool 2", oldKernel, newTool}
		expectFetched(t, t.TempDir(), lockOf(t, oldSet()...), want, 2)
	})
}

func TestALibraryWhoseOnlyFileIsGoneIsAnError(t *testing.T) {
	a := newArchive(t, oldSet()...)
	a.useAsMirror()
	check(t, os.Remove(filepath.Join(a.dir, "pool/libtool_1.deb")))
	if _, _, err := Fetch(t.Context(), t.TempDir(), "tree", request(), nil); !errors.Is(err, errGone) {
		t.Errorf("the error is: %v", err)
	}
}

func TestListsThatAreOlderThanTheLockDoNotFailABuild(t *testing.T) {
	for name, stale := range map[string][]string{"with no kernel": {"libtool 1", oldTool}, "with all": oldSet()} {
		t.Run(name, func(t *testing.T) {
			a := newArchive(t, stale...)
			a.useThroughApt()
			a.publish(slices.Concat(oldSet(), newSet())...)
			expectFetched(t, t.TempDir(), lockOf(t, newSet()...), newSet(), 0)
		})
	}
}

func TestAHostThatIsOfflineBuildsFromItsListsAndItsCache(t *testing.T) {
	a := newArchive(t, newSet()...)
	a.useThroughApt()
	cache := t.TempDir()
	expectFetched(t, cache, nil, newSet(), 4)
	a.server.Close()
	expectFetched(t, cache, lockOf(t, oldSet()...), newSet(), 4)
}

func TestEmptyListsAndAFullCacheDoNotDropFirmwareThatIsNotPinned(t *testing.T) {
	a := newArchive(t)
	a.useThroughApt()
	a.publish(oldSet()...)
	cache, lock := t.TempDir(), lockOf(t, "libtool 1", oldKernel, oldTool)
	expectFetched(t, cache, lock, oldSet(), 1)
	expectFetched(t, cache, lock, oldSet(), 1)
}

func TestFirmwareThatCannotBeDownloadedFailsTheBuild(t *testing.T) {
	a := newArchive(t, oldSet()...)
	a.useThroughApt()
	cache, lock := t.TempDir(), lockOf(t, "libtool 1", oldKernel, oldTool)
	withoutFirmware := Request{KernelSeries: "6.12", Required: []string{"tool"}}
	_, _, err := Fetch(t.Context(), cache, "tree", withoutFirmware, lock)
	check(t, err)
	a.server.Close()
	if _, selection, err := Fetch(t.Context(), cache, "tree", request(), lock); err == nil {
		t.Errorf("the build goes on without %v", selection.Missing)
	}
}

func TestADamagedFileInTheCacheIsFetchedAgain(t *testing.T) {
	newArchive(t, oldSet()...).useAsMirror()
	cache, lock := t.TempDir(), lockOf(t, oldSet()...)
	check(t, os.Mkdir(filepath.Join(cache, debsDir), 0o755))
	check(t, os.WriteFile(filepath.Join(cache, debsDir, lock["tool"].fileName()), []byte("torn"), 0o644))
	expectFetched(t, cache, lock, oldSet(), 0)
}

func TestARefreshPinsTheNewestAndKeepsFirmwareThatTheSourceLacks(t *testing.T) {
	inEachForm(t, oldSet(), func(t *testing.T, a *archive) {
		a.publish("libtool 1", "libtool 2", oldKernel, newKernel, oldTool, newTool)
		got, err := Refresh(t.Context(), t.TempDir(), request(), lockOf(t, append(oldSet(), "unwanted 1")...))
		check(t, err)
		if want := lockOf(t, "firmware-nic 1", "libtool 2", newKernel, newTool); !maps.Equal(got, want) {
			t.Errorf("the lock is %v, want %v", got, want)
		}
	})
}

func TestARefreshRefusesAVersionWhoseFileHasChanged(t *testing.T) {
	newArchive(t, oldSet()...).useAsDirectory()
	_, err := Refresh(t.Context(), t.TempDir(), request(), lockOf(t, "tool 1 Depends: something-else"))
	if !errors.Is(err, ErrWrongHash) {
		t.Errorf("the error is: %v", err)
	}
}

func TestAMirrorFillsACacheThatServesAsADirectory(t *testing.T) {
	newArchive(t, oldSet()...).useAsMirror()
	cache := t.TempDir()
	expectFetched(t, cache, nil, oldSet(), 4)
	t.Setenv(SourceVariable, filepath.Join(cache, "debs"))
	expectFetched(t, t.TempDir(), nil, oldSet(), 4)
}

func TestATamperedMirrorIsRefused(t *testing.T) {
	for _, c := range []struct{ file, from, to, want string }{
		{"pool/tool_1.deb", "genuine", "altered", "does not have the hash"},
		{"dists/stable/" + mainList, "7zXZ", "7zxz", "not the one that was signed"},
		{"dists/stable/InRelease", "main/", "other/", "not signed by a key"},
	} {
		a := newArchive(t, oldSet()...)
		a.useAsMirror()
		a.alter(c.file, c.from, c.to)
		_, _, err := Fetch(t.Context(), t.TempDir(), "tree", request(), nil)
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: want %q, got %v", c.file, c.want, err)
		}
	}
}
