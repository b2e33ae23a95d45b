// Configgen writes what follows from the configuration's types and from upstream's components: the JSON
// Schema, the reference page, and the names that upstream takes. It runs at the top of the repository,
// and writes under the folder that its argument names.
package main

import (
	"encoding/json"
	"log"
	"os"
	"path/filepath"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/kubernetes/catalogue"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: configgen FOLDER")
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
	schema, err := json.Marshal(docs.root())
	if err != nil {
		return err
	}
	listed, err := json.MarshalIndent(names, "", " ")
	if err != nil {
		return err
	}
	for name, data := range map[string][]byte{
		"api/config/schema.gen.json":   schema,
		"api/config/upstream.gen.json": listed,
		"docs/reference.md":            docs.reference(),
	} {
		if err := atomicfile.WriteFile(filepath.Join(dir, name), append(data, '\n'), 0o644); err != nil {
			return err
		}
	}
	return nil
}
