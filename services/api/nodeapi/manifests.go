package nodeapi

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/services/cluster/configrollout"
)

const (
	// manifestPart is how much of a manifest goes in one message.
	manifestPart = 256 << 10
	// maxManifests is well above the add-ons that a file may have, so that the file's own check names that fault.
	maxManifests = 1000
)

func (c clusterServer) GetManifests(request *nodev1.GetManifestsRequest, out nodev1.Cluster_GetManifestsServer) error {
	store, err := c.configStore()
	if err != nil {
		return err
	}
	revision, err := store.Resolve(out.Context(), request.GetRevision())
	if err != nil {
		return toStatus(err)
	}
	if err := out.Send(&nodev1.GetManifestsResponse{Revision: revision}); err != nil {
		return err
	}
	send := func(addon, manifest string) error {
		for {
			size := min(len(manifest), manifestPart)
			err := out.Send(&nodev1.GetManifestsResponse{Addon: addon, Manifest: []byte(manifest[:size])})
			if manifest = manifest[size:]; err != nil || manifest == "" {
				return err
			}
		}
	}
	return toStatus(store.EachManifest(out.Context(), revision, request.GetWithSecrets(), send))
}

func (c clusterServer) ApplyLargeConfig(in nodev1.Cluster_ApplyLargeConfigServer) error {
	first, err := in.Recv()
	if err != nil {
		return err
	}
	manifests, err := receiveManifests(first, in.Recv)
	if err != nil {
		return err
	}
	reply, err := c.changeConfig(in.Context(), configrollout.Change{
		Name:       first.GetName(),
		Text:       append([]byte{}, first.GetText()...), // never nil, which would mean a rollback
		Manifests:  manifests,
		Base:       first.GetBaseRevision(),
		DryRun:     first.GetDryRun(),
		AgreedPlan: first.GetAgreedPlan(),
	})
	if err != nil {
		return err
	}
	return in.SendAndClose(reply)
}

// receiveManifests reads a stream to its end, from a message that has been received already.
func receiveManifests(
	part *nodev1.ApplyLargeConfigRequest, next func() (*nodev1.ApplyLargeConfigRequest, error),
) (map[string]string, error) {
	texts, size := map[string]*strings.Builder{}, 0
	for err := error(nil); !errors.Is(err, io.EOF); part, err = next() {
		if err != nil {
			return nil, err
		}
		name := strings.ToLower(part.GetAddon())
		if name == "" && len(part.GetManifest()) == 0 {
			continue
		}
		size += len(part.GetManifest())
		if err := config.CheckAddonTotals(size, 0); err != nil {
			return nil, invalid(err)
		}
		if texts[name] == nil {
			if err := config.CheckName(name); err != nil {
				return nil, invalid(fmt.Errorf("the add-on of a manifest: %w", err))
			}
			if len(texts) == maxManifests {
				return nil, invalid(fmt.Errorf("there are more than %d manifests", maxManifests))
			}
			texts[name] = &strings.Builder{}
		}
		texts[name].Write(part.GetManifest())
	}
	manifests := map[string]string{}
	for name, text := range texts {
		manifests[name] = text.String()
	}
	return manifests, nil
}
