package logforward

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net/http"

	common "go.opentelemetry.io/proto/otlp/common/v1"
	otlplogs "go.opentelemetry.io/proto/otlp/logs/v1"
	resource "go.opentelemetry.io/proto/otlp/resource/v1"
	"google.golang.org/protobuf/proto"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/logs"
)

// otlp is a sink that speaks OpenTelemetry's protocol, as protobuf over HTTP.
type otlp struct {
	config.Logs
	node      string
	transport *http.Transport
}

func newOTLP(c config.Logs, node string, trust *tls.Config) otlp {
	return otlp{Logs: c, node: node, transport: &http.Transport{TLSClientConfig: trust}}
}

func (o otlp) close() { o.transport.CloseIdleConnections() }

func (o otlp) encode(log string, entries []logs.Entry) ([]byte, error) {
	scope := &otlplogs.ScopeLogs{}
	for _, e := range entries {
		scope.LogRecords = append(scope.LogRecords, &otlplogs.LogRecord{
			TimeUnixNano:   uint64(e.Time.UnixNano()),
			Body:           stringValue(e.Message),
			SeverityText:   e.Level.String(),
			SeverityNumber: otlpSeverity(e.Level),
		})
	}
	source := &resource.Resource{Attributes: []*common.KeyValue{
		{Key: "host.name", Value: stringValue(o.node)},
		{Key: "service.name", Value: stringValue(log)},
	}}
	// On the wire, LogsData is the same as the request of an export.
	return proto.Marshal(&otlplogs.LogsData{
		ResourceLogs: []*otlplogs.ResourceLogs{{Resource: source, ScopeLogs: []*otlplogs.ScopeLogs{scope}}},
	})
}

func stringValue(s string) *common.AnyValue {
	return &common.AnyValue{Value: &common.AnyValue_StringValue{StringValue: s}}
}

// otlpSeverity only has to shift and bound a level, since both scales have steps of 4.
func otlpSeverity(level slog.Level) otlplogs.SeverityNumber {
	return otlplogs.SeverityNumber_SEVERITY_NUMBER_INFO + otlplogs.SeverityNumber(min(max(level, -8), 15))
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
	request.Header.Set("Content-Type", "application/x-protobuf")
	if o.Authorization != "" {
		request.Header.Set("Authorization", string(o.Authorization))
	}
	response, err := o.transport.RoundTrip(request)
	if err != nil {
		return fmt.Errorf("logs do not reach %s: %w", o.OTLP, err)
	}
	defer response.Body.Close()
	// A batch that the collector can never take must not hold up those after it.
	code := response.StatusCode
	isHopeless := code == http.StatusBadRequest || code == http.StatusRequestEntityTooLarge
	if code >= http.StatusMultipleChoices && !isHopeless {
		return fmt.Errorf("%s refuses the logs: %s", o.OTLP, http.StatusText(code))
	}
	return nil
}
