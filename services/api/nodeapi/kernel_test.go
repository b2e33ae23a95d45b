package nodeapi

import (
	"testing"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/services/node/update"
)

func TestStatusWarnsUntilANodeHasItsConfiguredKernelArguments(t *testing.T) {
	nosmt := []string{"nosmt"}
	for name, c := range map[string]struct {
		running, configured []string
		onTrial, warns      bool
	}{
		"none":     {running: []string{}},
		"the same": {running: nosmt, configured: nosmt},
		"added":    {configured: nosmt, warns: true},
		"dropped":  {running: nosmt, warns: true},
		"on trial": {running: nosmt, onTrial: true},
	} {
		state := update.State{Running: update.Content{Arguments: c.running}, OnTrial: c.onTrial}
		found := kernelArgumentWarnings(state, c.configured)
		if warns := len(found) == 1 && found[0].code == reason.KernelArgumentsPending; warns != c.warns {
			t.Errorf("%s: %+v", name, found)
		}
	}
}
