package localcluster_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/image/imagetest"
)

func TestANewMachineTakesNoDirectoryThatExists(t *testing.T) {
	for _, name := range []string{"listed", "unlisted"} {
		dir := filepath.Join(t.TempDir(), "local")
		c, err := localcluster.Create(t.Context(), dir, "", localcluster.Settings{}, localcluster.Plan{Name: "listed"})
		imagetest.Must(t, err)
		disk := filepath.Join(dir, name, "disk.raw")
		imagetest.Must(t, os.MkdirAll(filepath.Dir(disk), 0o700))
		imagetest.Must(t, os.WriteFile(disk, []byte("volumes"), 0o600))
		refusal := c.Add(t.Context(), localcluster.Plan{Name: name})
		if data, err := os.ReadFile(disk); string(data) != "volumes" || refusal == nil {
			t.Errorf("the %s machine's disk holds %q: %v", name, data, err)
		}
	}
}

func TestAddingMachinesCanBeRepeatedAfterAFailure(t *testing.T) {
	dir, image := filepath.Join(t.TempDir(), "local"), filepath.Join(t.TempDir(), "image")
	c, err := localcluster.Create(t.Context(), dir, "", localcluster.Settings{})
	imagetest.Must(t, err)
	plans := []localcluster.Plan{{Name: "a"}, {Name: "b", Image: image}}
	if err := c.Add(t.Context(), plans...); err == nil || len(c.Machines) > 0 {
		t.Fatalf("with no image there are %d machines: %v", len(c.Machines), err)
	}
	imagetest.Must(t, os.WriteFile(image, []byte("image"), 0o600))
	imagetest.Must(t, c.Add(t.Context(), plans...))
	c, err = localcluster.Open(dir, "")
	imagetest.Must(t, err)
	if _, err := os.Stat(c.Machines[1].Disk()); err != nil || len(c.Machines) != 2 {
		t.Errorf("there are %d machines: %v", len(c.Machines), err)
	}
}
