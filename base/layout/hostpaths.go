package layout

// Where CNI plugins and their configuration are, as on any node. Both are in a [HostPath].
const (
	CNIConfig = "/etc/cni/net.d"
	// AllCNIPlugins holds those that pods install, on top of the image's [CNIPlugins].
	AllCNIPlugins = "/opt/cni/bin"
)

// GoogleDiskName is the name under which udev runs [Init], to learn what Compute Engine calls an NVMe disk.
const GoogleDiskName = Bin + "/google-disk-name"

// KeptEmpty lists the directories in a [HostPath] that pods may not fill, since the node's programs look there:
// modprobe and udev for rules in the first, and libblkid for dmsetup in the second.
func KeptEmpty() []string { return []string{"/usr/local/lib", "/usr/local/sbin"} }

// HostPathData is on the data partition, and holds what pods write outside /var.
const HostPathData = Data + "/lib/host"

// A HostPath is a directory of the read-only root in which pods expect to write.
type HostPath struct {
	Path string
	// Stored is the directory of the data partition that is mounted there.
	Stored string
	// Needed says that the node keeps files of its own there.
	Needed bool
}

// HostPaths lists them all.
func HostPaths() []HostPath {
	all := []HostPath{
		// The first release stored these two in these places.
		{Path: "/opt", Stored: Data + "/opt", Needed: true},
		{Path: "/etc/cni", Stored: Data + "/lib/cni-config", Needed: true},
		{Path: "/etc/iscsi", Stored: HostPathData + "/etc/iscsi", Needed: true},
	}
	for _, path := range []string{
		"/data", "/etc/kubernetes", "/home", "/media", "/mnt", "/srv", "/usr/libexec/kubernetes", "/usr/local",
	} {
		all = append(all, HostPath{Path: path, Stored: HostPathData + path})
	}
	return all
}
