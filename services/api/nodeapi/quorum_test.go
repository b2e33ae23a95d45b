package nodeapi

import (
	"sync/atomic"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

func TestOnlyARefusalAboutThisControllerLetsARecoveryGoOnElsewhere(t *testing.T) {
	worker, damaged := threeControllers(), threeControllers()
	worker.Self = "w"
	damaged.Presence["a"] = membership.Presence{Damaged: "a"}
	for name, c := range map[string]struct {
		view membership.View
		busy bool
		want reason.Code
	}{
		"two of three are connected": {threeControllers("b"), false, reason.QuorumNotLost},
		"a recovery is under way":    {threeControllers(), true, reason.RecoveryInProgress},
		"it has no vote":             {worker, false, reason.CannotRecoverHere},
		"its data is damaged":        {damaged, false, reason.CannotRecoverHere},
	} {
		r := recoveryServer{server: &server{api: API{EtcdRevision: new(atomic.Int64)}}}
		if c.busy {
			r.recovering.Lock()
		}
		_, err := r.recoverQuorum(c.view, true)
		if got := sentReason(err); got != c.want || status.Code(err) != codes.FailedPrecondition {
			t.Errorf("%s: refused with %q, want %q: %v", name, got, c.want, err)
		}
	}
}
