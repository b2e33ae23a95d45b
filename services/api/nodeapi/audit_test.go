package nodeapi

import (
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
)

// fill gives a field a value. One of bytes is a secret.
func fill(m protoreflect.Message, field protoreflect.FieldDescriptor) {
	orSecret := func(kind protoreflect.Kind, v protoreflect.Value) protoreflect.Value {
		if kind == protoreflect.BytesKind {
			return protoreflect.ValueOfBytes([]byte("***"))
		}
		return v
	}
	switch {
	case field.IsMap():
		entries := m.Mutable(field).Map()
		entries.Set(field.MapKey().Default().MapKey(), orSecret(field.MapValue().Kind(), entries.NewValue()))
	case field.IsList():
		items := m.Mutable(field).List()
		items.Append(orSecret(field.Kind(), items.NewElement()))
	default:
		m.Set(field, orSecret(field.Kind(), m.NewField(field)))
	}
}

func TestEveryFieldOfEveryMessageCanBeAuditedAndNoBytesAreShown(t *testing.T) {
	messages := nodev1.File_node_v1_node_proto.Messages()
	for i := range messages.Len() {
		kind, err := protoregistry.GlobalTypes.FindMessageByName(messages.Get(i).FullName())
		if err != nil {
			t.Fatal(err)
		}
		for j := range kind.Descriptor().Fields().Len() {
			m, field := kind.New(), kind.Descriptor().Fields().Get(j)
			fill(m, field)
			shown := fmt.Sprint(showFields(m.Interface()))
			if strings.Contains(shown, "***") || strings.Contains(shown, "42 42") {
				t.Errorf("%s is shown as %s", field.FullName(), shown)
			}
		}
	}
	if shown := showFields(&nodev1.RevokeUserRequest{Name: "ada"}); shown["name"] != "ada" {
		t.Errorf("a user's name is shown as %v", shown)
	}
}
