package esp

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func dirWith(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, content := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func filesIn(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(filepath.Join(dir, name))
		files[name] = string(data)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

func TestACopyIsMendedAndCanBeStartedThroughout(t *testing.T) {
	long := strings.Repeat("kernel", 100_000)
	want := map[string]string{
		Loader:                   "new loader" + long,
		"EFI/Linux/b.efi":        long + "2",
		"loader/loader.conf":     "b.efi",
		"keelson-nameplate.json": "owner",
	}
	firmwares := map[string]string{"NvVars": "variables", "EFI/Vendor/log": "log"}
	stale := map[string]string{
		Loader:               "old loader",
		"EFI/Linux/a.efi":    long,
		"loader/loader.conf": "a.efi",
		"loader/COPY.TMP":    "half of a file",
		"keelson-seed.json":  "secret",
	}
	original := maps.Clone(want)
	original["EFI/Linux/.a.efi-123"] = "half of a kernel"
	differsLate := map[string]string{Loader: "old", "EFI/Linux/b.efi": long + "1", "loader/loader.conf": "b.efi"}
	for _, before := range []map[string]string{{}, stale, differsLate} {
		maps.Copy(before, firmwares)
		from, to := dirWith(t, original), dirWith(t, before)
		d, err := compare(from, to)
		if err != nil {
			t.Fatal(err)
		}
		err = d.apply(from, to, func() error {
			if now := filesIn(t, to); now[Loader] != "" && now["EFI/Linux/"+now["loader/loader.conf"]] == "" {
				t.Errorf("the loader finds no kernel among %v", slices.Sorted(maps.Keys(now)))
			}
			return nil
		})
		all := maps.Clone(want)
		maps.Copy(all, firmwares)
		if got := filesIn(t, to); err != nil || !maps.Equal(got, all) {
			t.Errorf("it has %v: %v", slices.Sorted(maps.Keys(got)), err)
		}
		if d, err := compare(from, to); err != nil || !d.none() {
			t.Errorf("it would be written again: %+v, %v", d, err)
		}
	}
}

func TestAnOriginalThatHasLostItsLoaderIsNotCopied(t *testing.T) {
	if _, err := compare(t.TempDir(), dirWith(t, map[string]string{Loader: "loader"})); err == nil {
		t.Error("it is")
	}
}
