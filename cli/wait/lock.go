package wait

import (
	"context"
	"errors"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/ui"
)

// Unlocked calls try again for as long as that is refused because another controller holds the restart lock.
func Unlocked(ctx context.Context, u ui.UI, node string, try func(context.Context) error) error {
	var last error
	say := u.Changes()
	err := Within(ctx, StopTimeout+StartTimeout, func() (bool, error) {
		callCtx, cancel := context.WithTimeout(ctx, conn.CallTimeout)
		defer cancel()
		last = try(callCtx)
		if reason.Of(last) != reason.RestartLocked {
			return true, last
		}
		say(node + ": waiting, since " + conn.Plain(last).Error())
		return false, nil
	})
	if errors.Is(err, ErrTimeout) {
		return last
	}
	return err
}
