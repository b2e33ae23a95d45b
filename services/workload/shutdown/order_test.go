package shutdown

import (
	"strings"
	"testing"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// containersOf reads words such as POD/CONTAINER. A pod's name is also its UID and its sandbox's ID.
func containersOf(text, grace string) (all []*cri.Container) {
	for id := range strings.FieldsSeq(text) {
		pod, name, _ := strings.Cut(id, "/")
		all = append(all, &cri.Container{
			Id:           id,
			PodSandboxId: pod,
			Metadata:     &cri.ContainerMetadata{Name: name},
			Labels:       map[string]string{"io.kubernetes.pod.uid": pod},
			Annotations:  map[string]string{"io.kubernetes.pod.terminationGracePeriod": grace},
		})
	}
	return all
}

func TestPodsAreArrangedByPriorityAndSidecarsComeLast(t *testing.T) {
	order := kubelink.StopOrder{
		"batch":    {Priority: -10},
		"database": {Priority: 1000},
		"cache":    {Priority: 1000},
		"cni":      {Priority: 2000001000},
		"meshed":   {Sidecars: []string{"proxy", "logs", "vault"}},
	}
	for running, want := range map[string]string{
		"":                                 "",
		"cni/a database/a web/a batch/a":   "batch/a | web/a | database/a | cni/a",
		"database/a cache/a cache/b":       "cache/a+cache/b, database/a",
		"meshed/logs meshed/a meshed/b":    "meshed/a+meshed/b>meshed/logs",
		"meshed/proxy meshed/vault":        "meshed/vault>meshed/proxy",
		"meshed/proxy meshed/init web/a":   "meshed/init>meshed/proxy, web/a",
		"web/proxy web/a":                  "web/proxy+web/a",
		"meshed/logs meshed/proxy batch/a": "batch/a | meshed/logs>meshed/proxy",
	} {
		got := join(arrange(containersOf(running, "30"), nil, order), " | ", func(g group) string {
			return join(g, ", ", func(p pod) string {
				return join(p.turns, ">", func(turn []*cri.Container) string {
					return join(turn, "+", (*cri.Container).GetId)
				})
			})
		})
		if got != want {
			t.Errorf("%s: got %q, want %q", running, got, want)
		}
	}
}

func join[T any](items []T, separator string, show func(T) string) string {
	var texts []string
	for _, item := range items {
		texts = append(texts, show(item))
	}
	return strings.Join(texts, separator)
}

func TestLowerPrioritiesCannotUseUpTheTimeOfHigherOnes(t *testing.T) {
	for _, c := range []struct {
		later      []int
		left, want int
	}{
		{nil, 300, 300},
		{[]int{30, 30}, 300, 240},
		{[]int{300}, 300, 150},
		{[]int{300, 30}, 300, 135},
		{[]int{300, 300, 300}, 100, 25},
		{[]int{0}, 300, 300},
		{[]int{30}, -4, 0},
	} {
		groups := []group{{{grace: MaxGrace}}}
		for _, grace := range c.later {
			groups = append(groups, group{{grace: time.Duration(grace) * time.Second}, {grace: 0}})
		}
		if got := headStart(groups, time.Duration(c.left)*time.Second); got != time.Duration(c.want)*time.Second {
			t.Errorf("%ds left, and later groups of %d: got %s, want %ds", c.left, c.later, got, c.want)
		}
	}
}
