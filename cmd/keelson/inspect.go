package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/reflect/protoreflect"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
)

// A viewRow is a message of any view. Its fields are the columns.
type viewRow struct{ protoreflect.Message }

func fieldsOf(m protoreflect.MessageDescriptor) (all []protoreflect.FieldDescriptor) {
	for i := range m.Fields().Len() {
		all = append(all, m.Fields().Get(i))
	}
	return all
}

func (r viewRow) list(f protoreflect.FieldDescriptor) []string {
	texts := []string{}
	for i := range r.Get(f).List().Len() {
		texts = append(texts, r.Get(f).List().Get(i).String())
	}
	return texts
}

func (r viewRow) cells() (cells []string) {
	for _, f := range fieldsOf(r.Descriptor()) {
		switch {
		case f.IsList():
			cells = append(cells, orDash(strings.Join(r.list(f), ",")))
		case strings.HasSuffix(string(f.Name()), "_bytes"):
			cells = append(cells, size(r.Get(f).Int()))
		default:
			cells = append(cells, orDash(r.Get(f).String()))
		}
	}
	return cells
}

// MarshalJSON writes every field, and numbers as numbers.
func (r viewRow) MarshalJSON() (_ []byte, err error) {
	object := map[string]json.RawMessage{}
	for _, f := range fieldsOf(r.Descriptor()) {
		value := r.Get(f).Interface()
		if f.IsList() {
			value = r.list(f)
		}
		if object[f.JSONName()], err = json.Marshal(value); err != nil {
			return nil, err
		}
	}
	return json.Marshal(object)
}

func views() []protoreflect.FieldDescriptor {
	return fieldsOf(new(nodev1.InspectResponse).ProtoReflect().Descriptor())
}

func viewHeader(view protoreflect.FieldDescriptor) string {
	var names []string
	for _, f := range fieldsOf(view.Message()) {
		names = append(
			names,
			strings.ToUpper(strings.ReplaceAll(strings.TrimSuffix(string(f.Name()), "_bytes"), "_", "-")),
		)
	}
	return strings.Join(names, " ")
}

func fetchView(
	ctx context.Context,
	s *session,
	view protoreflect.FieldDescriptor,
	path string,
) (rows []viewRow, err error) {
	reply, err := s.Host().Inspect(ctx, &nodev1.InspectRequest{View: string(view.Name()), Path: path})
	if err != nil {
		return nil, err
	}
	list := reply.ProtoReflect().Get(view).List()
	for i := range list.Len() {
		rows = append(rows, viewRow{list.Get(i).Message()})
	}
	return rows, nil
}

func (c *cli) view(view protoreflect.FieldDescriptor) *cobra.Command {
	use, short := string(view.Name()), fmt.Sprintf("List a node's %s", view.Name())
	if use == "files" {
		use, short = "files PATH", "List a folder on a node"
	}
	return report(use, short, viewHeader(view), func(ctx context.Context, args []string) (rows []viewRow, err error) {
		err = c.onNode(ctx, bounded(func(ctx context.Context, s *session) error {
			rows, err = fetchView(ctx, s, view, strings.Join(args, ""))
			return err
		}))
		return rows, err
	})
}

func (c *cli) inspect() *cobra.Command {
	commands := []*cobra.Command{
		command(
			"file PATH",
			"Print a file that any user of the node could read",
			func(ctx context.Context, args []string) error {
				return c.onNode(ctx, func(ctx context.Context, s *session) error {
					out := guarded(os.Stdout)
					defer out.Close()
					stream, err := s.Host().ReadFile(ctx, &nodev1.ReadFileRequest{Path: args[0]})
					return copyChunks(out, stream, err)
				})
			},
		),
	}
	for _, view := range views() {
		commands = append(commands, c.view(view))
	}
	return group(&cobra.Command{Use: "inspect", Short: "Look at a node's machine, and change nothing"}, commands...)
}
