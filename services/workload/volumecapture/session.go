package volumecapture

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/process"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/services/cluster/capturelink"
)

// grace is the child's time between SIGTERM and SIGKILL. Its indexes survive either.
const grace = 4 * time.Second

// An ask is what the child sends. PID 1 gives an answer to each.
type ask string

const (
	askGroup  ask = "group"
	askPause  ask = "pause"
	askResume ask = "resume"
)

// An answer has the fields for all asks, and those of PID 1's first message.
type answer struct {
	// These are in the first message. KeepFree is what scratch files must leave free on the data partition.
	KeepFree    int64  `json:",omitempty"`
	Places      places `json:",omitzero"`
	RecoveryKey []byte `json:",omitempty"`
	// Group names the volumes to capture next. It is empty when all are done.
	Group []string `json:",omitempty"`
	// PIDs are paused, for at most Left.
	PIDs []int         `json:",omitempty"`
	Left time.Duration `json:",omitempty"`
	// Error says why there is no pause, or why it has not held.
	Error string `json:",omitempty"`
	// Overran says that the reason is the pause's limit.
	Overran bool `json:",omitempty"`
	// Regroup says that the group's volumes will come again with others, and are to have no result yet.
	Regroup bool `json:",omitempty"`
}

// maxRegroups keeps pods that come and go from making a capture endless.
const maxRegroups = 8

// A session is PID 1's side of one job.
type session struct {
	*Capturer
	settings
	job *job

	// finished says that the child has had the last answer.
	finished atomic.Bool

	// The rest belongs to talk.
	finder *podFinder
	// left has the volumes that have had no result, and group those of them that are captured now.
	left, group []string
	regroups    int
	paused      *pause
	// pauses has the length of each that has stopped a process. It no longer changes once finished is set.
	pauses []time.Duration
}

// run does the job, and hands back how it went. ctx is the service's.
func (s *session) run(ctx context.Context) {
	// This stays after a panic.
	s.job.err = errors.New(`its service "volume-capture" has failed; see "keelson logs volume-capture"`)
	defer close(s.job.done)
	defer s.job.socket.Close()
	began := time.Now()
	graph.Describe(ctx, "copying volumes for a backup")
	defer graph.Describe(ctx, "")
	defer graph.RunsAs(ctx, 0)
	s.job.err = s.supervise(ctx)
	if s.job.err != nil {
		graph.Log(ctx).Warn("a capture has failed: " + s.job.err.Error())
		return
	}
	took := time.Since(began).Round(time.Millisecond)
	graph.Log(ctx).Info("a capture has ended", "volumes", len(s.job.request.Volumes), "took", took,
		"pauses", fmt.Sprint(s.pauses))
}

func (s *session) supervise(service context.Context) error {
	if wanted := s.job.request.RecoveryKey; len(wanted) > 0 && !bytes.Equal(wanted, s.recoveryKey) {
		return errors.New("the recovery key has been replaced meanwhile; take another backup")
	}
	ctx, abandon := context.WithCancelCause(service)
	defer abandon(nil)
	defer context.AfterFunc(s.job.ctx, func() { abandon(context.Cause(s.job.ctx)) })()
	go s.abandonIfStuck(ctx, abandon)
	if err := s.cgroup().prepare(); err != nil {
		return fmt.Errorf("limit the memory of the capture process: %w", err)
	}
	s.setWeight(ctx, lowWeight)
	child := process.Child[answer, ask]{
		Name:   Name,
		Log:    Name,
		Path:   s.program,
		Cgroup: ".." + layout.CaptureCgroup,
		Files:  []*os.File{s.job.socket},
		Grace:  grace,
		Talk:   s.talk,
	}
	err := child.Supervise(ctx, s.reaper, s.logs)
	switch {
	case s.finished.Load():
		return nil
	case service.Err() != nil:
		return errors.New(`the node is shutting down, or its service "volume-capture" is restarting`)
	case ctx.Err() != nil:
		return context.Cause(ctx)
	default:
		return err
	}
}

// abandonIfStuck keeps a child that hangs, or a controller that does, from holding up all later backups.
func (s *session) abandonIfStuck(ctx context.Context, abandon context.CancelCauseFunc) {
	patience := s.stuckAfter * time.Duration(s.slowdown)
	s.job.lastFrame.Store(new(time.Now()))
	for retry.Sleep(ctx, patience-time.Since(*s.job.lastFrame.Load())) {
		if time.Since(*s.job.lastFrame.Load()) >= patience {
			abandon(fmt.Errorf("the capture has made no progress for %s", patience))
			return
		}
	}
}

