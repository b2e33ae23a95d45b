package logforward

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"net/http"

	common "go.opentelemetry.io/proto/otlp/common/v1"
	otlplogs "go.opentelemetry.io/proto/otlp/logs/v1"
	resource "go.opentelemetry.io/proto/otlp/resource/v1"
	"google.golang.org/protobuf/proto"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/logs"
)

// otlp speaks protobuf over HTTP.
type otlp struct {
	config.Logs
	node      string
	transport *http.Transport
}

func newOTLP(c config.Logs, node string, trust *tls.Config) otlp {
	return otlp{c, node, &http.Transport{TLSClientConfig: trust}}
}

func (o otlp) close() { o.transport.CloseIdleConnections() }

func (o otlp) encode(log string, entries []logs.Entry) ([]byte, error) {
	text := func(s string) *common.AnyValue {
		return &common.AnyValue{Value: &common.AnyValue_StringValue{StringValue: s}}
	}
	scope := &otlplogs.ScopeLogs{}
	for _, e := range entries {
		scope.LogRecords = append(
			scope.LogRecords,
			&otlplogs.LogRecord{
				TimeUnixNano: uint64(e.Time.UnixNano()),
				Body:         text(e.Message),
				SeverityText: e.Level.String(),
				SeverityNumber: otlplogs.SeverityNumber_SEVERITY_NUMBER_INFO + otlplogs.SeverityNumber(
					min(max(e.Level, -8), 15),
				),
			},
		) // both scales have steps of 4
	}
	// On the wire this is the same as an export's request.
	return proto.Marshal(
		&otlplogs.LogsData{ResourceLogs: []*otlplogs.ResourceLogs{
			{
				ScopeLogs: []*otlplogs.ScopeLogs{scope},
				Resource: &resource.Resource{
					Attributes: []*common.KeyValue{
						{Key: "host.name", Value: text(o.node)},
						{Key: "service.name", Value: text(log)},
					},
				},
			},
		}},
	)
}

func (o otlp) send(ctx context.Context, log string, entries []logs.Entry) error {
	body, err := o.encode(log, entries)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, o.OTLP, bytes.NewReader(body))
	if err != nil {
		return err
	}
	if request.Header.Set("Content-Type", "application/x-protobuf"); o.Authorization != "" {
		request.Header.Set("Authorization", string(o.Authorization))
	}
	response, err := o.transport.RoundTrip(request)
	if err != nil {
		return fmt.Errorf("logs do not reach %s: %w", o.OTLP, err)
	}
	defer response.Body.Close()
	// A batch that the collector can never take must not hold up those after it.
	if code := response.StatusCode; code >= http.StatusMultipleChoices && code != http.StatusBadRequest &&
		code != http.StatusRequestEntityTooLarge {
		return fmt.Errorf("%s refuses the logs: %s", o.OTLP, http.StatusText(code))
	}
	return nil
}
