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

// A call is one line of the audit log.
type call struct {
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

func (s *server) audit(ctx context.Context, u membership.User, method string, request proto.Message, result string) {
	p, _ := peer.FromContext(ctx)
	c := call{"NodeCall", "keelson/v1", u.Name, u.Role, p.Addr.String(), method, nil, result}
	if request != nil {
		c.Request = showFields(request)
	}
	line, _ := json.Marshal(c) // it holds only text
	s.api.Logs.Append(logs.Audit, slog.LevelInfo, string(line))
}

func showFields(request proto.Message) map[string]string {
	shown := map[string]string{}
	for field, value := range request.ProtoReflect().Range {
		if field.Kind() != protoreflect.BytesKind &&
			(field.Message() == nil || field.Cardinality() != protoreflect.Repeated) {
			shown[field.JSONName()] = fmt.Sprintf("%.200s", show(field, value))
		}
	}
	return shown
}

func show(field protoreflect.FieldDescriptor, value protoreflect.Value) string {
	if field.IsList() {
		var items []string
		for i := range min(value.List().Len(), 50) {
			items = append(items, value.List().Get(i).String())
		}
		return fmt.Sprint(items)
	} else if field.Message() == nil {
		return value.String()
	} else if d, ok := value.Message().Interface().(*durationpb.Duration); ok {
		return d.AsDuration().String()
	}
	return "…"
}

// An auditedStream tells of its first message before the handler sees it.
type auditedStream struct {
	grpc.ServerStream
	tell func(proto.Message)
}

func (a *auditedStream) RecvMsg(into any) error {
	err := a.ServerStream.RecvMsg(into)
	if message, ok := into.(proto.Message); ok && err == nil && a.tell != nil {
		a.tell(message)
		a.tell = nil
	}
	return err
}
