package nodeapi

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"

	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/keelson-os/keelson/base/logs"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

// Limits on what one line of the audit log shows of a request.
const (
	maxAuditedItems = 50
	maxAuditedRunes = 200
)

// An auditRecord is one line of the audit log.
type auditRecord struct {
	Kind       string          `json:"kind"`
	APIVersion string          `json:"apiVersion"`
	User       string          `json:"user"`
	Role       membership.Role `json:"role"`
	From       string          `json:"from"`
	Method     string          `json:"method"`
	// Request has no field of bytes, nor a map or a list of messages, since those hold files, keys and input.
	Request map[string]string `json:"request,omitempty"`
	Result  string            `json:"result"`
}

// audit records a call. The request may be nil.
func (s *server) audit(ctx context.Context, user membership.User, method string, request proto.Message, result string) {
	from, _ := peer.FromContext(ctx)
	record := auditRecord{
		Kind:       "NodeCall",
		APIVersion: "keelson/v1",
		User:       user.Name,
		Role:       user.Role,
		From:       from.Addr.String(),
		Method:     method,
		Result:     result,
	}
	if request != nil {
		record.Request = showFields(request)
	}
	line, _ := json.Marshal(record) // it holds only text
	s.api.Logs.Append(logs.Audit, slog.LevelInfo, string(line))
}

// showFields returns, by their JSON names, the fields that are set and cannot hold a secret.
func showFields(request proto.Message) map[string]string {
	shown := map[string]string{}
	for field, value := range request.ProtoReflect().Range {
		manyMessages := field.Message() != nil && field.Cardinality() == protoreflect.Repeated // a map is, too
		if field.Kind() != protoreflect.BytesKind && !manyMessages {
			shown[field.JSONName()] = fmt.Sprintf("%.*s", maxAuditedRunes, showValue(field, value))
		}
	}
	return shown
}

func showValue(field protoreflect.FieldDescriptor, value protoreflect.Value) string {
	if field.IsList() {
		var items []string
		for i := range min(value.List().Len(), maxAuditedItems) {
			items = append(items, value.List().Get(i).String())
		}
		return fmt.Sprint(items)
	}
	if field.Message() == nil {
		return value.String()
	}
	if duration, ok := value.Message().Interface().(*durationpb.Duration); ok {
		return duration.AsDuration().String()
	}
	return "…"
}

// An auditedStream audits its first message before the handler sees it.
type auditedStream struct {
	grpc.ServerStream
	// audit is nil once it has been called.
	audit func(proto.Message)
}

func (a *auditedStream) RecvMsg(into any) error {
	if err := a.ServerStream.RecvMsg(into); err != nil {
		return err
	}
	if message, ok := into.(proto.Message); ok && a.audit != nil {
		a.audit(message)
		a.audit = nil
	}
	return nil
}
