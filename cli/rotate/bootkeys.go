package rotate

import (
	"bytes"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/power"
	"github.com/keelson-os/keelson/cli/wait"
	"github.com/keelson-os/keelson/image/signing"
	"github.com/keelson-os/keelson/image/update"
	"github.com/keelson-os/keelson/kernel/efi"
)

// A skippedError says why a node still has the old key. The node works, so the others need not wait for it.
// It must hold no gRPC status, or [conn.Plain] would drop it.
type skippedError struct{ error }

func (e skippedError) Unwrap() error { return e.error }

// hasBootFiles is false for a node in namespaces, which boots nothing.
func hasBootFiles(status *nodev1.StatusResponse) bool { return status.GetProtection() != nil }

// moveNode has one node's boot files and firmware go by the next key alone.
func (r *imageRotation) moveNode(ctx context.Context, s *conn.Session) error {
	if err := r.awaitNextKey(ctx, s); err != nil {
		return err
	}
	if !hasBootFiles(s.LastStatus) {
		return nil
	}
	keys, err := r.replaceBootKeys(ctx, s)
	switch {
	case errors.Is(err, signing.ErrNotOwner):
		return skippedError{fmt.Errorf(`%w; run "keelson firmware prepare", and add %s to db in the firmware's menu`,
			err, r.cluster.Home.ImageCertificateFile())}
	case status.Code(err) == codes.Aborted: // the node has changed nothing
		return skippedError{conn.Plain(err)}
	case err != nil:
		return err
	}
	// The new keys are tried at once and one node at a time, and not by all nodes after the next power cut.
	if keys.GetRestartDue() {
		if err := power.StopNext(ctx, r.cluster, s, power.Reboot(), r.Restart); err != nil {
			return err
		}
	}
	trusting, err := firmwareOf(keys).Trusting(s.LastStatus.GetOwnerKeys().GetFormerImages()...)
	if err != nil {
		return err
	}
	if len(trusting) > 0 {
		return skippedError{fmt.Errorf(`none of this home's image keys may change the firmware's %s; run "keelson `+
			`firmware prepare", and replace the old key there in the firmware's menu`, strings.Join(trusting, ", "))}
	}
	return nil
}

// awaitNextKey waits until a node has heard of the next key from the controllers, and updates the session's status.
func (r *imageRotation) awaitNextKey(ctx context.Context, s *conn.Session) error {
	hasNextKey := func() bool { return signing.HasKey(r.next.Certificate, s.LastStatus.GetOwnerKeys().GetImage()) }
	if hasNextKey() {
		return nil
	}
	err := wait.Within(ctx, wait.SettleTimeout, func() (done bool, err error) {
		s.LastStatus, err = s.Status(ctx, &nodev1.StatusRequest{})
		return hasNextKey(), err
	})
	if errors.Is(err, wait.ErrTimeout) {
		return reason.WaitTimedOut.New("it has not heard of the new key, and may be disconnected from the controllers")
	}
	return err
}

// replaceBootKeys sends a machine the signatures and firmware keys that are due, and returns how it is afterwards.
func (r *imageRotation) replaceBootKeys(ctx context.Context, s *conn.Session) (*nodev1.GetBootKeysResponse, error) {
	keys, err := s.Machine().GetBootKeys(ctx, &nodev1.GetBootKeysRequest{})
	if err != nil {
		return nil, err
	}
	// The node's own list of former keys will not do: it could name the key of something that it wants to have signed.
	controller, err := r.cluster.ControllerStatus(ctx)
	if err != nil {
		return nil, err
	}
	former := controller.GetOwnerKeys().GetFormerImages()
	succession := signing.Succession{Next: r.next, Former: former, Held: r.cluster.Home.FormerImageKeys()}
	before, after, err := succession.Settings(firmwareOf(keys))
	if err != nil {
		return nil, err
	}
	if len(after) == 0 && len(keys.GetStaleFiles()) == 0 && !keys.GetUnfinished() {
		return keys, nil
	}
	signatures := map[string][]byte{}
	for _, name := range keys.GetStaleFiles() {
		signatures[name], err = r.signAgain(ctx, s, name, former)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	r.cluster.UI.Progress(s.Node.Name + ": replacing the signatures and the firmware's keys")
	_, err = s.Machine().ReplaceBootKeys(ctx, &nodev1.ReplaceBootKeysRequest{
		Before:     toVariables(before),
		Signatures: signatures,
		After:      toVariables(after),
	})
	if err != nil {
		return nil, err
	}
	return s.Machine().GetBootKeys(ctx, &nodev1.GetBootKeysRequest{})
}

// signAgain returns the next key's signature for a boot file, but only for one that a former key has signed.
func (r *imageRotation) signAgain(ctx context.Context, s *conn.Session, name string, former [][]byte) ([]byte, error) {
	stream, err := s.Machine().ReadBootFile(ctx, &nodev1.ReadBootFileRequest{Name: name})
	if err != nil {
		return nil, err
	}
	var program cappedBuffer
	if err := conn.CopyChunks(&program, stream); err != nil {
		return nil, err
	}
	signers, err := signing.Signers(program.Bytes())
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(signers, func(c *x509.Certificate) bool { return signing.HasKey(c, former...) }) {
		return nil, errors.New("no image key of the cluster has signed what the node has sent")
	}
	r.cluster.UI.Progress(s.Node.Name + ": signing " + name)
	return r.next.Signature(program.Bytes())
}

func firmwareOf(keys *nodev1.GetBootKeysResponse) signing.Firmware {
	firmware := signing.Firmware{}
	for _, v := range keys.GetVariables() {
		firmware[efi.Variable(v.GetName())] = v.GetData()
	}
	return firmware
}

func toVariables(settings []signing.Setting) []*nodev1.FirmwareVariable {
	var variables []*nodev1.FirmwareVariable
	for _, s := range settings {
		variables = append(variables, &nodev1.FirmwareVariable{Name: string(s.Variable), Data: s.Data})
	}
	return variables
}

// A cappedBuffer holds no more than a kernel image.
type cappedBuffer struct{ bytes.Buffer }

func (b *cappedBuffer) Write(data []byte) (int, error) {
	if b.Len()+len(data) > update.MaxKernel {
		return 0, fmt.Errorf("it is larger than %d MiB", update.MaxKernel>>20)
	}
	return b.Buffer.Write(data)
}
