package localpv

import (
	"context"
	"errors"
	"net/url"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/keelson-os/keelson/base/retry"
)

// poll calls check until it is done or fails. An apiserver that is busy or restarting does not end the wait.
func poll(ctx context.Context, check func() (done bool, err error)) error {
	var last error
	for range retry.Poll(ctx, pollEvery) {
		done, err := check()
		if done || (err != nil && !mayPass(err)) {
			return err
		}
		if ctx.Err() == nil {
			last = err
		}
	}
	return errors.Join(ctx.Err(), last)
}

// mayPass reports whether an error says that the apiserver gave no answer, or could not give one just then.
func mayPass(err error) bool {
	_, unanswered := errors.AsType[*url.Error](err)
	return unanswered || apierrors.IsTimeout(err) || apierrors.IsServerTimeout(err) ||
		apierrors.IsTooManyRequests(err) || apierrors.IsServiceUnavailable(err) || apierrors.IsInternalError(err)
}
