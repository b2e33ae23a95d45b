package main

import (
	"bytes"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/image/signing"
	"github.com/keelson-os/keelson/image/update"
	"github.com/keelson-os/keelson/kernel/efi"
)

// An imageRotation is one run of "keys rotate image".
type imageRotation struct {
	*cli
	keyFile, certificate string
	force                bool
	next                 signing.Key
	// began is set if this run resumes an earlier one.
	began time.Time
	// isNew says that this run has made or read the next key.
	isNew bool
}

func (c *cli) rotateImageKey() *cobra.Command {
	r := &imageRotation{cli: c}
	cmd := command("image", "Replace the image key on every node and in its firmware; run it again to resume", r.run)
	cmd.Flags().StringVar(&r.keyFile, "image-key", "", "use this RSA key, and do not make one")
	cmd.Flags().StringVar(&r.certificate, "image-certificate", "", "its certificate, in PEM or DER")
	cmd.Flags().
		BoolVar(&r.force, "force", false, "restart nodes without draining them, and even if etcd loses its quorum")
	cmd.MarkFlagsRequiredTogether("image-key", "image-certificate")
	return cmd
}

func (r *imageRotation) run(ctx context.Context, _ []string) error {
	nodes, controller, err := r.surveyKeys(ctx)
	if err != nil {
		return err
	}
	if err := r.choose(ctx, nodes, controller.GetOwnerKeys()); err != nil {
		return err
	}
	if err := r.announce(ctx); err != nil {
		return err
	}
	var left []error
	for _, m := range nodes {
		if m.status.GetOwnerKeys() == nil {
			left = append(left, fmt.Errorf("%s is unreachable, or cannot read its state", m.node.Name))
			continue
		}
		// A failure may be the next machine's too, so it ends the run.
		lacking, err := r.takeIn(ctx, m.node)
		if err != nil {
			return fmt.Errorf("%w\nno further node was touched; run this again to go on", err)
		}
		left = append(left, lacking)
	}
	if err := errors.Join(left...); err != nil {
		return fmt.Errorf("%w\nthe old key may still start these machines; run this again to take them in", err)
	}
	progress("The image key is replaced. The new one is in image.pem, beside its certificate " +
		r.home.ImageCertificateFile() + ". Make your media again.")
	if err := r.home.EndImageRotation(); err != nil {
		return err
	}
	return checkResumed(r.began, false)
}

