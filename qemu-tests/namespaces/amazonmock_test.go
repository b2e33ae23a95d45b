package namespaces

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"net/http"
	"net/netip"
	"reflect"
	"testing"
	"time"

	"github.com/keelson-os/keelson/qemu-tests/programs"
	"github.com/keelson-os/keelson/services/node/platform"
	"github.com/keelson-os/keelson/services/node/platform/platformtest"
)

// It needs no node. It is here because the mock has to be built.
func TestLongAmazonsOwnMockAgreesWithOurStandIn(t *testing.T) {
	var aws platform.AWS
	private := platformtest.Example(nil)
	private.External = netip.Addr{}
	for _, vm := range []platformtest.VM{platformtest.Example([]byte("\x1f\x8b\x00 binary\n")), private} {
		interrupted := vm.UserData != nil
		cloud := programs.AmazonMock(t, vm, interrupted)
		m := cloud.Machine(t)

		// The machine's client leads to the mock, and nowhere else.
		const url = "http://" + platformtest.Metadata + "/latest/user-data"
		bare := must[*http.Request](t)(http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil))
		answer, err := m.HTTP.Do(bare)
		if err != nil {
			t.Fatal(err)
		}
		answer.Body.Close()
		if answer.StatusCode != http.StatusUnauthorized {
			t.Errorf("a request with no token gets %s", answer.Status)
		}

		want := must[platform.Instance](t)(aws.Describe(t.Context(), platformtest.AWS(vm).Machine(t)))
		if got, err := aws.Describe(t.Context(), m); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, want %+v: %v", got, want, err)
		}
		data, err := aws.UserData(t.Context(), m)
		if !bytes.Equal(data, vm.UserData) || errors.Is(err, fs.ErrNotExist) != (vm.UserData == nil) {
			t.Errorf("the user data is %q: %v", data, err)
		}

		var notice platform.Notice
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		err = aws.Duties()[0].Run(ctx, m, platform.Node{Stop: func(n platform.Notice) { notice = n }})
		cancel()
		if err != nil || (notice.Within > time.Minute) != interrupted {
			t.Errorf("interrupted is %t, and the notice is %+v: %v", interrupted, notice, err)
		}
	}
}
