package volumerestore

import (
	"fmt"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson-os/keelson/kubernetes/volumes/localpv"
)

func TestARestoreWaitsUntilWhatItReplacedIsListed(t *testing.T) {
	for _, to := range []string{"a", "b"} {
		inWorld(t, func(w *world) {
			w.node("a", 10*gi)
			w.node("b", 10*gi)
			w.claim("db", "a")
			began, orphan := time.Now(), "pvc-db"
			if to == "a" {
				orphan += "-replaced-" + began.UTC().Format("20060102-150405")
			}
			time.AfterFunc(4500*time.Millisecond, func() {
				node := must(w.core.Nodes().Get(w.Context(), "a", metav1.GetOptions{}))
				report := localpv.ReportOf(node)
				report.Orphans = []localpv.Orphan{{Name: orphan}}
				node.Annotations[localpv.ReportAnnotation] = string(must(localpv.ReportFormat.Encode(report)))
				must(w.core.Nodes().Update(w.Context(), node, metav1.UpdateOptions{}))
			})
			rows := must(w.one("db", "db", to))
			must(must(localpv.List(w.Context(), w.core)).Find(rows[0].Replaced, "a"))
			w.expect("the wait", time.Since(began).Round(5*time.Second).String(), "5s")
		})
	}
}

func TestAnOrphanThatIsNeverReportedFailsNoRestore(t *testing.T) {
	inWorld(t, func(w *world) {
		w.node("a", 10*gi)
		w.claim("db", "a")
		w.expect("the result", results(w.one("db", "db", "")), "db restored")
		w.expectIn(w.said.String(), "until its node has reported it")
	})
}

func TestTheFailureOfOneVolumeIsSaidOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		w.node("a", 10*gi)
		w.claim("db", "a")
		w.backup.Volumes[0].Root = []byte("damaged")
		rows, err := w.one("db", "db", "")
		if all := fmt.Sprint(w.said.String(), rows, err); err == nil || strings.Count(all, "a pack is damaged") != 1 {
			t.Errorf("it said: %s", all)
		}
	})
}
