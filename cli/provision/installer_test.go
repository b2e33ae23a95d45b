package provision

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/image/imagetest"
)

func TestOptionsThatCannotWorkAreRefusedBeforeAnythingIsMade(t *testing.T) {
	for cause, o := range map[string]InstallerOptions{
		"ends in none of":         {},
		"give serial=":            {Format: FormatUSB, Disk: []string{"sda"}},
		"at most once":            {Format: FormatUSB, Disk: []string{"wwn=1", "WWN=2"}},
		"is not a size":           {Format: FormatUSB, Disk: []string{"size=big"}},
		"a seed installs nothing": {Format: FormatSeed, Wipe: true},
		"--trust is for":          {Format: FormatUSB, Trust: []string{"roms.pem"}},
		"a_b":                     {Format: FormatUSB, Name: "a_b"},
	} {
		dir := t.TempDir()
		cluster := conn.Cluster{Home: state.Home(filepath.Join(dir, "home"))}
		err := WriteInstallerImage(t.Context(), cluster, filepath.Join(dir, "out"), o)
		if err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("want %q, got: %v", cause, err)
		}
		if made, _ := os.ReadDir(dir); len(made) > 0 {
			t.Errorf("%s: it has made %v", cause, made)
		}
	}
}

func TestAllImagesForAFirstNodeShareOneSecret(t *testing.T) {
	cluster := conn.Cluster{Home: state.Home(t.TempDir())}
	_, err := cluster.Home.Owner()
	imagetest.Must(t, err)
	var images []string
	for range 2 {
		path := filepath.Join(t.TempDir(), "seed.iso")
		imagetest.Must(t, WriteInstallerImage(t.Context(), cluster, path, InstallerOptions{Format: FormatSeed}))
		image, err := os.ReadFile(path)
		imagetest.Must(t, err)
		images = append(images, string(image))
	}
	known, err := cluster.Home.Cluster()
	imagetest.Must(t, err)
	for i, image := range images {
		if known.Secret == "" || !strings.Contains(image, known.Secret) {
			t.Errorf("image %d lacks the home's secret", i+1)
		}
	}
}
