package resourcemetrics

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	stats "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
)

func cpuOf(nanoCores uint64) *stats.CPUStats {
	return &stats.CPUStats{Time: metav1.Now(), UsageNanoCores: &nanoCores}
}

func memoryOf(bytes uint64) *stats.MemoryStats { return &stats.MemoryStats{WorkingSetBytes: &bytes} }

// fakeKubelets answer at once, but for those named "silent", and for all while broken is set.
type fakeKubelets struct {
	*Kubelets
	asked  atomic.Int32
	broken atomic.Bool
}

func withKubelets(t *testing.T, test func(*testing.T, *fakeKubelets)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fakeKubelets{Kubelets: NewKubelets(nil, 1)}
		f.ask = func(ctx context.Context, node string) (*stats.Summary, error) {
			f.asked.Add(1)
			if strings.HasPrefix(node, "silent") {
				<-ctx.Done()
				return nil, ctx.Err()
			}
			if f.broken.Load() {
				return nil, errors.New("broken")
			}
			return &stats.Summary{Node: stats.NodeStats{CPU: cpuOf(1), Memory: memoryOf(1)}}, nil
		}
		test(t, f)
		asked := f.asked.Load()
		time.Sleep(time.Hour)
		synctest.Wait()
		if f.asked.Load() != asked || len(f.calls) > 0 {
			t.Errorf("when idle, it asked %d times, and kept %v", f.asked.Load()-asked, f.calls)
		}
	})
}

// expect asks about nodes, and checks which are measured and how long that takes.
func (f *fakeKubelets) expect(t *testing.T, nodes, measured string, wait time.Duration) {
	t.Helper()
	var all []*corev1.Node
	for name := range strings.FieldsSeq(nodes) {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
		if name == "lost" {
			node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionUnknown}}
		}
		all = append(all, node)
	}
	began := time.Now()
	got := strings.Join(slices.Sorted(maps.Keys(f.usage(t.Context(), all))), " ")
	if got != measured || time.Since(began) != wait {
		t.Errorf("got %q after %s, want %q after %s", got, time.Since(began), measured, wait)
	}
	synctest.Wait()
}

func TestDeadNodesDelayOneAnswerAndFailNone(t *testing.T) {
	withKubelets(t, func(t *testing.T, f *fakeKubelets) {
		f.expect(t, "a lost", "a", 0)
		f.expect(t, "a silent-1 silent-2 b", "a b", patience)
		for range 20 {
			time.Sleep(15 * time.Second)
			f.expect(t, "a silent-1 silent-2 b", "a b", 0)
		}
	})
}

func TestRequestsShareAKubeletsAnswer(t *testing.T) {
	withKubelets(t, func(t *testing.T, f *fakeKubelets) {
		for round := range int32(3) {
			var requests sync.WaitGroup
			for range 10 {
				requests.Go(func() { f.usage(t.Context(), []*corev1.Node{{}}) })
			}
			requests.Wait()
			if got := f.asked.Load(); got != round+1 {
				t.Errorf("round %d: the kubelet has been asked %d times", round, got)
			}
			time.Sleep(reuseFor)
		}
	})
}

func TestAnAnswerStandsInForAMinuteAndNoLonger(t *testing.T) {
	withKubelets(t, func(t *testing.T, f *fakeKubelets) {
		f.expect(t, "a", "a", 0)
		f.broken.Store(true)
		time.Sleep(keepFor - 10*time.Second)
		f.expect(t, "a", "a", 0)
		time.Sleep(20 * time.Second)
		f.expect(t, "a", "", 0)
		f.broken.Store(false)
		time.Sleep(reuseFor)
		f.usage(t.Context(), []*corev1.Node{{ObjectMeta: metav1.ObjectMeta{Name: "a"}}})
		synctest.Wait()
		f.expect(t, "a", "a", 0)
	})
}

func TestWhatIsNotMeasuredYetIsNotReportedAsIdle(t *testing.T) {
	old := metav1.NewTime(time.Now().Add(-time.Minute))
	idle := stats.ContainerStats{StartTime: old, CPU: cpuOf(0), Memory: memoryOf(1)}
	for name, c := range map[string]struct {
		other stats.ContainerStats
		want  int
	}{
		"idle":            {idle, 1},
		"just started":    {stats.ContainerStats{StartTime: metav1.Now(), CPU: cpuOf(0), Memory: memoryOf(1)}, 0},
		"without a rate":  {stats.ContainerStats{StartTime: old, CPU: &stats.CPUStats{}, Memory: memoryOf(1)}, 0},
		"without cgroups": {stats.ContainerStats{StartTime: old, CPU: cpuOf(0), Memory: memoryOf(0)}, 0},
		"out of range":    {stats.ContainerStats{StartTime: old, CPU: cpuOf(1 << 63), Memory: memoryOf(1)}, 0},
		"without figures": {stats.ContainerStats{StartTime: old}, 0},
	} {
		usage := readSummary(&stats.Summary{
			Node: stats.NodeStats{CPU: cpuOf(1), Memory: memoryOf(1)},
			Pods: []stats.PodStats{{Containers: []stats.ContainerStats{idle, c.other}}},
		})
		if len(usage.pods) != c.want {
			t.Errorf("a pod with a container that is %s: got %v", name, usage.pods)
		}
	}
	if usage := readSummary(&stats.Summary{Node: stats.NodeStats{CPU: cpuOf(0), Memory: memoryOf(1)}}); usage != nil {
		t.Errorf("a kubelet with one sample: got %v", usage)
	}
}
