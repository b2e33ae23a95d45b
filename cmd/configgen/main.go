// Configgen writes the files that follow from the code: the configuration's JSON Schema and reference page, the
// flags and feature gates that the linked Kubernetes accepts, and the page of reason codes.
//
// It runs at the top of the repository, and writes under the directory that its argument names.
package main

import (
	"encoding/json"
	"log"
	"os"
	"path/filepath"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/kubernetes/catalogue"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: configgen DIRECTORY")
	}
	if err := run(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func run(dir string) error {
	docs, err := readComments("api/config")
	if err != nil {
		return err
	}
	names, err := catalogue.Read()
	if err != nil {
		return err
	}
	schema, err := json.Marshal(rootSchema(docs))
	if err != nil {
		return err
	}
	listed, err := json.MarshalIndent(names, "", " ")
	if err != nil {
		return err
	}
	files := map[string][]byte{
		"api/config/schema.gen.json":   schema,
		"api/config/upstream.gen.json": listed,
		"docs/reference.md":            referencePage(docs),
		"docs/reasons.md":              reasonsPage(reason.Catalog()),
	}
	for name, data := range files {
		if err := atomicfile.WriteFile(filepath.Join(dir, name), append(data, '\n'), 0o644); err != nil {
			return err
		}
	}
	return nil
}
