package volumebackup

import (
	"bytes"
	"context"
	"crypto/rand"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/services/cluster/capturelink"
)

// podsOnA is how the node a stands for one round. Each pod is the names of its volumes, with spaces between them.
type podsOnA struct {
	pods []string
	// broken is a volume that fails, and slow one that fails at the pause's limit.
	broken, slow string
}

// roundWith runs a round, and checks which pods it pauses.
func (s *site) roundWith(node podsOnA, wantPaused []string, missing ...string) {
	s.t.Helper()
	var paused []string
	s.set("a", func(ctx context.Context, r capturelink.Request, to capturelink.Receiver) error {
		for _, pod := range node.pods {
			group, root := strings.Fields(pod), []byte(rand.Text())
			wanted := slices.ContainsFunc(r.Volumes, func(v capturelink.Volume) bool {
				return slices.Contains(group, v.Name) && !v.Optional
			})
			if wanted {
				paused = append(paused, pod)
			}
			for _, name := range group {
				result := capturelink.Result{Volume: name, Skipped: !wanted}
				if wanted && (name == node.broken || name == node.slow) {
					result.Error = "it has failed"
				} else if wanted {
					pack := []byte(rand.Text())
					check(s.t, to.Pack(ctx, name, pack))
					result = resultWith(name, pack)
					result.Root = root
				}
				result.Group, result.Overran = group[0], slices.Contains(group, node.slow)
				check(s.t, to.Result(result))
			}
		}
		return nil
	})
	s.round(missing...)
	if !slices.Equal(paused, wantPaused) {
		s.t.Fatalf("it paused the pods of %q, and not of %q", paused, wantPaused)
	}
}

func pausesNoPodToItsLimitTwice(s *site) {
	pods := []string{"a1", "a2"}
	s.uploadState()
	s.roundWith(podsOnA{pods: pods, slow: "a1", broken: "a2"}, pods, "a1", "a2")
	s.set("a", func(context.Context, capturelink.Request, capturelink.Receiver) error { return errStalled })
	s.round("a1", "a2") // Another error does not make it forget.
	s.roundWith(podsOnA{pods: pods}, []string{"a2"}, "a1")
	asked := s.asked("a")[2].Volumes[0]
	if !s.k.retryAt.IsZero() || !strings.Contains(s.k.last.missing["a1"], notAgain) || !asked.Spared {
		s.t.Errorf("it retries at %s, reports %+v, and asked for %+v", s.k.retryAt, s.k.last, asked)
	}
	s.restart()
	s.roundWith(podsOnA{pods: pods}, nil, "a1")
	s.uploadState()
	s.roundWith(podsOnA{pods: pods}, pods)
}

func sparesAPodWhoseRetryReachedTheLimit(s *site) {
	pods := []string{"a1 a2"}
	e := s.uploadState()
	s.roundWith(podsOnA{pods: pods, broken: "a2"}, pods, "a2")
	s.roundWith(podsOnA{pods: pods, slow: "a1"}, pods, "a2")
	s.restart()
	s.roundWith(podsOnA{pods: pods}, nil, "a2")
	if !s.volumes(e)["a1"].Captured() {
		s.t.Error("the backup has lost a volume")
	}
}

func getsOnlyTheFailedPodsVolumesAgain(s *site) {
	s.found = newLab(s.t, "a1", "a2", "a3").found
	pods := []string{"a1 a2", "a3"}
	e := s.uploadState()
	s.roundWith(podsOnA{pods: pods, broken: "a2"}, pods, "a2")
	before := s.volumes(e)
	s.restart()
	s.roundWith(podsOnA{pods: pods}, []string{"a1 a2"})
	got := s.volumes(e)
	if !bytes.Equal(got["a1"].Root, got["a2"].Root) || !bytes.Equal(got["a3"].Root, before["a3"].Root) {
		s.t.Errorf("the volumes were %+v, and are %+v", before, got)
	}
}

func keepsAFormerPodsVolumesTogether(s *site) {
	s.found = newLab(s.t, "a1", "a2", "a3").found
	first, gone, other := []string{"a1 a2", "a3"}, []string{"a1", "a2", "a3"}, []string{"a1", "a2 a3"}
	s.uploadState()
	s.roundWith(podsOnA{pods: first, broken: "a2"}, first, "a2")
	s.roundWith(podsOnA{pods: gone, broken: "a2"}, gone[:2], "a2")
	s.roundWith(podsOnA{pods: gone}, gone[:2])

	s.uploadState()
	s.roundWith(podsOnA{pods: first, broken: "a3"}, first, "a3")
	s.roundWith(podsOnA{pods: other}, other[1:], "a3") // That would pair a new a2 with the old a1.
	s.roundWith(podsOnA{pods: other}, other)
}
