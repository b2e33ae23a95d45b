package nodeapi

import (
	"context"
	"fmt"

	"google.golang.org/protobuf/types/known/timestamppb"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/services/cluster/configrollout"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

// configStore returns the configuration in etcd. Only a controller that is part of a quorum has it.
func (c clusterServer) configStore() (*configrollout.Store, error) {
	store, ok := c.api.Config.Peek(c.service)
	if !ok {
		return nil, c.unavailable(kubelink.Rollout)
	}
	return store, nil
}

func (c clusterServer) GetConfig(
	ctx context.Context, request *nodev1.GetConfigRequest,
) (*nodev1.GetConfigResponse, error) {
	store, err := c.configStore()
	if err != nil {
		return nil, err
	}
	get := store.Get
	if require(c.caller(ctx), membership.Admin) != nil {
		get = store.GetRedacted
	}
	shown, err := get(ctx, request.GetRevision())
	if err != nil {
		return nil, toStatus(err)
	}
	if shown.ManifestsLeftOut && !request.GetMayLeaveOutManifests() {
		return nil, refusal(fmt.Errorf("the add-ons of revision %d are too large for one reply; "+
			"use the keelson command of this release, or set may_leave_out_manifests", shown.Revision))
	}
	text, err := shown.File.YAML()
	if err != nil {
		return nil, err
	}
	return &nodev1.GetConfigResponse{
		Revision:         shown.Revision,
		Text:             string(text),
		ManifestsLeftOut: shown.ManifestsLeftOut,
	}, nil
}

func (c clusterServer) ApplyConfig(
	ctx context.Context, request *nodev1.ApplyConfigRequest,
) (*nodev1.ConfigChange, error) {
	return c.changeConfig(ctx, configrollout.Change{
		Name:       request.GetName(),
		Text:       append([]byte{}, request.GetText()...), // never nil, which would mean a rollback
		Base:       request.GetBaseRevision(),
		DryRun:     request.GetDryRun(),
		AgreedPlan: request.GetAgreedPlan(),
	})
}

func (c clusterServer) RollBackConfig(
	ctx context.Context, request *nodev1.RollBackConfigRequest,
) (*nodev1.ConfigChange, error) {
	return c.changeConfig(ctx, configrollout.Change{
		To:         request.GetRevision(),
		Base:       request.GetBaseRevision(),
		DryRun:     request.GetDryRun(),
		AgreedPlan: request.GetAgreedPlan(),
	})
}

func (c clusterServer) changeConfig(ctx context.Context, change configrollout.Change) (*nodev1.ConfigChange, error) {
	store, err := c.configStore()
	if err != nil {
		return nil, err
	}
	outcome, err := store.Apply(ctx, change)
	if outcome.Revision != 0 {
		graph.Log(c.service).Info("asked to roll out", "revision", outcome.Revision)
	}
	if err != nil {
		return nil, toStatus(err)
	}
	reply := &nodev1.ConfigChange{
		BaseRevision: outcome.Base,
		Revision:     outcome.Revision,
		Difference:   valid(outcome.Difference),
		Plan:         outcome.Plan,
	}
	reply.NewKernelArguments = outcome.NewKernelArguments
	for _, effect := range outcome.Effects {
		reply.Effects = append(reply.Effects, &nodev1.ConfigEffect{
			Node:      effect.Node,
			Services:  effect.Disturbs,
			Addresses: effect.Addresses,
		})
	}
	for _, removal := range outcome.Removals {
		reply.Removals = append(reply.Removals, &nodev1.AddonRemoval{
			Addon:      removal.Addon,
			Group:      removal.Object.Group,
			Kind:       removal.Object.Kind,
			Namespace:  removal.Object.Namespace,
			Name:       removal.Object.Name,
			Stays:      valid(removal.Stays),
			DeleteWith: removal.DeleteWith,
		})
	}
	return reply, nil
}

func (c clusterServer) ListRevisions(
	ctx context.Context, _ *nodev1.ListRevisionsRequest,
) (*nodev1.ListRevisionsResponse, error) {
	store, err := c.configStore()
	if err != nil {
		return nil, err
	}
	head, err := store.Head(ctx)
	if err != nil {
		return nil, toStatus(err)
	}
	reply := &nodev1.ListRevisionsResponse{}
	for _, revision := range head.History {
		row := &nodev1.Revision{
			Number:  revision.Number,
			Time:    timestamppb.New(revision.Time),
			State:   revision.State,
			InForce: revision.Number == head.Base,
			Cause:   valid(revision.Cause),
			Missed:  int32(revision.Missed),
		}
		if revision.Number == head.Target {
			row.WaitsFor = head.Busy()
		}
		reply.Revisions = append(reply.Revisions, row)
	}
	return reply, nil
}

func (s *server) ConfirmConfig(
	_ context.Context, request *nodev1.ConfirmConfigRequest,
) (*nodev1.ConfirmConfigResponse, error) {
	revision := request.GetRevision()
	if !s.api.Confirmation.Give(revision) {
		return nil, refusal(fmt.Errorf("this node does not await a confirmation of revision %d", revision))
	}
	return &nodev1.ConfirmConfigResponse{}, nil
}
