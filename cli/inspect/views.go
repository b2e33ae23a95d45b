// Package inspect looks inside one node: its views, files and metrics, its packets and profiles, and a container for
// debugging.
package inspect

import (
	"context"
	"encoding/json"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/ui"
)

// A View is a list that a node gives of something, such as its processes or its routes. There is one for each field
// of InspectResponse, and the fields of that field's message are its columns. A new view needs no code here.
type View struct{ field protoreflect.FieldDescriptor }

// Views returns all of them.
func Views() []View {
	var views []View
	for _, field := range fieldsOf(new(nodev1.InspectResponse).ProtoReflect().Descriptor()) {
		views = append(views, View{field})
	}
	return views
}

// Disks returns the view of a node's disks.
func Disks() View {
	return View{new(nodev1.InspectResponse).ProtoReflect().Descriptor().Fields().ByName("disks")}
}

// Name is the view's name in the node API, and that of its command.
func (v View) Name() string { return string(v.field.Name()) }

// TakesPath reports whether the view is of a directory.
func (v View) TakesPath() bool { return v.Name() == "files" }

// Header names the columns of the view's rows.
func (v View) Header() string {
	var names []string
	for _, field := range fieldsOf(v.field.Message()) {
		name := strings.TrimSuffix(string(field.Name()), "_bytes")
		names = append(names, strings.ToUpper(strings.ReplaceAll(name, "_", "-")))
	}
	return strings.Join(names, " ")
}

// List returns the view's rows for the chosen node, or else for the first.
func (v View) List(ctx context.Context, cluster conn.Cluster, path string) (rows []Row, err error) {
	err = cluster.OnNode(ctx, conn.Bounded(func(ctx context.Context, s *conn.Session) error {
		rows, err = v.Of(ctx, s, path)
		return err
	}))
	return rows, err
}

// Of returns the view's rows for a session's node.
func (v View) Of(ctx context.Context, s *conn.Session, path string) ([]Row, error) {
	reply, err := s.Host().Inspect(ctx, &nodev1.InspectRequest{View: v.Name(), Path: path})
	if err != nil {
		return nil, err
	}
	var rows []Row
	list := reply.ProtoReflect().Get(v.field).List()
	for i := range list.Len() {
		rows = append(rows, Row{list.Get(i).Message()})
	}
	return rows, nil
}

// A Row is one entry of any view.
type Row struct{ message protoreflect.Message }

// Cells returns the row's columns.
func (r Row) Cells() []string {
	var cells []string
	for _, field := range fieldsOf(r.message.Descriptor()) {
		value := r.message.Get(field)
		switch {
		case field.IsList():
			cells = append(cells, ui.OrDash(strings.Join(texts(value.List()), ",")))
		case strings.HasSuffix(string(field.Name()), "_bytes"):
			cells = append(cells, ui.Size(value.Int()))
		default:
			cells = append(cells, ui.OrDash(value.String()))
		}
	}
	return cells
}

// MarshalJSON writes every field, and numbers as numbers. Protobuf's own JSON would do neither.
func (r Row) MarshalJSON() ([]byte, error) {
	object := map[string]json.RawMessage{}
	for _, field := range fieldsOf(r.message.Descriptor()) {
		value := r.message.Get(field).Interface()
		if field.IsList() {
			value = texts(r.message.Get(field).List())
		}
		encoded, err := json.Marshal(value)
		if err != nil {
			return nil, err
		}
		object[field.JSONName()] = encoded
	}
	return json.Marshal(object)
}

func fieldsOf(message protoreflect.MessageDescriptor) []protoreflect.FieldDescriptor {
	var fields []protoreflect.FieldDescriptor
	for i := range message.Fields().Len() {
		fields = append(fields, message.Fields().Get(i))
	}
	return fields
}

func texts(list protoreflect.List) []string {
	all := []string{}
	for i := range list.Len() {
		all = append(all, list.Get(i).String())
	}
	return all
}
