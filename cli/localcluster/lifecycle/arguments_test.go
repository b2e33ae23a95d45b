package lifecycle

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/image/imagetest"
	"github.com/keelson-os/keelson/image/installerimage"
	"github.com/keelson-os/keelson/image/uki"
)

func TestAVirtualMachinesDiskHasTheConfiguredKernelArguments(t *testing.T) {
	raw, err := os.Create(filepath.Join(t.TempDir(), "image.raw"))
	imagetest.Must(t, err)
	defer raw.Close()
	kernel, root := imagetest.Parts(t)
	built := installerimage.Image{Loader: imagetest.Program(t), Kernel: kernel, Root: root, Installer: []byte("i")}
	imagetest.Must(t, built.Write(raw))

	want := []string{"hugepages=4"}
	path, remove, err := imageWith(localcluster.QEMU, raw.Name(), want)
	imagetest.Must(t, err)
	copied, err := os.Open(path)
	imagetest.Must(t, err)
	defer copied.Close()
	remove()
	image, err := installerimage.Read(copied)
	imagetest.Must(t, err)
	if got, err := uki.Arguments(bytes.NewReader(image.Kernel)); !slices.Equal(got, want) {
		t.Errorf("it has %q: %v", got, err)
	}

	_, remove, err = imageWith(localcluster.QEMU, raw.Name(), nil)
	imagetest.Must(t, err)
	remove()
	imagetest.Must(t, localcluster.CheckImage(raw.Name()))
}
