package shutdown

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// What the kubelet notes on a container.
const (
	podUIDLabel       = "io.kubernetes.pod.uid"
	podNameLabel      = "io.kubernetes.pod.name"
	podNamespaceLabel = "io.kubernetes.pod.namespace"
	graceAnnotation   = "io.kubernetes.pod.terminationGracePeriod"
	preStopAnnotation = "io.kubernetes.container.preStopHandler"
	portsAnnotation   = "io.kubernetes.container.ports"
)

// A pod is the running containers of one sandbox.
type pod struct {
	// address is empty in the host's network.
	address string
	grace   time.Duration
	// turns has the ordinary containers, and then one sidecar at a time, from the last to the first.
	turns [][]*cri.Container
}

// A group is the pods of one priority.
type group []pod

func (g group) grace() (longest time.Duration) {
	for _, p := range g {
		longest = max(longest, p.grace)
	}
	return longest
}

// arrange returns the groups from the lowest priority up. addresses has each pod's by the ID of its sandbox.
func arrange(containers []*cri.Container, addresses map[string]string, order kubelink.StopOrder) []group {
	bySandbox := map[string][]*cri.Container{}
	for _, c := range containers {
		bySandbox[c.GetPodSandboxId()] = append(bySandbox[c.GetPodSandboxId()], c)
	}
	byPriority := map[int32]group{}
	for _, id := range slices.Sorted(maps.Keys(bySandbox)) {
		members := bySandbox[id]
		place := order[members[0].GetLabels()[podUIDLabel]]
		byPriority[place.Priority] = append(byPriority[place.Priority], pod{
			address: addresses[id],
			grace:   gracePeriod(members[0].GetAnnotations()),
			turns:   turns(members, place.Sidecars),
		})
	}
	var groups []group
	for _, priority := range slices.Sorted(maps.Keys(byPriority)) {
		groups = append(groups, byPriority[priority])
	}
	return groups
}

func turns(containers []*cri.Container, sidecars []string) [][]*cri.Container {
	all := make([][]*cri.Container, 1+len(sidecars))
	for _, c := range containers {
		turn := 0
		if i := slices.Index(sidecars, c.GetMetadata().GetName()); i >= 0 {
			turn = len(sidecars) - i
		}
		all[turn] = append(all[turn], c)
	}
	return slices.DeleteFunc(all, func(turn []*cri.Container) bool { return len(turn) == 0 })
}

func gracePeriod(annotations map[string]string) time.Duration {
	seconds, err := strconv.Atoi(annotations[graceAnnotation])
	if err != nil {
		seconds = 30
	}
	return time.Duration(min(seconds, int(MaxGrace.Seconds()))) * time.Second
}

// headStart returns how long the first group may keep the later ones waiting. It is all the time that they
// do not need. Where they need more than is left, each is sure of its grace period or of an equal share.
func headStart(groups []group, left time.Duration) time.Duration {
	later := slices.Clone(groups[1:])
	slices.SortFunc(later, func(a, b group) int { return cmp.Compare(a.grace(), b.grace()) })
	for i, g := range later {
		sharers := len(later) - i + 1 // with the first group
		left -= min(g.grace(), left/time.Duration(sharers))
	}
	return max(left, 0)
}
