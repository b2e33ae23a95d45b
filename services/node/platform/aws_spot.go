package platform

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"time"

	"github.com/keelson-os/keelson/base/retry"
)

const (
	// awsSpotPoll is the interval that Amazon advises. Its server cannot hold a request.
	awsSpotPoll = 5 * time.Second
	// awsNotice is the most that an interrupted machine has.
	awsNotice = 2 * time.Minute
)

// awsAwaitInterruption ends at once on a machine that is no Spot Instance.
func awsAwaitInterruption(ctx context.Context, m Machine, node Node) error {
	session := &awsSession{m: m}
	lifeCycle, err := session.text(ctx, "instance-life-cycle")
	if err != nil || lifeCycle != "spot" {
		return err
	}
	for range retry.Poll(ctx, awsSpotPoll) {
		body, header, err := session.ask(ctx, "meta-data/spot/instance-action")
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return err
		}
		action, left, err := awsParseNotice(body, header)
		if err != nil {
			return err
		}
		// The notice stays if Amazon fails to carry it out. Heeding it then would end every later boot.
		if left > -awsNotice {
			node.Stop(Notice{
				Why:    "AWS is interrupting this Spot Instance",
				Within: min(max(left, 0), awsNotice),
				StayOn: action == "stop" || action == "hibernate",
			})
			return nil
		}
	}
	return ctx.Err()
}

// awsParseNotice goes by the server's clock, since the node's may not have been set yet.
func awsParseNotice(body []byte, header http.Header) (action string, left time.Duration, err error) {
	var notice struct {
		Action string    `json:"action"`
		Time   time.Time `json:"time"`
	}
	if err := json.Unmarshal(body, &notice); err != nil || notice.Time.IsZero() {
		return "", 0, fmt.Errorf("the metadata's spot/instance-action makes no sense: %.80q", body)
	}
	now, err := http.ParseTime(header.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return notice.Action, notice.Time.Sub(now), nil
}
