package ranges_test

import (
	"fmt"
	"testing"

	"github.com/keelson-os/keelson/network/ranges"
)

func TestPartsFillARangeAndStayInIt(t *testing.T) {
	all := ranges.Parse([]string{"10.16.0.0/12", "fd00:1::/54"})
	last := ranges.Capacity(all) - 1
	got := fmt.Sprint(last, ranges.Parts(all, 0), ranges.Parts(all, last))
	if got != "1023 [10.16.0.0/24 fd00:1::/64] [10.19.255.0/24 fd00:1:0:3ff::/64]" {
		t.Error(got)
	}
}
