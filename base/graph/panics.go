package graph

import (
	"context"
	"fmt"
	"runtime/debug"
)

// Catch calls f, and logs and returns a panic of it as an error. ctx is a service's.
func Catch(ctx context.Context, f func() error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v", p)
			logPanic(ctx, err)
		}
	}()
	return f()
}

// Contain is deferred by a goroutine that a service has started. A panic of that goroutine then fails the service,
// as one of its Run does, where it would otherwise end the process.
func Contain(ctx context.Context) {
	p := recover()
	if p == nil {
		return
	}
	err := fmt.Errorf("panic: %v", p)
	logPanic(ctx, err)
	update(ctx, func(r *run) {
		r.panicked = err
		r.node.doom()
	})
}

func logPanic(ctx context.Context, err error) {
	Log(ctx).Error(fmt.Sprintf("%v\n%s", err, debug.Stack()))
}
