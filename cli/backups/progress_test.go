package backups

import (
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson-os/keelson/cli/ui"
)

func TestProgressIsShownOnlyNowAndThen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var said strings.Builder
		m := newMeter(ui.UI{Messages: &said})
		for second := range 8 {
			m.show(strconv.Itoa(second))
			time.Sleep(time.Second)
		}
		if said.String() != "3\n6\n" {
			t.Errorf("it said %q", said.String())
		}
	})
}
