package nodeapi

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/image/signing"
	"github.com/keelson-os/keelson/services/cluster/backup"
	"github.com/keelson-os/keelson/services/cluster/carotation"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/inspect"
	"github.com/keelson-os/keelson/services/node/update"
	"github.com/keelson-os/keelson/services/workload/containerd"
	"github.com/keelson-os/keelson/storage/backupfile"
)

// maxWaitsFor bounds the list of nodes that a rotation waits for, in a large cluster.
const maxWaitsFor = 100

// A report is a status that is being put together.
type report struct {
	*nodev1.StatusResponse
	services []graph.Status
}

func (s *server) Status(context.Context, *nodev1.StatusRequest) (*nodev1.StatusResponse, error) {
	return s.status(), nil
}

// status reads what it can, and leaves out the rest: it must answer whatever is broken.
func (s *server) status() *nodev1.StatusResponse {
	r := report{services: s.statuses(), StatusResponse: &nodev1.StatusResponse{
		BootId:             s.api.BootID,
		Version:            s.api.Release.Version,
		KubernetesVersion:  s.api.Release.KubernetesVersion,
		Uptime:             durationpb.New(graph.Uptime()),
		Time:               timestamppb.Now(),
		Revision:           s.revision(),
		AwaitsConfirmation: s.api.Confirmation.Awaited(),
	}}
	s.describeIdentity(r) // first, since advice names the node
	r.describeProblems()
	r.describeResources()
	s.describeCluster(r)
	s.describeAddresses(r)
	s.describeMachine(r)
	s.describeClock(r)
	s.describePlatform(r)
	r.warn(serviceWarnings(r.services)...)
	r.describeVolumeBackups(s.volumeBackupReport())
	r.warn(crashWarnings(r.services, s.api.Logs.Scrub)...)
	r.warn(imageWarnings(containerd.Warnings(layout.ImportedImages))...)
	if kept, _ := backupfile.List(layout.Backups); len(kept) > 0 {
		r.LastBackup = timestamppb.New(kept[len(kept)-1].Time)
	}
	for _, a := range s.api.Services.Addons() {
		r.Addons = append(r.Addons, &nodev1.Addon{Name: a.Name, State: a.State, Detail: valid(a.Detail)})
	}
	return r.StatusResponse
}

func (r report) warn(warnings ...condition) {
	for _, warning := range warnings {
		detail := warning.toMessage(r.Name)
		r.WarningDetails = append(r.WarningDetails, detail)
		r.Warnings = append(r.Warnings, detail.GetMessage())
	}
}

func (r report) describeProblems() {
	r.Ready = !slices.ContainsFunc(r.services, func(service graph.Status) bool { return !service.State.Good() })
	for _, problem := range problems(r.services) {
		detail := problem.toMessage(r.Name)
		r.ProblemDetails = append(r.ProblemDetails, detail)
		r.Problems = append(r.Problems, detail.GetMessage())
		r.Advice = append(r.Advice, detail.GetAdvice())
	}
}

func (s *server) describeIdentity(r report) {
	self := s.self()
	if self == nil {
		return
	}
	r.Name = self.Name
	r.MachineId = self.MachineID
	r.Authorities = self.Trust
	r.AuthorityChain = pki.CertificatesPEM(self.certificate.Chain...)
	r.OwnerKeys = toOwnerKeys(s.owner())
	r.Revocations = revocationsOf(s.memberList())
}

func (r report) describeResources() {
	r.Load, r.MemoryBytes, r.AvailableMemoryBytes = inspect.Load()
	r.describeFilesystem(layout.State, stateService)
	r.describeFilesystem(layout.Data, dataService)
	if issued, expire, ok := kubecerts.Dir(layout.KubeCredentials).Validity(); ok {
		r.CertificatesIssued = timestamppb.New(issued)
		r.CertificatesExpire = timestamppb.New(expire)
	}
}

// describeFilesystem takes a partition's mount point, and the name of the service that mounts it.
func (r report) describeFilesystem(path, service string) {
	usage := inspect.Usage(path)
	mounter, _ := graph.Find(r.services, service)
	// Until the partition is mounted, the path is on the read-only root.
	if usage.GetSizeBytes() <= 0 || usage.GetReadOnly() && !mounter.State.Good() {
		return
	}
	r.Filesystems = append(r.Filesystems, usage)
	r.warn(filesystemWarnings(path, usage, inspect.HasErrors(path))...)
}

func (s *server) describeCluster(r report) {
	view, err := s.view()
	if err != nil {
		return
	}
	if self := view.Members[view.Self]; self != nil && !view.Removed {
		r.Roles = self.Roles
		r.Etcd = etcdState(view, self)
	}
	r.Serving = view.Presence[view.Self].Serving
	if err := view.CheckStop(view.Self); err != nil {
		r.NeededForQuorum = err.Error()
	}
	s.describeSite(r, view)
	r.RestartLock = restartLock(view)
	r.Rotation = toRotation(view, r.services)

	_, err = os.Stat(layout.ControllerSecrets)
	r.warn(stateFileWarnings(view, errors.Is(err, fs.ErrNotExist))...)
	r.warn(controllerWarnings(view)...)
	r.warn(rotationWarnings(r.Rotation)...)
	r.warn(tokenWarnings(view, time.Now())...)
	if cas, ok := s.api.PKI.Peek(s.service); ok {
		r.warn(caWarnings(cas[pki.Kubernetes].Certificate.NotAfter, time.Now())...)
	}
}

