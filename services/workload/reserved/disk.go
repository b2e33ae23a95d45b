package reserved

// As the data partition fills, the kubelet first collects unused images, from upstream's 85%. Then the volumes of
// deleted claims give way, and only then are pods evicted. These are percentages of its bytes, and of its inodes.
const (
	// EvictBelow is how little is free when the kubelet evicts pods.
	EvictBelow = 5
	// GiveWayEarlier is how much more than that is free when deleted claims' volumes give way.
	GiveWayEarlier = 2
)

// ForClaims returns how much of a data partition may be claimed: 80%, or less of a small one. When all of that is
// full, images and logs can still take 4 GiB, or 35% if that is less, before a pod is evicted.
func ForClaims(partition int64) int64 {
	percent := partition / 100
	const forRoot = 1 // ext4's reserved blocks, which the kubelet counts as used
	imagesAndLogs := min(4*gib, 35*percent)
	return min(80*percent, (100-forRoot-EvictBelow)*percent-imagesAndLogs)
}