func (s *session) cgroup() childCgroup {
	if s.cgroups == "" {
		return ""
	}
	return childCgroup(filepath.Join(s.cgroups, layout.CaptureCgroup))
}

func (s *session) setWeight(ctx context.Context, weight string) {
	if err := s.cgroup().setWeight(weight); err != nil && ctx.Err() == nil {
		graph.Log(ctx).Warn("set the priority of the capture process: " + err.Error())
	}
}

// talk answers the child. Its return ends any pause.
func (s *session) talk(ctx context.Context, link *process.Link[answer, ask]) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s.finder = &podFinder{pods: s.pods, bundles: s.bundles}
	for _, v := range s.job.request.Volumes {
		s.left = append(s.left, v.Name)
	}
	keepFree, err := s.places.keepFree(s.kubelet)
	if err != nil {
		return err
	}
	if err := link.Send(answer{KeepFree: keepFree, Places: s.places, RecoveryKey: s.recoveryKey}); err != nil {
		return err
	}
	for !s.finished.Load() {
		asked, err := link.Receive()
		if err != nil {
			return err
		}
		a, err := s.answer(ctx, asked)
		if err != nil {
			return err
		}
		if err := link.Send(a); err != nil {
			return err
		}
	}
	return nil
}

func (s *session) answer(ctx context.Context, asked ask) (answer, error) {
	switch {
	case asked == askGroup && s.paused == nil:
		return s.nextGroup()
	case asked == askPause && s.paused == nil && len(s.group) > 0:
		return s.pause(ctx), nil
	case asked == askResume && s.paused != nil:
		return s.resume(ctx), nil
	default:
		return answer{}, fmt.Errorf("it asked for %q out of turn", asked)
	}
}

// nextGroup forms a group only when its turn has come, since pods change during a long backup.
func (s *session) nextGroup() (answer, error) {
	s.left = slices.DeleteFunc(s.left, func(name string) bool { return slices.Contains(s.group, name) })
	if len(s.left) == 0 {
		s.finished.Store(true)
		return answer{}, nil
	}
	byPod, err := s.finder.volumes()
	if err != nil {
		return answer{}, err
	}
	s.group = groupOf(s.left, byPod)
	return answer{Group: s.group}, nil
}

func (s *session) pause(ctx context.Context) answer {
	p := pauser{finder: s.finder, ledger: s.ledger, freezer: s.newFreezer(), group: s.group}
	var inGroup []capturelink.Volume
	for _, v := range s.job.request.Volumes {
		if slices.Contains(s.group, v.Name) {
			inGroup = append(inGroup, v)
		} else {
			p.others = append(p.others, v.Name)
		}
	}
	s.setWeight(ctx, pausedWeight)
	paused, err := p.pause(ctx, pauseLimit(inGroup, s.slowdown))
	if err != nil {
		s.setWeight(ctx, lowWeight)
		return s.refusal(ctx, err)
	}
	s.paused = paused
	return answer{PIDs: paused.pids, Left: time.Until(paused.deadline)}
}

func (s *session) resume(ctx context.Context) answer {
	err := s.paused.resume()
	if len(s.paused.pids) > 0 {
		s.pauses = append(s.pauses, s.paused.took.Round(time.Millisecond))
	}
	s.paused = nil
	s.setWeight(ctx, lowWeight)
	if err != nil {
		return s.refusal(ctx, err)
	}
	return answer{}
}

// refusal is the answer for a pause that has failed. If the group has turned out to be too small, it is given up.
func (s *session) refusal(ctx context.Context, err error) answer {
	graph.Log(ctx).Warn("a pause has failed: "+err.Error(), "volumes", s.group)
	tie, tied := errors.AsType[tieError](err)
	if !tied || !slices.Contains(s.left, tie.volume) || s.regroups == maxRegroups {
		return answer{Error: err.Error(), Overran: errors.Is(err, errAllowMore)}
	}
	s.group = nil
	s.regroups++
	return answer{Error: err.Error(), Regroup: true}
}

// pauseLimit returns the shortest limit that any of a group's claims sets, or else the default.
func pauseLimit(group []capturelink.Volume, slowdown int) time.Duration {
	var set []time.Duration
	for _, v := range group {
		if v.MaxPause > 0 {
			set = append(set, v.MaxPause)
		}
	}
	if len(set) == 0 {
		return capturelink.DefaultPause * time.Duration(slowdown)
	}
	return min(slices.Min(set), capturelink.LongestPause)
}
