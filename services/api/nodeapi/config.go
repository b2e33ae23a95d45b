package nodeapi

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/services/cluster/configrollout"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// assignment is empty while the node has no settings.
func (s *server) assignment() nodeconfig.Assignment {
	if holder, ok := s.api.Settings.Peek(s.service); ok {
		return holder.Current()
	}
	return nodeconfig.Assignment{}
}

func (s *server) revision() int64 {
	if holder, ok := s.api.Settings.Peek(s.service); ok {
		return holder.Report().Revision
	}
	return 0
}

func (s *server) withConfig(use func(*configrollout.Store) error) error {
	store, ok := s.api.Config.Peek(s.service)
	if !ok {
		return s.unavailable(kubelink.Rollout)
	}
	return toStatus(use(store))
}

func (c cluster) GetConfig(ctx context.Context, request *nodev1.GetConfigRequest) (*nodev1.GetConfigResponse, error) {
	reply := &nodev1.GetConfigResponse{}
	return reply, c.withConfig(func(store *configrollout.Store) error {
		f, revision, err := store.Get(ctx, request.GetRevision())
		if err != nil {
			return err
		}
		if require(c.caller(ctx), membership.Admin) != nil {
			f = f.Redacted()
		}
		text, err := f.YAML()
		reply.Revision, reply.Text = revision, string(text)
		return err
	})
}

func (c cluster) ApplyConfig(ctx context.Context, request *nodev1.ApplyConfigRequest) (*nodev1.ConfigChange, error) {
	return c.change(ctx, configrollout.Change{
		Name:       request.GetName(),
		Text:       append([]byte{}, request.GetText()...),
		Base:       request.GetBaseRevision(),
		DryRun:     request.GetDryRun(),
		AgreedPlan: request.GetAgreedPlan(),
	})
}

func (c cluster) RollBackConfig(
	ctx context.Context,
	request *nodev1.RollBackConfigRequest,
) (*nodev1.ConfigChange, error) {
	return c.change(ctx, configrollout.Change{
		To:         request.GetRevision(),
		Base:       request.GetBaseRevision(),
		DryRun:     request.GetDryRun(),
		AgreedPlan: request.GetAgreedPlan(),
	})
}

func (c cluster) change(ctx context.Context, change configrollout.Change) (*nodev1.ConfigChange, error) {
	reply := &nodev1.ConfigChange{}
	return reply, c.withConfig(func(store *configrollout.Store) error {
		out, err := store.Apply(ctx, change)
		if out.Revision != 0 {
			graph.Log(c.service).Info("asked to roll out", "revision", out.Revision)
		}
		reply.BaseRevision, reply.Revision, reply.Difference = out.Base, out.Revision, valid(out.Difference)
		for _, e := range out.Effects {
			reply.Effects = append(
				reply.Effects,
				&nodev1.ConfigEffect{Node: e.Node, Services: e.Disturbs, Addresses: e.Addresses},
			)
		}
		reply.Plan = out.Plan
		for _, r := range out.Removals {
			reply.Removals = append(reply.Removals, &nodev1.AddonRemoval{
				Addon:      r.Addon,
				Group:      r.Object.Group,
				Kind:       r.Object.Kind,
				Namespace:  r.Object.Namespace,
				Name:       r.Object.Name,
				Stays:      valid(r.Stays),
				DeleteWith: r.DeleteWith,
			})
		}
		return err
	})
}

func (c cluster) ListRevisions(
	ctx context.Context,
	_ *nodev1.ListRevisionsRequest,
) (*nodev1.ListRevisionsResponse, error) {
	reply := &nodev1.ListRevisionsResponse{}
	return reply, c.withConfig(func(store *configrollout.Store) error {
		h, err := store.Head(ctx)
		for _, r := range h.History {
			row := &nodev1.Revision{
				Number:  r.Number,
				Time:    timestamppb.New(r.Time),
				State:   r.State,
				InForce: r.Number == h.Base,
				Cause:   valid(r.Cause),
				Missed:  int32(r.Missed),
			}
			if r.Number == h.Target {
				row.WaitsFor = h.Busy()
			}
			reply.Revisions = append(reply.Revisions, row)
		}
		return err
	})
}

func (s *server) ConfirmConfig(
	_ context.Context,
	request *nodev1.ConfirmConfigRequest,
) (*nodev1.ConfirmConfigResponse, error) {
	if !s.api.Confirmation.Give(request.GetRevision()) {
		return nil, status.Errorf(
			codes.FailedPrecondition,
			"this node does not await a confirmation of revision %d",
			request.GetRevision(),
		)
	}
	return &nodev1.ConfirmConfigResponse{}, nil
}

func (s *server) checkGroup(ctx context.Context, group string) error {
	if group == "" {
		return nil
	} else if err := config.CheckName(group); err != nil {
		return withStatus(codes.InvalidArgument, err)
	}
	return s.withConfig(func(store *configrollout.Store) error {
		f, err := store.InForce(ctx)
		if err != nil {
			return err
		}
		if _, known := f.Cluster.Groups[group]; !known {
			return status.Errorf(codes.NotFound, "the configuration has no group %s", group)
		}
		return nil
	})
}
