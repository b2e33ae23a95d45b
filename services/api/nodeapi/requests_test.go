package nodeapi

import (
	"errors"
	"io"
	"log/slog"
	"net/netip"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/keelson-os/keelson/api/client"
	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/logs"
	"github.com/keelson-os/keelson/network/capture"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
	"github.com/keelson-os/keelson/storage/slot"
)

func TestATrialsDeadlineFollowsTheSlowdownWithinItsLimits(t *testing.T) {
	for _, c := range []struct {
		asked    time.Duration
		slowdown int
		want     time.Duration // 0 for a refusal
	}{
		{0, 1, 5 * time.Minute},
		{0, 4, 20 * time.Minute},
		{slot.MinTrial, 4, slot.MinTrial},
		{slot.MinTrial - time.Second, 1, 0},
		{slot.MaxTrial + time.Second, 1, 0},
	} {
		got, err := trialDeadline(c.asked, c.slowdown)
		if got != c.want || (err != nil) != (c.want == 0) {
			t.Errorf("%+v: the deadline is %s: %v", c, got, err)
		}
	}
}

func TestACaptureLeavesOutTheNodeAPIAndEndsWithinAnHour(t *testing.T) {
	filter, duration, err := parseCapture(&nodev1.CaptureRequest{Host: "192.0.2.1", Port: 53})
	want := capture.Filter{Host: netip.MustParseAddr("192.0.2.1"), Port: 53, NotPort: client.Port}
	if filter != want || duration != time.Hour || err != nil {
		t.Errorf("the capture is %+v for %s: %v", filter, duration, err)
	}
	for _, request := range []*nodev1.CaptureRequest{
		{Host: "example"},
		{Port: client.Port},
		{Port: 65536},
		{Port: -1},
		{Count: -1},
		{Duration: durationpb.New(time.Hour + time.Second)},
	} {
		if _, _, err := parseCapture(request); err == nil {
			t.Errorf("%v is accepted", request)
		}
	}
}

func TestOnlyAFewIPv4AddressesAreLocations(t *testing.T) {
	most := slices.Repeat([]string{"192.0.2.1"}, maxLocations)
	if got, err := parseLocations(most); len(got) != maxLocations || err != nil {
		t.Errorf("the locations are %v: %v", got, err)
	}
	for _, texts := range [][]string{{"2001:db8::1"}, {"example"}, append(most, "192.0.2.2")} {
		if _, err := parseLocations(texts); err == nil {
			t.Errorf("%v is accepted", texts)
		}
	}
}

func TestALogIsFilteredBySeverityAndTime(t *testing.T) {
	at := func(second int64) *timestamppb.Timestamp { return &timestamppb.Timestamp{Seconds: second} }
	entry := logs.Entry{Time: at(10).AsTime(), Level: slog.LevelDebug}
	for request, want := range map[*nodev1.LogsRequest]bool{
		{}:                             false,
		{Severity: "debug"}:            false,
		{Severity: "info"}:             true,
		{Since: at(10), Until: at(10)}: false,
		{Since: at(11)}:                true,
		{Until: at(9)}:                 true,
	} {
		filter, err := newLogFilter(request)
		if err != nil || filter.drops(entry) != want {
			t.Errorf("%v: dropped is %t: %v", request, !want, err)
		}
	}
	if _, err := newLogFilter(&nodev1.LogsRequest{Severity: "loud"}); err == nil {
		t.Error("an unknown severity is accepted")
	}
}

func TestEtcdsDiskIsRetriedOnlyIfItFailedOrWaitsForThatDisk(t *testing.T) {
	const etcdDisk = nodeconfig.EtcdDiskService
	configured := []config.Disk{{Name: "fast", Use: config.ForEtcd}, {Name: "big", Use: config.ForVolumes}}
	for _, c := range []struct {
		service graph.Status
		changed string
		want    bool
	}{
		{graph.Status{Name: etcdDisk, State: graph.Running}, "fast", false},
		{graph.Status{Name: etcdDisk, State: graph.Running, Detail: "waits"}, "fast", true},
		{graph.Status{Name: etcdDisk, State: graph.Running, Detail: "waits"}, "big", false},
		{graph.Status{Name: etcdDisk, State: graph.Running, Detail: "waits"}, "", false},
		{graph.Status{Name: etcdDisk, State: graph.Failed}, "", true},
	} {
		got := diskServicesToRetry([]graph.Status{c.service}, mounter(configured, c.changed))
		if slices.Contains(got, etcdDisk) != c.want {
			t.Errorf("%+v: %v are retried", c, got)
		}
	}
}

func TestABackupFromADiskNeedsOneDirectory(t *testing.T) {
	for _, c := range []struct {
		dirs         []string
		wanted, want string
	}{
		{[]string{"/d/a"}, "", "/d/a"},
		{[]string{"/d/a", "/d/b"}, "b", "/d/b"},
		{[]string{"/d/a", "/d/b"}, "", ""},
		{[]string{"/d/a"}, "../a", ""},
	} {
		got, err := chooseDir(c.dirs, c.wanted)
		if got != c.want || (err != nil) != (c.want == "") {
			t.Errorf("%+v: chose %q: %v", c, got, err)
		}
	}
}

func TestAStreamThatBreaksNeverSeemsToEndWell(t *testing.T) {
	broken := errors.New("broken")
	results := []error{nil, broken, io.EOF}
	receive := func() (*nodev1.Chunk, error) {
		err := results[0]
		results = results[1:]
		return &nodev1.Chunk{Data: []byte("b")}, err
	}
	file := readMessages([]byte("a"), receive, (*nodev1.Chunk).GetData)
	if data, err := io.ReadAll(file); string(data) != "ab" || !errors.Is(err, broken) {
		t.Errorf("read %q: %v", data, err)
	}
	if _, err := io.ReadAll(file); !errors.Is(err, broken) {
		t.Errorf("the second read ends with %v", err)
	}
}
