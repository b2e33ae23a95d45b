package kubernetes

import (
	"context"
	"fmt"
	"sync"

	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// A hold is the request that the kubelet of one process leave the containers alone, and the answer to it.
type hold struct {
	send     func(kubelink.Down) error
	answered chan struct{}
	confirm  func()
}

func newHold(send func(kubelink.Down) error) hold {
	answered := make(chan struct{})
	return hold{send: send, answered: answered, confirm: sync.OnceFunc(func() { close(answered) })}
}

// ask returns by the end of ctx, even if the process has stopped reading.
func (h hold) ask(ctx context.Context) error {
	failed := make(chan error, 1)
	go func() {
		if err := h.send(kubelink.Down{Hold: true}); err != nil {
			failed <- err
		}
	}()
	select {
	case <-h.answered:
		return nil
	case err := <-failed:
		return err
	case <-ctx.Done():
		return fmt.Errorf("the %s process does not answer: %w", Name, ctx.Err())
	}
}

func (h hold) confirmed() bool {
	select {
	case <-h.answered:
		return true
	default:
		return false
	}
}
