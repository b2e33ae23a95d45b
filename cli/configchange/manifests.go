package configchange

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/conn"
)

// timeoutFor is the time for a call that moves manifests of this size. A controller parses those that are new, and
// under emulation that takes it a quarter of a minute for each MiB.
func timeoutFor(size int) time.Duration {
	return conn.CallTimeout + time.Duration(size>>20)*30*time.Second
}

// Manifests returns those of the add-ons in force, by name and with their Secrets, and the number of that revision.
// It is for admins.
func Manifests(ctx context.Context, cluster conn.Cluster) (manifests map[string]string, revision int64, err error) {
	err = cluster.OnController(ctx, func(ctx context.Context, s *conn.Session) (err error) {
		manifests, revision, err = receiveManifests(ctx, s, &nodev1.GetManifestsRequest{WithSecrets: true})
		return explainOldController(err)
	})
	return manifests, revision, err
}

func explainOldController(err error) error {
	if status.Code(err) == codes.Unimplemented {
		return errors.New(`it runs a release that takes neither charts nor more than 1 MiB of add-ons; ` +
			`run "keelson upgrade" first`)
	}
	return err
}

func receiveManifests(
	ctx context.Context, s *conn.Session, request *nodev1.GetManifestsRequest,
) (manifests map[string]string, revision int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeoutFor(config.MaxAddonsSize))
	defer cancel()
	stream, err := s.Cluster().GetManifests(ctx, request)
	if err != nil {
		return nil, 0, err
	}
	first, err := stream.Recv()
	if err != nil {
		return nil, 0, err
	}
	texts := map[string][]byte{}
	for {
		part, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, 0, err
		}
		texts[part.GetAddon()] = append(texts[part.GetAddon()], part.GetManifest()...)
	}
	manifests = map[string]string{}
	for name, text := range texts {
		manifests[name] = string(text)
	}
	return manifests, first.GetRevision(), nil
}

// fillInManifests completes the text of a reply that has left them out.
func fillInManifests(ctx context.Context, s *conn.Session, reply *nodev1.GetConfigResponse) error {
	file, err := Parse(reply)
	if err != nil {
		return err
	}
	manifests, _, err := receiveManifests(ctx, s, &nodev1.GetManifestsRequest{Revision: reply.GetRevision()})
	if err != nil {
		return err
	}
	for i, a := range file.Cluster.Addons {
		file.Cluster.Addons[i].Manifest = manifests[a.Name]
	}
	text, err := file.YAML()
	reply.Text, reply.ManifestsLeftOut = string(text), false
	return err
}

// proposalOf returns a file in one message if it fits there, which a controller of any release takes.
func proposalOf(name string, file *config.File) (proposal, error) {
	if config.ManifestsSize(file.Cluster.Addons) <= config.MaxSize {
		text, err := file.YAML()
		if err != nil || len(text) <= config.MaxSize {
			return fileProposal{name: name, text: text, file: file}, err
		}
	}
	rest := *file
	rest.Cluster.Addons = slices.Clone(file.Cluster.Addons)
	for i := range rest.Cluster.Addons {
		rest.Cluster.Addons[i].Manifest = ""
	}
	text, err := rest.YAML()
	return largeProposal{fileProposal{name: name, text: text, file: file}}, err
}

// A largeProposal has a text without the file's manifests, and sends those after it.
type largeProposal struct{ fileProposal }

func (p largeProposal) send(ctx context.Context, s *conn.Session, t terms) (*nodev1.ConfigChange, error) {
	stream, err := s.Cluster().ApplyLargeConfig(ctx)
	if err != nil {
		return nil, err
	}
	_ = stream.Send(&nodev1.ApplyLargeConfigRequest{ // If this fails, the reply says why.
		Name:         p.name,
		Text:         p.text,
		BaseRevision: t.base,
		DryRun:       t.dryRun,
		AgreedPlan:   t.agreedPlan,
	})
	for _, a := range p.file.Cluster.Addons {
		err := conn.SendChunks(strings.NewReader(a.Manifest), func(part []byte) error {
			return stream.Send(&nodev1.ApplyLargeConfigRequest{Addon: a.Name, Manifest: part})
		})
		if err != nil {
			return nil, err
		}
	}
	reply, err := stream.CloseAndRecv()
	return reply, explainOldController(err)
}
