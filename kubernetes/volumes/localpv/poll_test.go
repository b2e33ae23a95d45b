package localpv

import (
	"context"
	"errors"
	"net/url"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"
)

func TestAWaitOutlastsABusyAPIServerButNotARefusal(t *testing.T) {
	for _, test := range []struct {
		failure error
		ends    bool
	}{
		{&url.Error{Op: "Get", Err: context.DeadlineExceeded}, false},
		{apierrors.NewTimeoutError("busy", 1), false},
		{apierrors.NewForbidden(corev1.Resource("persistentvolumes"), "pvc-1", errors.New("no")), true},
	} {
		synctest.Test(t, func(t *testing.T) {
			client, back := cluster(t, nil), time.Now().Add(time.Minute)
			client.PrependReactor("get", "*", func(clienttesting.Action) (bool, runtime.Object, error) {
				return time.Now().Before(back), nil, test.failure
			})
			if err := AwaitGone(t.Context(), client.CoreV1(), "pvc-1"); (err != nil) != test.ends {
				t.Errorf("after %v, the wait gave %v", test.failure, err)
			}
		})
	}
}
