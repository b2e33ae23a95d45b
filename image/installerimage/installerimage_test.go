package installerimage

import (
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/keelson-os/keelson/image/imagetest"
	"github.com/keelson-os/keelson/image/installer"
	"github.com/keelson-os/keelson/storage/esp"
)

func written(t *testing.T, write func(*os.File) error) *os.File {
	t.Helper()
	f, err := os.Create(filepath.Join(t.TempDir(), "image"))
	imagetest.Must(t, err)
	t.Cleanup(func() { f.Close() })
	imagetest.Must(t, write(f))
	return f
}

func tinyImage(t *testing.T) Image {
	kernel, root := imagetest.Parts(t)
	return Image{
		Loader:    imagetest.Program(t),
		Kernel:    kernel,
		Root:      root,
		Installer: []byte("installer"),
		Added:     []esp.File{{Name: "notes.txt", Data: []byte("added")}},
	}
}

func TestADiskImageReadsBackWithTheFilesThatWereAdded(t *testing.T) {
	want := tinyImage(t)
	f := written(t, want.Write)
	got, err := Read(f)
	imagetest.Must(t, err)
	if !reflect.DeepEqual(got, want) {
		t.Errorf("the image differs; its added files are %v", got.Added)
	}
	if !IsUnusedImage(f) {
		t.Error("it counts as used")
	}
}

func TestOnlyInstallerImagesAndSeedsAreRecognised(t *testing.T) {
	image := tinyImage(t)
	program, err := image.Program(installer.Plan{}, imagetest.Key(t))
	imagetest.Must(t, err)
	plain := func(data []byte) func(*os.File) error {
		return func(f *os.File) error {
			_, err := f.Write(data)
			return err
		}
	}
	for name, c := range map[string]struct {
		write func(*os.File) error
		want  bool
	}{
		"an EFI program": {plain(program), true},
		"a USB image":    {func(f *os.File) error { return WriteUSB(f, program) }, true},
		"a seed":         {func(f *os.File) error { return WriteSeed(f, []byte("{}")) }, true},
		"a disk image":   {image.Write, false},
		"a kernel image": {plain(image.Kernel), false},
		"a document":     {plain([]byte("text")), false},
	} {
		if got := Is(written(t, c.write)); got != c.want {
			t.Errorf("%s is recognised: %t", name, got)
		}
	}
}
