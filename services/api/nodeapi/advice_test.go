package nodeapi

import (
	"strings"
	"testing"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/storage/disk"
)

func TestADiskThatFailsIsSaidToBeUntouched(t *testing.T) {
	failed := graph.Status{
		Name:      new(disk.Disk).Service(nil, nil).Name,
		State:     graph.Failed,
		LastError: "input/output error",
	}
	const want = `nothing has been reformatted; check the disk with "keelson --node a logs kernel"`
	if got := advise("a", failed); !strings.Contains(got, want) {
		t.Errorf("the advice is %q", got)
	}
}
