package conformance

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// A note says how to run the specs whose names contain a text.
type note struct {
	text   string
	kernel string
	serial bool
	takes  time.Duration
}

const (
	readsCgroups = "It reads a container's requests and limits back from its cgroup."
	setsSysctl   = "It sets kernel.shm_rmid_forced, which older kernels refuse to a user namespace."
)

var notes = []note{
	{text: "Pod InPlace Resize Container burstable pods - extended 6 containers", kernel: readsCgroups},
	{text: "Pod InPlace Resize Container burstable pods - extended resize with equivalents", kernel: readsCgroups},
	{text: "Pod InPlace Resize Container resize pod via the replace endpoint", kernel: readsCgroups},
	{text: "should support sysctls [Environment:NotInUserNS]", kernel: setsSysctl},

	// Its 1337 replicas would leave no room on the nodes for another spec's pods.
	{text: "should mutate a Deployment [Conformance]", serial: true},

	// These mostly wait. The times only decide the order.
	{text: "if the original version has been compacted away", takes: 10 * time.Minute},
	{text: "CronJob should not schedule", takes: 5 * time.Minute},
	{text: "Probing container should *not* be restarted", takes: 4 * time.Minute},
	{text: "should apply changes to a resourcequota status", takes: 3 * time.Minute},
	{text: "should have monotonically increasing restart count", takes: 150 * time.Second},
	{text: "a failing subpath expansion can be modified", takes: 150 * time.Second},
	{text: "CronJob should replace jobs", takes: 90 * time.Second},
	{text: "CronJob should schedule multiple jobs", takes: 90 * time.Second},
	{text: "[StatefulSetBasic]", takes: time.Minute},
	{text: "Probing container should be restarted", takes: time.Minute},
	{text: "Probing container with readiness probe", takes: time.Minute},
	{text: "updates should be reflected in volume", takes: time.Minute},
	{text: "NoExecuteTaintManager", takes: 2 * time.Minute},
	{text: "SchedulerPreemption", takes: time.Minute},
	{text: "one using 0.0.0.0 hostIP", takes: 5 * time.Minute},
}

const (
	// usualTime is about what a spec takes that has no note.
	usualTime = 8 * time.Second
	// longestBatch is about the most that is lost when a process of the suite is killed.
	longestBatch = 3 * time.Minute
)

// annotate returns the specs with what the notes say of them. A note that fits none of them is an error,
// since upstream has then renamed or removed its spec.
func annotate(specs []Spec, notes []note) ([]Spec, error) {
	specs = slices.Clone(specs)
	for _, n := range notes {
		found := false
		for i := range specs {
			if s := &specs[i]; strings.Contains(s.Name, n.text) {
				found = true
				s.Kernel = cmp.Or(n.kernel, s.Kernel)
				s.Serial = s.Serial || n.serial
				s.Takes = max(s.Takes, n.takes)
			}
		}
		if !found {
			return nil, fmt.Errorf("no spec's name contains %q; fix that note in plan.go", n.text)
		}
	}
	return specs, nil
}

// split returns the specs of which something is true, and the others.
func split(specs []Spec, test func(Spec) bool) (yes, no []Spec) {
	for _, s := range specs {
		if test(s) {
			yes = append(yes, s)
		} else {
			no = append(no, s)
		}
	}
	return yes, no
}

// batches divides specs among starts of the suite, each of which costs seconds of CPU. So many are to run
// at a time. The longest specs come first, and the batches shrink towards the end, so that all finish together.
func batches(specs []Spec, width int) (all [][]Spec) {
	takes := func(s Spec) time.Duration { return cmp.Or(s.Takes, usualTime) }
	specs = slices.Clone(specs)
	slices.SortStableFunc(specs, func(a, b Spec) int { return cmp.Compare(takes(b), takes(a)) })
	var left time.Duration
	for _, s := range specs {
		left += takes(s)
	}
	for len(specs) > 0 {
		limit := min(longestBatch, left/time.Duration(width))
		count, sum := 1, takes(specs[0])
		for count < len(specs) && sum+takes(specs[count]) <= limit {
			sum += takes(specs[count])
			count++
		}
		all = append(all, specs[:count])
		specs, left = specs[count:], left-sum
	}
	return all
}
