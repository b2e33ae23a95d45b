package contexts

import (
	"os"
	"slices"
	"testing"

	"github.com/keelson-os/keelson/cli/nodetest"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/cli/ui"
)

func TestOnlyAContextThatIsNotInUseAndHasNoMachinesIsDeleted(t *testing.T) {
	top := state.Home(t.TempDir())
	for _, dir := range []string{"busy/local", "current", "spare"} {
		nodetest.Must(t, os.MkdirAll(top.Path("contexts/"+dir), 0o700))
	}
	nodetest.Must(t, Use(top, "current"))
	for name, cause := range map[string]string{
		"default": "neither the default",
		"current": "nor the current one",
		"busy":    "it has machines",
		"..":      "there is no context",
	} {
		nodetest.WantError(t, Delete(t.Context(), top, ui.UI{Yes: true}, name), cause)
	}
	nodetest.WantError(t, Delete(t.Context(), top, ui.UI{}, "spare"), "pass --yes")
	nodetest.Must(t, Delete(t.Context(), top, ui.UI{Yes: true}, "spare"))
	if left := top.Contexts(); !slices.Equal(left, []string{"default", "busy", "current"}) {
		t.Errorf("%v are left", left)
	}
}

func TestAContextThatCannotBeReadHidesNoOther(t *testing.T) {
	top := state.Home(t.TempDir())
	nodetest.Must(t, os.WriteFile(top.Path("cluster.json"), []byte("{"), 0o600))
	nodetest.Must(t, os.MkdirAll(top.Path("contexts/lab"), 0o700))
	rows, err := List(top, "lab")
	nodetest.WantError(t, err, "cluster.json")
	if len(rows) != 2 || rows[0].Current || !rows[1].Current {
		t.Errorf("the rows are %+v", rows)
	}
}
