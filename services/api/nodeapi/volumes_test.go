package nodeapi

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/storage/filetree"
	"github.com/keelson-os/keelson/storage/volumedir"
)

// newVolumeDisks has the further disk "fast", and the mount point of one that is not mounted.
func newVolumeDisks(t *testing.T) volumeDisks {
	disks := volumeDisks{machineID: "one", data: t.TempDir(), further: t.TempDir(), inNamespaces: true}
	for _, dir := range []string{"fast/volumes", "unmounted"} {
		if err := os.MkdirAll(filepath.Join(disks.further, dir), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	return disks
}

func emptyTree(t *testing.T) []byte {
	var stream bytes.Buffer
	w := filetree.NewWriter(&stream)
	root := filetree.Entry{Kind: filetree.Directory, Mode: 0o777, UID: uint32(os.Getuid()), GID: uint32(os.Getgid())}
	if err := w.Entry(root); err != nil {
		t.Fatal(err)
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return stream.Bytes()
}

// inMessages gives a byte in each message, and then the error.
func inMessages(tree []byte, end error) func() (*nodev1.RestoreVolumeRequest, error) {
	return func() (*nodev1.RestoreVolumeRequest, error) {
		if len(tree) == 0 {
			return nil, end
		}
		message := &nodev1.RestoreVolumeRequest{Chunk: tree[:1]}
		tree = tree[1:]
		return message, nil
	}
}

func volumeDirectories(t *testing.T, disks volumeDisks) (found []string) {
	reply, err := disks.list()
	if err != nil || reply.GetMachineId() != "one" || len(reply.GetDisks()) != 2 {
		t.Fatalf("the list is %v: %v", reply, err)
	}
	for _, disk := range reply.GetDisks() {
		if disk.GetRoomBytes() <= 0 || disk.GetRoomFiles() <= 0 {
			t.Errorf("a disk has no room: %v", disk)
		}
		for _, dir := range disk.GetDirectories() {
			found = append(found, disk.GetName()+"/"+dir.GetName()+" "+string(dir.GetRecord()))
		}
	}
	return found
}

func TestARestoredVolumeIsListedOnItsDisk(t *testing.T) {
	disks, tree := newVolumeDisks(t), emptyTree(t)
	for _, first := range []*nodev1.RestoreVolumeRequest{
		{Name: "web", Record: []byte("a")},
		{Name: "db", Disk: "fast", Record: []byte("b")},
		{Name: "db", Disk: "fast", Record: []byte("c"), ReplacedName: "was", ReplacedRecord: []byte("d")},
	} {
		first.MachineId, first.Size, first.Chunk = "one", 1<<20, tree[:3]
		replaced, err := disks.restore(t.Context(), first, inMessages(tree[3:], io.EOF))
		if err != nil || replaced != (first.GetReplacedName() != "") {
			t.Errorf("%v: replaced: %t, %v", first, replaced, err)
		}
	}
	if got := volumeDirectories(t, disks); !slices.Equal(got, []string{"/web a", "fast/db c", "fast/was d"}) {
		t.Errorf("the directories are %q", got)
	}
}

func TestEachRefusalOfAVolumeHasItsCode(t *testing.T) {
	disks, tree := newVolumeDisks(t), emptyTree(t)
	if err := os.Mkdir(disks.data+"/taken", 0o777); err != nil {
		t.Fatal(err)
	}
	type request = nodev1.RestoreVolumeRequest
	for i, c := range []struct {
		first *request
		tree  []byte
		end   error
		want  codes.Code
	}{
		{&request{Name: "db", MachineId: "two"}, tree, io.EOF, codes.FailedPrecondition},
		{&request{Name: "db"}, tree, io.EOF, codes.FailedPrecondition},
		{&request{Name: "db", MachineId: "one", Disk: "unmounted"}, tree, io.EOF, codes.NotFound},
		{&request{Name: "db", MachineId: "one", Disk: "../fast"}, tree, io.EOF, codes.InvalidArgument},
		{&request{Name: "../db", MachineId: "one"}, tree, io.EOF, codes.InvalidArgument},
		{&request{Name: "taken", MachineId: "one"}, tree, io.EOF, codes.AlreadyExists},
		{&request{Name: "db", MachineId: "one", DataBytes: 1 << 60}, tree, io.EOF, codes.ResourceExhausted},
		{&request{Name: "db", MachineId: "one"}, tree[:len(tree)-1], io.EOF, codes.InvalidArgument},
		{&request{Name: "db", MachineId: "one"}, tree, status.Error(codes.Canceled, "gone"), codes.Canceled},
	} {
		c.first.Size = 1 << 60
		_, err := disks.restore(t.Context(), c.first, inMessages(c.tree, c.end))
		noRoom := sentReason(err) == reason.NoRoomForVolume
		if status.Code(err) != c.want || noRoom != (c.want == codes.ResourceExhausted) {
			t.Errorf("case %d: %v, want %v", i, err, c.want)
		}
	}
	if got := volumeDirectories(t, disks); !slices.Equal(got, []string{"/taken "}) {
		t.Errorf("the directories are %q", got)
	}
}

func TestARestoreLeavesMoreFreeThanTheKubeletAsksFor(t *testing.T) {
	total := volumedir.Space{Bytes: 1000 << 30, Files: 1_000_000}
	strict := config.Object{"evictionHard": []byte(`{"nodefs.available": "200Gi"}`)}
	for _, c := range []struct {
		disks volumeDisks
		disk  string
		want  volumedir.Space
	}{
		{volumeDisks{}, "", volumedir.Space{Bytes: 145 << 29, Files: 72_500}},
		{volumeDisks{kubelet: strict}, "", volumedir.Space{Bytes: 445 << 29, Files: 72_500}},
		{volumeDisks{kubelet: strict}, "fast", volumedir.Space{Bytes: 15 << 29, Files: 2_500}},
		{volumeDisks{inNamespaces: true}, "", volumedir.Space{Bytes: 1 << 30, Files: 1 << 16}},
	} {
		if got := c.disks.dir(c.disk).Reserve(total); got != c.want {
			t.Errorf("%+v on %q leaves %+v, want %+v", c.disks, c.disk, got, c.want)
		}
	}
}

func TestOnlyAnAdminRestoresVolumesAndNotBeforeTheNodeHasItsIdentity(t *testing.T) {
	for _, method := range []string{
		nodev1.Recovery_RestoreVolume_FullMethodName, nodev1.Recovery_ListVolumeDirectories_FullMethodName,
	} {
		if leastRole(method) != membership.Admin || !isAudited(method) || servedInRescue(method) {
			t.Errorf("%s is not guarded", method)
		}
	}
	_, err := startSeededNode(t).Recovery().ListVolumeDirectories(t.Context(), &nodev1.ListVolumeDirectoriesRequest{})
	if reason.Of(err) != reason.ServiceNotRunning {
		t.Errorf("the code is %q: %v", reason.Of(err), err)
	}
}