// choose sets the next key: that of a rotation that is not finished, or else a new one.
func (r *imageRotation) choose(ctx context.Context, nodes fleet, cluster *nodev1.OwnerKeys) (err error) {
	var began time.Time
	r.next, began, err = r.home.NextImageKey()
	// Another home may have replaced that one meanwhile.
	if err == nil && !signing.HasKey(r.next.Certificate, cluster.GetFormerImages()...) {
		r.began = began
		announceResumed(began)
		return r.checkSameKey()
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	r.next, err = r.home.ImageKey()
	if err == nil && signing.HasKey(r.next.Certificate, cluster.GetImage()) && r.anyLags(ctx, nodes) {
		progress("A node still has a former image key. This takes it in, and makes no new key.")
		return r.checkSameKey()
	}
	if r.next, err = state.NewImageKey(r.keyFile, r.certificate); err != nil {
		return err
	}
	if signing.HasKey(r.next.Certificate, append(cluster.GetFormerImages(), cluster.GetImage())...) {
		return fmt.Errorf("%s is the image key already, or has been", r.keyFile)
	}
	const consequence = "voids the updates and media that the old image key has signed, and all join tokens, " +
		"and restarts each node that has Secure Boot"
	if err := r.confirm(ctx, consequence); err != nil {
		return err
	}
	r.isNew = true
	return r.home.BeginImageRotation(r.next)
}

func (r *imageRotation) checkSameKey() error {
	if r.keyFile == "" {
		return nil
	}
	given, err := state.NewImageKey(r.keyFile, r.certificate)
	if err == nil && !given.Equal(r.next.PrivateKey) {
		return errors.New("that is to another key; run this without --image-key first, to finish it")
	}
	return err
}

// anyLags reports whether a node that answers has a former key. An old medium may have installed it.
func (r *imageRotation) anyLags(ctx context.Context, nodes fleet) bool {
	return slices.ContainsFunc(nodes, func(m fleetMember) (lags bool) {
		former := m.status.GetOwnerKeys().GetFormerImages()
		if len(former) == 0 || m.status.GetProtection() == nil {
			return false
		}
		_ = r.on(ctx, m.node, func(ctx context.Context, s *session) error { // the rotation itself reports it
			keys, err := s.Machine().GetBootKeys(ctx, &nodev1.GetBootKeysRequest{})
			trusting, _ := firmwareOf(keys).Trusting(former...)
			lags = len(trusting)+len(keys.GetStaleFiles()) > 0 || keys.GetUnfinished()
			return err
		})
		return lags
	})
}

// announce makes the next key the cluster's, and then the home's.
func (r *imageRotation) announce(ctx context.Context) error {
	err := r.onController(ctx, bounded(func(ctx context.Context, s *session) error {
		request := &nodev1.ReplaceImageKeyRequest{PublicKey: r.next.Certificate.RawSubjectPublicKeyInfo}
		_, err := s.Cluster().ReplaceImageKey(ctx, request)
		if status.Code(err) == codes.InvalidArgument || denied(err) && r.isNew {
			endErr := r.home.EndImageRotation() // the cluster has not taken that key, and will not
			return errors.Join(plain(err), endErr)
		} else if err != nil {
			return err
		}
		now, err := s.Status(ctx, &nodev1.StatusRequest{})
		r.keepRevocations(now.GetRevocations())
		return err
	}))
	if err != nil {
		return err
	}
	return r.home.SetImageKey(r.next)
}

func firmwareOf(keys *nodev1.GetBootKeysResponse) signing.Firmware {
	firmware := signing.Firmware{}
	for _, v := range keys.GetVariables() {
		firmware[efi.Variable(v.GetName())] = v.GetData()
	}
	return firmware
}

// takeIn moves one node to the next key. lacking is what its operator must do by hand.
func (r *imageRotation) takeIn(ctx context.Context, node state.Node) (lacking, err error) {
	err = r.on(ctx, node, func(ctx context.Context, s *session) error {
		if err := r.awaitHeard(
			ctx,
			s,
		); err != nil ||
			s.status.GetProtection() == nil { // in namespaces it boots nothing
			return err
		}
		keys, err := r.replaceBootKeys(ctx, s)
		if errors.Is(err, signing.ErrNotOwner) {
			lacking = fmt.Errorf(`%s: %w; add %s to db in the firmware's menu, and run "keelson recover disk"`,
				node.Name, err, r.home.ImageCertificateFile())
			return nil
		}
		if status.Code(err) == codes.Aborted { // it is as it was, so the others need not wait for it
			lacking = named(node.Name, err)
			return nil
		} else if err != nil {
			return err
		}
		if keys.GetRestartDue() { // now, and one at a time, and not all at once after the next power cut
			if err := r.power(ctx, s, powerOptions{force: r.force}, r.restart(), true); err != nil {
				return err
			}
		}
		trusting, err := firmwareOf(keys).Trusting(s.status.GetOwnerKeys().GetFormerImages()...)
		if len(trusting) > 0 {
			lacking = fmt.Errorf(`%s: none of this home's image keys may change the firmware's %s; `+
				`replace the old key there in the firmware's menu, and run "keelson recover disk"`,
				node.Name, strings.Join(trusting, ", "))
		}
		return err
	})
	if err == nil && lacking == nil {
		progress(node.Name + ": has only the new image key")
	}
	return lacking, err
}

// awaitHeard waits until a node goes by the next key, and leaves its status in the session.
func (r *imageRotation) awaitHeard(ctx context.Context, s *session) (err error) {
	for began := time.Now(); !signing.HasKey(r.next.Certificate, s.status.GetOwnerKeys().GetImage()); {
		if time.Since(began) > settleTimeout || !pause(ctx) {
			return errors.New("it has not heard of the new key, and may be out of touch with the controllers")
		}
		if s.status, err = s.Status(ctx, &nodev1.StatusRequest{}); err != nil {
			return err
		}
	}
	return nil
}

// replaceBootKeys brings what is due on a machine, if anything is, and returns how it is then.
func (r *imageRotation) replaceBootKeys(ctx context.Context, s *session) (*nodev1.GetBootKeysResponse, error) {
	keys, err := s.Machine().GetBootKeys(ctx, &nodev1.GetBootKeysRequest{})
	if err != nil {
		return nil, err
	}
	// The node's word will not do: it could name the key of something that it wants to have signed.
	var former [][]byte
	err = r.onController(ctx, func(_ context.Context, controller *session) error {
		former = controller.status.GetOwnerKeys().GetFormerImages()
		return nil
	})
	if err != nil {
		return nil, err
	}
	before, after, err := signing.Succession{Next: r.next, Former: former, Held: r.home.FormerImageKeys()}.
		Settings(firmwareOf(keys))
	if err != nil || len(after)+len(keys.GetStaleFiles()) == 0 && !keys.GetUnfinished() {
		return keys, err
	}
	request := &nodev1.ReplaceBootKeysRequest{
		Before:     toVariables(before),
		Signatures: map[string][]byte{},
		After:      toVariables(after),
	}
	for _, name := range keys.GetStaleFiles() {
		if request.Signatures[name], err = r.signAgain(ctx, s, name, former); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	progress(s.node.Name + ": replacing the signatures and the firmware's keys")
	if _, err := s.Machine().ReplaceBootKeys(ctx, request); err != nil {
		return nil, err
	}
	return s.Machine().GetBootKeys(ctx, &nodev1.GetBootKeysRequest{})
}

func toVariables(settings []signing.Setting) (variables []*nodev1.FirmwareVariable) {
	for _, s := range settings {
		variables = append(variables, &nodev1.FirmwareVariable{Name: string(s.Variable), Data: s.Data})
	}
	return variables
}

// signAgain returns the next key's signature for a boot file, but only for one that a former key has signed.
func (r *imageRotation) signAgain(ctx context.Context, s *session, name string, former [][]byte) ([]byte, error) {
	var program cappedBuffer
	stream, err := s.Machine().ReadBootFile(ctx, &nodev1.ReadBootFileRequest{Name: name})
	if err := copyChunks(&program, stream, err); err != nil {
		return nil, err
	}
	signers, err := signing.Signers(program.Bytes())
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(signers, func(c *x509.Certificate) bool { return signing.HasKey(c, former...) }) {
		return nil, errors.New("no image key of the cluster has signed what the node has sent")
	}
	progress(s.node.Name + ": signing " + name)
	return r.next.Signature(program.Bytes())
}

// A cappedBuffer holds no more than a kernel image.
type cappedBuffer struct{ bytes.Buffer }

func (b *cappedBuffer) Write(data []byte) (int, error) {
	if b.Len()+len(data) > update.MaxKernel {
		return 0, fmt.Errorf("it is larger than %d MiB", update.MaxKernel>>20)
	}
	return b.Buffer.Write(data)
}
