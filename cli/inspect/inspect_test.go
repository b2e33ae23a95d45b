package inspect

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/nodetest"
	"github.com/keelson-os/keelson/cli/ui"
)

func TestEveryViewHasACellAndAJSONFieldForEachColumn(t *testing.T) {
	for _, view := range Views() {
		row := Row{new(nodev1.InspectResponse).ProtoReflect().NewField(view.field).List().NewElement().Message()}
		text, err := json.Marshal(row)
		nodetest.Must(t, err)
		var object map[string]json.RawMessage
		nodetest.Must(t, json.Unmarshal(text, &object))
		columns := len(strings.Fields(view.Header()))
		if len(row.Cells()) != columns || len(object) != columns || strings.Contains(string(text), "null") {
			t.Errorf("the header is %q, the cells are %q, and the JSON is %s", view.Header(), row.Cells(), text)
		}
	}
}

func TestASizeIsRoundedInATableAndExactInJSON(t *testing.T) {
	row := Row{(&nodev1.File{Name: "log", SizeBytes: 2049}).ProtoReflect()}
	text, err := json.Marshal(row)
	nodetest.Must(t, err)
	if !slices.Contains(row.Cells(), "2Ki") || !strings.Contains(string(text), `"sizeBytes":2049`) {
		t.Errorf("the cells are %q, and the JSON is %s", row.Cells(), text)
	}
}

func TestAMemberWithNoAddressIsNotScraped(t *testing.T) {
	job := ScrapeJob([]*nodev1.Member{{Name: "a", Address: "192.0.2.1"}, {Name: "new"}})
	if !strings.Contains(job, `["192.0.2.1:`) || strings.Count(job, "targets") != 1 {
		t.Errorf("the job is:\n%s", job)
	}
}

type capturingNode struct{ *nodetest.Node }

func (capturingNode) Capture(r *nodev1.CaptureRequest, stream nodev1.Host_CaptureServer) error {
	if r.GetLink() != "" {
		return errors.New("there is no such link")
	}
	if err := stream.Send(&nodev1.Chunk{Data: []byte("header,")}); err != nil {
		return err
	}
	return stream.Send(&nodev1.Chunk{Data: []byte("packet")})
}

func TestACaptureThatIsRefusedLeavesNoFile(t *testing.T) {
	fake := nodetest.NewCluster(t)
	fake.Add(capturingNode{nodetest.Controller("a")})
	path := filepath.Join(t.TempDir(), "out.pcap")
	capture := func(link string) error {
		return fake.Conn().OnNode(t.Context(), func(ctx context.Context, s *conn.Session) error {
			return Capture(ctx, s, ui.UI{}, path, &nodev1.CaptureRequest{Link: link})
		})
	}
	nodetest.WantError(t, capture("eth9"), "no such link")
	nodetest.Must(t, capture("")) // which would refuse a file that exists
	if got, err := os.ReadFile(path); string(got) != "header,packet" {
		t.Errorf("the file holds %q: %v", got, err)
	}
}
