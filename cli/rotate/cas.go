// Package rotate replaces a cluster's keys: its CAs, the image key and the recovery key.
//
// A rotation takes long, and the command may be interrupted at any point. So each new key is saved in the home before
// any node hears of it, and running the command again resumes the rotation without making a further key.
package rotate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/infile"
	"github.com/keelson-os/keelson/cli/ui"
	"github.com/keelson-os/keelson/cli/wait"
)

// DefaultTimeout is how long a command follows a rotation of CAs.
const DefaultTimeout = 2 * time.Hour

// CANames returns the names of all that [CAs] replaces. Two of them, cluster-key and service-account, are bare keys.
func CANames() []string {
	names := []string{"cluster-key"}
	for _, name := range pki.Names() {
		names = append(names, string(name))
	}
	return names
}

// CAOptions say how the CAs are rotated.
type CAOptions struct {
	// IntermediateFile, if set, is a PEM file with the next Kubernetes CA: its certificate, its key and its issuers.
	IntermediateFile string
	// NoWait returns as soon as the cluster has begun. It goes on by itself.
	NoWait  bool
	Timeout time.Duration
}

// CAs replaces the named CAs, or with no names all of them, and follows the rotation to its end.
func CAs(ctx context.Context, cluster conn.Cluster, names []string, o CAOptions) error {
	wanted, err := parseCANames(names)
	if err != nil {
		return err
	}
	intermediate, err := readIntermediate(o.IntermediateFile)
	if err != nil {
		return err
	}
	request := &nodev1.RotateRootsRequest{Roots: wanted, Authority: intermediate}
	var step int64
	err = cluster.OnController(ctx, func(ctx context.Context, s *conn.Session) (err error) {
		step, err = beginOrJoin(ctx, cluster.UI, s, request, len(names) > 0)
		return err
	})
	if err != nil || o.NoWait {
		return err
	}
	return follow(ctx, cluster, step, o.Timeout)
}

func parseCANames(args []string) ([]string, error) {
	all := CANames()
	if len(args) == 0 {
		return all, nil
	}
	names := strings.Fields(strings.ToLower(strings.Join(args, " ")))
	for _, name := range names {
		if !slices.Contains(all, name) {
			return nil, fmt.Errorf("there is no CA or key %q; there are: %s", name, strings.Join(all, ", "))
		}
	}
	return names, nil
}

// readIntermediate returns an operator's CA in the one form that nodes take, having checked it as they will.
// It returns nil for no path.
func readIntermediate(path string) ([]byte, error) {
	if path == "" {
		return nil, nil
	}
	file, err := infile.PEM(path)
	if err != nil {
		return nil, err
	}
	key, err := file.P256Key()
	if err != nil {
		return nil, err
	}
	chain, err := file.ChainOf(key)
	if err != nil {
		return nil, err
	}
	text, err := pki.Certificate{Certificate: chain[0], Key: key, Chain: chain[1:]}.PEM()
	if err != nil {
		return nil, err
	}
	if _, err := pki.Intermediate(text); err != nil {
		return nil, fmt.Errorf("%s: the CA is not usable: %w", infile.Name(path), err)
	}
	return text, nil
}

// beginOrJoin returns the step from which the rotation can be followed.
func beginOrJoin(
	ctx context.Context, u ui.UI, s *conn.Session, request *nodev1.RotateRootsRequest, named bool,
) (int64, error) {
	if running := s.LastStatus.GetRotation(); satisfies(running, request, named) {
		u.Progress("A rotation of " + strings.Join(running.GetRoots(), ", ") + " is under way.")
		return running.GetStep(), nil
	}
	const consequence = "voids all that the old CAs have signed, such as fixed kubeconfigs and tokens, " +
		"and restarts each controller's etcd and Kubernetes three times"
	if err := u.Confirm(ctx, consequence); err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, conn.CallTimeout)
	defer cancel()
	reply, err := s.Cluster().RotateRoots(ctx, request)
	return reply.GetStep(), err
}

// satisfies reports whether a rotation is under way that the user means by a request. If they have named no CA, that
// is any. If they bring an intermediate, it is none, since that would be dropped silently.
func satisfies(running *nodev1.Rotation, request *nodev1.RotateRootsRequest, named bool) bool {
	if running.GetStage() == "" || request.GetAuthority() != nil {
		return false
	}
	return !named || slices.Equal(running.GetRoots(), slices.Sorted(slices.Values(request.GetRoots())))
}

// follow reports on the rotation that has the given step, until it is done.
func follow(ctx context.Context, cluster conn.Cluster, step int64, timeout time.Duration) error {
	waitCtx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	stage, say := "", cluster.UI.Changes()
	err := wait.Until(waitCtx, func() (bool, error) {
		status, err := cluster.ControllerStatus(waitCtx)
		if conn.IsRevoked(err) {
			return false, fmt.Errorf("the rotation goes on, and cannot be followed: %w", err)
		}
		// The rotation restarts the controllers' services, so one may be away, or may not have heard of it yet.
		rotation := status.GetRotation()
		if status == nil || rotation.GetStep() < step {
			return false, nil
		}
		if rotation.GetStage() == "" {
			return true, nil
		}
		stage = describeStage(rotation)
		say(stage)
		return false, nil
	})
	switch {
	case err == nil:
		cluster.UI.Progress("The CAs are replaced.")
		return nil
	case ctx.Err() != nil:
		cluster.UI.Progress("The rotation goes on, and restarts services on its way. Run this again to follow it.")
		return ctx.Err()
	case errors.Is(err, context.DeadlineExceeded):
		return reason.WaitTimedOut.New(
			"the rotation is not done after " + ui.Duration(timeout) + ", and goes on; " + stage,
		)
	default:
		return err
	}
}

func describeStage(r *nodev1.Rotation) string {
	detail := cmp.Or(r.GetDetail(), "finishing the stage")
	if away := r.GetHeldUpBy(); len(away) > 0 {
		detail = "held up by " + strings.Join(away, ", ") + ", which is disconnected: bring it back, or remove it"
	} else if due := r.GetWaitsFor(); len(due) > 0 {
		detail = "waiting for " + strings.Join(due, ", ")
	}
	return fmt.Sprintf("%s: %.500s", r.GetStage(), detail)
}
