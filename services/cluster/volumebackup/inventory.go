package volumebackup

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/keelson-os/keelson/services/cluster/capturelink"
	"github.com/keelson-os/keelson/services/cluster/kubeclient"
	"github.com/keelson-os/keelson/storage/backupset"
)

// OptOutAnnotation leaves a claim's volume out of all backups, if it is "false".
const OptOutAnnotation = "keelson.io/backup"

// These are package localpv's, which PID 1 cannot link.
const (
	machineLabel   = "keelson.io/machine"
	keptLabel      = "keelson.io/kept-on"
	diskAnnotation = "keelson.io/disk"
	madeAnnotation = "keelson.io/made"
)

// notYetMade is the error of a volume whose directory the backup's state may not know as made. A cluster that is
// restored from such a state makes it afresh, and starts its pods at once. So the backup must not promise its data.
const notYetMade = "its node had not made it yet when the state was taken"

// maxClaimMetadata is how many bytes of a claim's labels and annotations a manifest holds. Without a limit, one
// namespace could make it too large for all. The state has the whole claim.
const maxClaimMetadata = 2048

// A volume is a local one that is to be backed up.
type volume struct {
	backupset.Volume
	maxPause time.Duration
	// unmade is for [notYetMade].
	unmade bool
	// optional and spared are those of [capturelink.Volume].
	optional, spared bool
}

// failed returns the volume as a manifest lists one that was not captured.
func (v volume) failed(why string) backupset.Volume {
	v.Error = why
	return v.Volume
}

// An inventory is the local volumes that have a claim.
type inventory struct {
	// volumes are sorted by their claims, and lack those that have opted out.
	volumes  []volume
	optedOut []string
	// mistakes has a sentence for each annotation that is ignored.
	mistakes []string
}

func (i inventory) names() []string {
	names := make([]string, len(i.volumes))
	for n, v := range i.volumes {
		names[n] = v.Name
	}
	return names
}

func byNode(volumes []volume) map[string][]volume {
	nodes := map[string][]volume{}
	for _, v := range volumes {
		nodes[v.Node] = append(nodes[v.Node], v)
	}
	return nodes
}

// A claim is what is kept of one until its volume is listed.
type claim struct {
	kubeclient.Metadata
	optedOut bool
	maxPause time.Duration
	mistakes []string
}

// A stocktaking makes an inventory from all claims, and then all volumes.
type stocktaking struct {
	inventory
	claims map[binding]claim
}

// A binding is a claim and a volume that name each other.
type binding struct{ namespace, claim, volume string }

func takeInventory(ctx context.Context, api *kubeclient.Client) (inventory, kubeclient.Versions, error) {
	s := stocktaking{claims: map[binding]claim{}}
	at, err := api.ListStorage(ctx, s.addClaim, s.addVolume)
	if err != nil {
		return inventory{}, at, fmt.Errorf("list the volumes: %w", err)
	}
	slices.SortFunc(s.volumes, func(a, b volume) int { return strings.Compare(a.ClaimName(), b.ClaimName()) })
	slices.Sort(s.optedOut)
	slices.Sort(s.mistakes)
	return s.inventory, at, nil
}

func (s *stocktaking) addClaim(object kubeclient.Claim) {
	c := claim{Metadata: object.Metadata}
	note := func(mistake string) { c.mistakes = append(c.mistakes, c.Namespace+"/"+c.Name+": "+mistake) }
	switch value, set := c.Annotations[OptOutAnnotation]; {
	case value == "false":
		c.optedOut = true
	case set && value != "true":
		note(fmt.Sprintf(`the annotation %s is %.40q, and must be "true" or "false"`, OptOutAnnotation, value))
	}
	if value, set := c.Annotations[capturelink.PauseAnnotation]; set {
		var err error
		if c.maxPause, err = capturelink.ParsePause(value); err != nil {
			note(err.Error())
		}
	}

	room := maxClaimMetadata
	maps.DeleteFunc(c.Annotations, func(key, _ string) bool { return isKubernetes(key) })
	c.Labels = fitInto(&room, c.Labels)
	c.Annotations = fitInto(&room, c.Annotations)
	s.claims[binding{c.Namespace, c.Name, object.Spec.VolumeName}] = c
}

// isKubernetes reports whether an annotation is one with which Kubernetes or kubectl track this very object.
func isKubernetes(key string) bool {
	domain, _, _ := strings.Cut(key, "/")
	return slices.Contains([]string{
		"pv.kubernetes.io", "volume.kubernetes.io", "volume.beta.kubernetes.io", "kubectl.kubernetes.io",
	}, domain)
}

// fitInto returns the entries that there is room for, the shortest first, and takes their size from room.
func fitInto(room *int, entries map[string]string) (kept map[string]string) {
	size := func(key string) int { return len(key) + len(entries[key]) }
	shortestFirst := func(a, b string) int { return cmp.Or(size(a)-size(b), strings.Compare(a, b)) }
	for _, key := range slices.SortedFunc(maps.Keys(entries), shortestFirst) {
		if size(key) > *room {
			break
		}
		if kept == nil {
			kept = map[string]string{}
		}
		kept[key] = entries[key]
		*room -= size(key)
	}
	return kept
}

func (s *stocktaking) addVolume(v kubeclient.Volume) {
	ref := v.Spec.ClaimRef
	c, bound := s.claims[binding{ref.Namespace, ref.Name, v.Metadata.Name}]
	machine := cmp.Or(v.Metadata.Labels[machineLabel], v.Metadata.Labels[keptLabel])
	if machine == "" || !bound || (ref.UID != "" && ref.UID != c.UID) {
		return
	}
	if c.optedOut {
		s.optedOut = append(s.optedOut, c.Namespace+"/"+c.Name)
		return
	}
	s.mistakes = append(s.mistakes, c.mistakes...)
	details := backupset.Details{
		Namespace:   c.Namespace,
		Claim:       c.Name,
		Node:        v.Node(),
		Machine:     machine,
		Disk:        v.Metadata.Annotations[diskAnnotation],
		Size:        v.Spec.Capacity.Storage.Value(),
		Class:       v.Spec.StorageClassName,
		AccessModes: v.Spec.AccessModes,
		Policy:      v.Spec.PersistentVolumeReclaimPolicy,
		Labels:      c.Labels,
		Annotations: c.Annotations,
	}
	_, made := v.Metadata.Annotations[madeAnnotation]
	saved := backupset.Volume{Name: v.Metadata.Name, Details: details}
	s.volumes = append(s.volumes, volume{Volume: saved, maxPause: c.maxPause, unmade: !made})
}
