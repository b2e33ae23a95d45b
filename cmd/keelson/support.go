package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/printable"
	"github.com/keelson-os/keelson/cli/state"
)

// secretForms are private keys, join tokens, JWTs, and credentials in headers and URLs. Nodes hide the configuration's secrets themselves.
const secretForms = `-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.*?)(-----END [A-Z ]*PRIVATE KEY-----|\z)|keelson1\.[\w.]+|eyJ[\w-]+\.[\w-]+\.[\w-]*|\b(Bearer|Basic) [\w+/=.~-]{12,}|[^\s/:@"]+:[^\s/@"]+@[\w.-]+(:\d+)?/`

// A bundle is a support archive that is being written.
type bundle struct {
	archive *tar.Writer
	secrets *regexp.Regexp
	// missing says what could not be collected. err is a failure to write.
	missing bytes.Buffer
	err     error
}

func (b *bundle) add(ctx context.Context, name string, collect func(context.Context, io.Writer) error) {
	ctx, cancel := context.WithTimeout(ctx, 2*callTimeout)
	defer cancel()
	var content bytes.Buffer
	if err := collect(ctx, &content); err != nil {
		fmt.Fprintln(&b.missing, printable.Line(name+": "+plain(err).Error()))
	}
	if data := b.secrets.ReplaceAll(content.Bytes(), []byte("(hidden)")); len(data) > 0 && b.err == nil {
		if b.err = b.archive.WriteHeader(
			&tar.Header{Name: "keelson-support/" + name, Size: int64(len(data)), Mode: 0o600, ModTime: time.Now()},
		); b.err == nil {
			_, b.err = b.archive.Write(data)
		}
	}
}

func addRows[Row any](
	ctx context.Context,
	b *bundle,
	name string,
	fetch func(context.Context) ([]Row, error),
) (rows []Row) {
	b.add(ctx, name+".json", func(ctx context.Context, out io.Writer) (err error) {
		if rows, err = fetch(ctx); len(rows) == 0 {
			return err
		}
		text, failure := json.MarshalIndent(rows, "", "  ")
		fmt.Fprintln(out, printable.JSON(string(text)))
		return errors.Join(err, failure)
	})
	return rows
}

func (c *cli) support() *cobra.Command {
	var path string
	cmd := command(
		"support",
		"Write one archive of every node's state and logs, with no secret in it",
		func(ctx context.Context, _ []string) error {
			nodes, err := c.targets(ctx)
			if err != nil {
				return err
			}
			if path == "" {
				path = time.Now().UTC().Format("keelson-support-20060102-150405.tar.gz")
			}
			file, err := createOutput(path)
			if err != nil {
				return err
			}
			packed := gzip.NewWriter(file)
			b := &bundle{archive: tar.NewWriter(packed), secrets: regexp.MustCompile(secretForms)}
			c.collect(ctx, b, nodes)
			if b.missing.Len() > 0 {
				progress("Some of it could not be collected; missing.txt says what and why.")
			}
			b.add(
				ctx,
				"missing.txt",
				func(_ context.Context, out io.Writer) error { _, err := b.missing.WriteTo(out); return err },
			)
			if err := errors.Join(
				b.err,
				b.archive.Close(),
				packed.Close(),
				file.Close(),
				ctx.Err(),
			); err != nil ||
				path == "-" {
				return err
			}
			printText(path)
			return nil
		},
	)
	cmd.Flags().
		StringVar(&path, "file", "", `the new file, or "-" for standard output (default: one named after the time)`)
	return cmd
}

func (c *cli) collect(ctx context.Context, b *bundle, nodes []state.Node) {
	b.add(ctx, "version", func(_ context.Context, out io.Writer) error {
		_, err := fmt.Fprintln(out, "keelson-support 1, by keelson", version)
		return err
	})
	addRows(ctx, b, "status", func(ctx context.Context) ([]statusRow, error) { return c.listStatus(ctx, nil) })
	addRows(ctx, b, "nodes", func(ctx context.Context) ([]nodeRow, error) { return c.listNodes(ctx, nil) })
	addRows(
		ctx,
		b,
		"history",
		func(ctx context.Context) ([]revisionRow, error) { return c.forCluster().listRevisions(ctx, nil) },
	)
	b.add(ctx, "config.yaml", func(ctx context.Context, out io.Writer) error {
		return c.forCluster().onController(ctx, func(ctx context.Context, s *session) error {
			reply, err := s.Cluster().GetConfig(ctx, &nodev1.GetConfigRequest{})
			if err != nil {
				return err
			}
			f, err := config.ParseStored("the cluster's configuration", []byte(reply.GetText()))
			if err != nil {
				return errors.New("this CLI cannot read it; use that of the cluster's release") // err may quote it
			}
			text, err := f.Redacted().YAML()
			_, _ = out.Write(text) // to memory
			return err
		})
	})
	for _, node := range nodes {
		progress("Collecting from " + node.Name)
		if err := c.on(ctx, node, b.addNode); err != nil {
			fmt.Fprintln(&b.missing, printable.Line(err.Error()))
		}
	}
}

func (b *bundle) addNode(ctx context.Context, s *session) error {
	dir := safeName(s.node.Name) + "/"
	logs := []string{"init"}
	for _, row := range addRows(ctx, b, dir+"services", func(ctx context.Context) ([]serviceRow, error) { return listServices(ctx, s) }) {
		logs = append(logs, row.Name)
	}
	for _, view := range views() {
		if view.Name() != "files" {
			addRows(
				ctx,
				b,
				dir+string(view.Name()),
				func(ctx context.Context) ([]viewRow, error) { return fetchView(ctx, s, view, "") },
			)
		}
	}
	b.add(ctx, dir+"metrics.txt", func(ctx context.Context, out io.Writer) error { return copyMetrics(ctx, out, s) })
	for _, name := range logs {
		b.add(ctx, dir+"logs/"+safeName(name)+".log", func(ctx context.Context, out io.Writer) error {
			return copyLog(ctx, out, s, &nodev1.LogsRequest{Service: name})
		})
		b.add(ctx, dir+"previous-boot/"+safeName(name)+".log", func(ctx context.Context, out io.Writer) error {
			_ = copyLog(ctx, out, s, &nodev1.LogsRequest{Service: name, PreviousBoot: true}) // there may have been none
			return nil
		})
	}
	return nil
}

// safeName keeps what a node says from leading out of the archive's folder.
func safeName(name string) string { return regexp.MustCompile(`[^\w-]`).ReplaceAllString(name, "_") }
