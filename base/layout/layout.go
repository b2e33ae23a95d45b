// Package layout names every path, port and host name on a node, once.
package layout

// The read-only root.
const (
	Init          = "/usr/bin/keelson-init"
	Kubernetes    = "/usr/bin/keelson-kubernetes"
	Bin           = "/usr/bin" // the whole of PATH
	CNIPlugins    = "/usr/libexec/cni"
	Modules       = "/usr/lib/modules"
	OSRelease     = "/usr/lib/os-release"
	PauseArchive  = "/usr/share/keelson/pause.tar"
	ExtraServices = "/usr/share/keelson/services.json"
	ImageManifest = "/usr/share/keelson/manifest.json"
)

// Ephemeral storage. The files under Etc are linked from /etc.
const (
	Run              = "/run/keelson"
	Etc              = Run + "/etc"
	Hosts            = Etc + "/hosts"
	ResolvConf       = Etc + "/resolv.conf"
	MachineID        = Etc + "/machine-id"
	EtcdCredentials  = Run + "/etcd"
	EtcdMember       = EtcdCredentials + "/member.pem"
	KubeCredentials  = Run + "/kubernetes"
	KubeSettings     = Run + "/kubernetes-settings"
	KMSSocket        = KubeSettings + "/kms.sock"
	DNSSnapshot      = Run + "/dns.json"
	CNIAddresses     = Run + "/cni/addresses"
	RegistryHosts    = Run + "/registries"
	DebugSockets     = Run + "/profiles"    // where the children of PID 1 give metrics and profiles
	AddonPlanSocket  = Run + "/addons.sock" // where the kubernetes process says what a change would remove
	ManifestSocket   = Run + "/pieces.sock" // where PID 1 gives the kubernetes process the add-ons' manifests
	PausedPods       = Run + "/paused.json" // what a backup has paused, until that is resumed
	DebugPipes       = Run + "/debug"
	StateRepairs     = Run + "/repairs" // undo files of the state partition
	ESPMount         = Run + "/esp"
	ESPCopyMount     = Run + "/esp-copy"
	PanicRecords     = Run + "/pstore"
	FurtherDisks     = "/run/mnt" // holds a mount point for each, by name
	SeedMount        = Run + "/seed"
	ContainerdState  = "/run/containerd"
	ContainerdSocket = ContainerdState + "/containerd.sock"
	Cgroups          = "/sys/fs/cgroup"
	SystemCgroup     = "/keelson" // holds one cgroup for PID 1, and one for each of its children
	InitCgroup       = SystemCgroup + "/init"
	RuntimeCgroup    = SystemCgroup + "/runtime"
	CaptureCgroup    = "/capture" // beside the pods' and the system's, so that it can give way to both
	PodsCgroup       = "/kubepods"
	PodNamespaces    = "/run/netns"
	Security         = "/sys/kernel/security"
	BootLog          = Security + "/tpm0/binary_bios_measurements"
	BootID           = "/proc/sys/kernel/random/boot_id"
)

// For pods' volumes. Debian's programs have most of these paths compiled in.
const (
	Udev           = "/run/udev"
	ISCSISettings  = "/etc/iscsi"
	NFSLockRecords = Data + "/lib/nfs"
	NFSLocksSocket = Run + "/nfs-locks.sock"
	RPCBindState   = "/run/rpcbind"
	// RPCUser is the ID of the user and group that rpcbind and rpc.statd run as.
	RPCUser = 111
	// NFSStatusPort is where rpc.statd hears that an NFS server has restarted.
	NFSStatusPort = 662
)

