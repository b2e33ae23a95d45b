package configchange

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/ui"
)

// A Revision is one entry of the configuration's history.
type Revision struct {
	Revision int64     `json:"revision"`
	Time     time.Time `json:"time"`
	// State is rolling-out, undoing, applied or undone.
	State    string   `json:"state"`
	InForce  bool     `json:"inForce"`
	Cause    string   `json:"cause"`
	WaitsFor []string `json:"waitsFor"`
	// Missed counts the nodes that were unreachable during the rollout.
	Missed int32 `json:"missed"`
}

// HistoryHeader names the columns of a [Revision].
const HistoryHeader = "REVISION TIME STATE REMARK"

// Cells returns the revision's columns.
func (r Revision) Cells() []string {
	return []string{strconv.FormatInt(r.Revision, 10), r.Time.Format(time.RFC3339), r.State, r.remark()}
}

func (r Revision) remark() string {
	var parts []string
	if r.InForce {
		parts = append(parts, "in force")
	}
	if r.Cause != "" {
		parts = append(parts, r.Cause)
	}
	if len(r.WaitsFor) > 0 {
		parts = append(parts, fmt.Sprintf("waiting for %.200s", strings.Join(r.WaitsFor, ", ")))
	}
	if r.Missed > 0 {
		parts = append(parts, fmt.Sprintf("nodes that were unreachable, and take it on their return: %d", r.Missed))
	}
	return strings.Join(parts, "; ")
}

// History returns the revisions that the cluster keeps.
func History(ctx context.Context, cluster conn.Cluster) ([]Revision, error) {
	return conn.Call(ctx, cluster, revisions)
}

func revisions(ctx context.Context, s *conn.Session) ([]Revision, error) {
	reply, err := s.Cluster().ListRevisions(ctx, &nodev1.ListRevisionsRequest{})
	if err != nil {
		return nil, err
	}
	var all []Revision
	for _, r := range reply.GetRevisions() {
		all = append(all, Revision{
			Revision: r.GetNumber(),
			Time:     r.GetTime().AsTime(),
			State:    r.GetState(),
			InForce:  r.GetInForce(),
			Cause:    r.GetCause(),
			WaitsFor: ui.OrEmpty(r.GetWaitsFor()),
			Missed:   r.GetMissed(),
		})
	}
	return all, nil
}

// Get returns the text of a revision, or with 0 of the one in force. It has placeholders for its secrets.
func Get(ctx context.Context, cluster conn.Cluster, revision int64) (reply *nodev1.GetConfigResponse, err error) {
	err = cluster.OnController(ctx, func(ctx context.Context, s *conn.Session) (err error) {
		reply, err = getConfig(ctx, s, revision)
		if err != nil || !reply.GetManifestsLeftOut() {
			return err
		}
		return fillInManifests(ctx, s, reply)
	})
	return reply, err
}

// GetSettings is [Get] of the revision in force, for a caller that has no use for manifests. They may be empty.
func GetSettings(ctx context.Context, cluster conn.Cluster) (*nodev1.GetConfigResponse, error) {
	return conn.Call(ctx, cluster, func(ctx context.Context, s *conn.Session) (*nodev1.GetConfigResponse, error) {
		return getConfig(ctx, s, 0)
	})
}

func getConfig(ctx context.Context, s *conn.Session, revision int64) (*nodev1.GetConfigResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, conn.CallTimeout)
	defer cancel()
	return s.Cluster().GetConfig(ctx, &nodev1.GetConfigRequest{Revision: revision, MayLeaveOutManifests: true})
}

// Parse reads what [Get] has returned.
func Parse(reply *nodev1.GetConfigResponse) (*config.File, error) {
	return config.ParseStored("the cluster's configuration", []byte(reply.GetText()))
}