// etcdState returns "" for a node that is not a member of etcd.
func etcdState(view membership.View, self *membership.Member) string {
	switch {
	case !self.InEtcd():
		return ""
	case !view.Presence[view.Self].Quorate:
		return "down"
	case view.Leader == view.Self:
		return "leader"
	default:
		return "follower"
	}
}

func toRotation(view membership.View, services []graph.Status) *nodev1.Rotation {
	own, _ := graph.Find(services, carotation.Name)
	driver, _ := graph.Find(services, carotation.DriverName)
	if driver.State != graph.Running {
		driver.Detail = ""
	}
	due := view.Due()
	rotation := &nodev1.Rotation{
		Step:     view.Keys.Rotation.Step,
		Stage:    string(view.Keys.Rotation.Stage),
		Roots:    view.Keys.Rotation.CAs,
		WaitsFor: due[:min(len(due), maxWaitsFor)],
		Detail:   valid(cmp.Or(own.Detail, driver.Detail)),
	}
	if self := view.Members[view.Self]; self != nil && self.InEtcd() {
		rotation.HeldUpBy = view.HeldUpBy()
	}
	return rotation
}

func (s *server) describeAddresses(r report) {
	network, _ := s.api.Network.Peek(s.service)
	for _, address := range network.Merged.Addresses {
		r.Addresses = append(r.Addresses, address.String())
	}
	for _, w := range network.Warnings {
		r.warn(condition{code: w.Code, message: w.Message, service: "network"})
	}
}

func (s *server) describeClock(r report) {
	clock, known := s.api.Clock.Peek(s.service)
	r.ClockSynchronised = known && clock.Unsynchronised == ""
	r.warn(clockWarnings(clock.Unsynchronised)...)
}

func (s *server) describeMachine(r report) {
	if s.api.InNamespaces {
		r.NotInForce = []string{"resource limits", "quotas", "encryption", "updates"}
		return
	}
	keys := s.api.DiskKeys.Keyring.Status()
	r.Protection = &nodev1.Protection{
		Sealed:            keys.Has.TPM,
		SecureBoot:        keys.Has.SecureBoot,
		Locked:            keys.Locked,
		WrappedPassphrase: keys.Wrapped,
	}
	s.describeFormerKeys(r, keys.InTransition)
	r.warn(protectionWarnings(keys)...)
	r.warn(diskWarnings(r.services)...)
	r.warn(mirrorWarnings(s.api.Mirror.Warnings())...)
	r.warn(healthWarnings(s.api.DiskHealth.Reports())...)
	r.warn(roomWarnings(inspect.Usage(layout.State), s.staleBackups)...)
	if state := s.api.Slots.State(); state != nil {
		r.Slots = toSlots(*state)
		if err := s.checkIdleSlot(); err != nil {
			r.Slots.IdleObstacle = valid(err.Error())
		}
		r.warn(trialWarnings(*state)...)
		s.describeBootFiles(r, *state)
	}
}

func (s *server) staleBackups() string {
	return backup.StaleWarning(layout.Backups, s.memberList().RecoveryEpoch())
}

// describeFormerKeys says what the owner's replaced keys can still do on this machine.
func (s *server) describeFormerKeys(r report, cutShort bool) {
	owner := r.OwnerKeys
	if owner == nil {
		return
	}
	due, err := s.api.DiskKeys.Keyring.ReplacementDue(owner.GetRecoveryEncryption())
	r.Protection.PassphraseDue = due || err != nil // the service "owner-keys" reports the error
	if len(owner.GetFormerImages()) == 0 {
		return
	}
	firmware, _ := signing.ReadFirmware() // "keys rotate image" reports this error and the next
	variables, _ := firmware.Trusting(owner.GetFormerImages()...)
	r.warn(imageKeyWarnings(variables, cutShort)...)
}

func toSlots(state update.State) *nodev1.Slots {
	return &nodev1.Slots{
		Running:       toSlot(state.Running),
		Idle:          toSlot(state.Idle),
		OnTrial:       state.OnTrial,
		IdleRanBefore: state.Previous(),
		Failure:       valid(trialFailure(state)),
		Loader:        state.Loader,
	}
}

// toSlot returns nil for an empty slot.
func toSlot(content update.Content) *nodev1.Slot {
	if content.Version == "" {
		return nil
	}
	return &nodev1.Slot{
		Version:           valid(content.Version),
		KubernetesVersion: valid(content.KubernetesVersion),
		Root:              content.Root.String(),
		Stored:            int32(content.Stored),
		KernelArguments:   validAll(content.Arguments),
	}
}