// The state partition.
const (
	State             = "/state"
	Identity          = State + "/identity.json"
	Joining           = State + "/joining.json"
	MemberList        = State + "/roster.json"
	ControllerSecrets = State + "/seat.json"
	Settings          = State + "/settings.json"
	Leases            = State + "/leases.json"
	PKICache          = State + "/pki.json"
	// ImportedImages lists the imported container images, so that one which is lost can be named.
	ImportedImages = State + "/images.json"
	// EtcdData is a directory, or a link to one on a further disk.
	EtcdData        = State + "/etcd"
	UpgradeSnapshot = State + "/before-upgrade.db"
	Backups         = State + "/backups"
	BackupReceipt   = State + "/backup-receipt.json"
	BackupCopies    = State + "/copies" // of a controller's backups, on a worker
	Crashes         = State + "/crashes"
	TakenDisks      = State + "/disks.json"
	Passphrases     = State + "/passphrases.json"
	Repairs         = State + "/repairs" // undo files of the other filesystems
	// Readmission exists from the moment that a node is readmitted until its next boot.
	Readmission = State + "/readmission.json"
	// These three exist only during a restore or a recovery of the quorum.
	RecoveryPlan  = State + "/refounding.json"
	RecoveryOrder = State + "/era.json"
	RecoveryData  = State + "/refounding.db"
)

// Beside etcd's data, on whichever disk that is.
const (
	// EtcdDamaged is a file in etcd's directory, which says how the data is damaged.
	EtcdDamaged = "damaged"
	// EtcdAside follows that directory's name, to make the name of the data that the first release last replaced.
	EtcdAside = ".aside"
)

// The data partition.
const (
	Data           = "/var"
	Logs           = Data + "/log/keelson"
	PodLogs        = Data + "/log/pods"
	ContainerdRoot = Data + "/lib/containerd"
	KubeletRoot    = Data + "/lib/kubelet"
	Volumes        = Data + "/lib/volumes"
	CaptureIndexes = Data + "/lib/captures" // what backups already have of each volume
)

// Ports. The node API's is part of the public API: see client.Port.
const (
	APIServerPort  = 6443
	PeerPort       = 7444
	MetricsPort    = 7445
	WireGuardPort  = 51821 // UDP; not the usual one, which a CNI plugin or a VPN may want
	KubeletPort    = 10250
	EtcdClientPort = 2379
	EtcdPeerPort   = 2380
)

// Names and addresses.
const (
	// APIServerAlias is the host in every kubeconfig on a node.
	APIServerAlias = "keelson-kube-apiserver"
	// MemberDomain follows a node's name to make the name that etcd peers use.
	MemberDomain = ".node.keelson.internal"
	// DNSAddress is where pods find cluster DNS, on their own node.
	DNSAddress = "169.254.20.10"
	// DNSAddress6 takes its place where pods have no IPv4.
	DNSAddress6 = "fd6b:6565:6c73::10"
	// PodBridge and MeshLink are the links of the pod network.
	PodBridge = "pods0"
	MeshLink  = "mesh0"
	// UplinkGroup is the device group of the links that package uplink sets up. The firewall tells the LAN by it.
	UplinkGroup = 75
	// PauseImage is the name of the sandbox image in PauseArchive.
	PauseImage = "keelson.internal/pause:1"
)

// Annotations and labels on Kubernetes' objects.
const (
	// CordonedForBoot holds the boot in which a Node was cordoned for a reboot. In any other it is uncordoned.
	CordonedForBoot = "keelson.io/cordoned-for-boot"
	// AnnouncedBy names the node that answers for a Service's load balancer addresses.
	AnnouncedBy = "keelson.io/announced-by"
	// FromPlatform has the labels that the platform last gave a Node, as a URL's query.
	FromPlatform = "keelson.io/from-platform"
	// Configured lists the labels and taints that a Node has from the configuration.
	Configured = "keelson.io/configured"
	// AddonLabel names the add-on that an object is part of.
	AddonLabel = "keelson.io/addon"
)

// RootHashParameter is the kernel parameter that names the root to run.
const RootHashParameter = "keelson.root"

// InNamespaces is the environment variable that tells init that it shares a host's kernel.
const InNamespaces = "KEELSON_IN_NAMESPACES"

// The CLI of any release finds these on a local machine's console, so they must not change.
const (
	// ConsoleTag stands between the time and the text of each of Keelson's lines.
	ConsoleTag = " keelson: "
	// ConsoleCannotStart begins the text of a boot that has failed for good.
	ConsoleCannotStart = "cannot start: "
	// ConsoleNewKey is followed by the fingerprint of the key with which a node asks to be readmitted.
	ConsoleNewKey = "to be readmitted, this node has made the new key "
)
