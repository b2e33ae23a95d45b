// Configgen writes what follows from the configuration's types and from upstream's components: the JSON
// Schema, the reference page, and the names that upstream takes. It runs at the top of the repository,
// and writes under the folder that its argument names.
package main

import (
	"encoding/json"
	"errors"
	"log"
	"os"
	"path/filepath"

	"github.com/keelson-os/keelson/durable"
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
	docs, err1 := readComments("api/config")
	names, err2 := catalogue.Read()
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	schema, err1 := json.Marshal(docs.root())
	listed, err2 := json.MarshalIndent(names, "", " ")
	write := func(name string, data []byte) error {
		return durable.WriteFile(filepath.Join(dir, name), append(data, '\n'), 0o644)
	}
	return errors.Join(err1, err2, write("api/config/schema.gen.json", schema), write("api/config/upstream.gen.json", listed), write("docs/reference.md", docs.reference()))
}
