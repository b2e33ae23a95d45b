package support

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

	"github.com/keelson-os/keelson/base/printable"
	"github.com/keelson-os/keelson/cli/conn"
)

// secretForms is what is hidden wherever it appears. The nodes hide the configuration's secrets themselves.
const secretForms = `-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.*?)(-----END [A-Z ]*PRIVATE KEY-----|\z)` +
	`|keelson1\.[\w.]+` + // a join token
	`|eyJ[\w-]+\.[\w-]+\.[\w-]*` + // a JWT
	`|\b(Bearer|Basic) [\w+/=.~-]{12,}` + // a credential in a header
	`|[^\s/:@"]+:[^\s/@"]+@[\w.-]+(:\d+)?/` // a password in a URL

// SafeName makes a name that a node has sent harmless, as a file's name or as a word for a shell.
func SafeName(name string) string { return regexp.MustCompile(`[^\w-]`).ReplaceAllString(name, "_") }

// An archive is a support archive that is being written.
type archive struct {
	compressor *gzip.Writer
	files      *tar.Writer
	secrets    *regexp.Regexp
	// missing has a line for each part that could not be collected.
	missing bytes.Buffer
	// err is the first failure to write. Nothing is written after it.
	err error
}

func newArchive(out io.Writer) *archive {
	compressor := gzip.NewWriter(out)
	return &archive{compressor: compressor, files: tar.NewWriter(compressor), secrets: regexp.MustCompile(secretForms)}
}

// collect adds a file with what fetch writes, even if it then fails.
func (a *archive) collect(ctx context.Context, name string, fetch func(context.Context, io.Writer) error) {
	ctx, cancel := context.WithTimeout(ctx, 2*conn.CallTimeout)
	defer cancel()
	var content bytes.Buffer
	if err := fetch(ctx, &content); err != nil {
		a.noteMissing(conn.Named(name, err))
	}
	a.addFile(name, content.Bytes())
}

// addRows collects rows as NAME.json, and returns them.
func addRows[Row any](ctx context.Context, a *archive, name string, fetch func(context.Context) ([]Row, error)) []Row {
	var rows []Row
	a.collect(ctx, name+".json", func(ctx context.Context, out io.Writer) (err error) {
		rows, err = fetch(ctx)
		if len(rows) == 0 {
			return err
		}
		text, encodeErr := json.MarshalIndent(rows, "", "  ")
		fmt.Fprintln(out, printable.JSON(string(text)))
		return errors.Join(err, encodeErr)
	})
	return rows
}

func (a *archive) noteMissing(err error) { fmt.Fprintln(&a.missing, printable.Line(err.Error())) }

// addFile hides the secrets in a file, and adds it unless it is empty.
func (a *archive) addFile(name string, content []byte) {
	content = a.secrets.ReplaceAll(content, []byte("(hidden)"))
	if len(content) == 0 || a.err != nil {
		return
	}
	header := &tar.Header{Name: "keelson-support/" + name, Size: int64(len(content)), Mode: 0o600, ModTime: time.Now()}
	a.err = a.files.WriteHeader(header)
	if a.err != nil {
		return
	}
	_, a.err = a.files.Write(content)
}

// Close adds missing.txt, and ends the archive.
func (a *archive) Close() error {
	a.addFile("missing.txt", a.missing.Bytes())
	if a.err != nil {
		return a.err
	}
	if err := a.files.Close(); err != nil {
		return err
	}
	return a.compressor.Close()
}
