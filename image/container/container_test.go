package container

import (
	"archive/tar"
	"bytes"
	"fmt"
	"slices"
	"testing"
)

func TestALayerHasEachDirectoryBeforeItsContent(t *testing.T) {
	files := Files{"usr/bin/sh": Regular(0o755, []byte("sh")), "bin": Link("usr/bin"), "usr": Dir(0o700)}
	layer, err := files.Layer()
	if err != nil {
		t.Fatal(err)
	}
	content, err := layer.Uncompressed()
	if err != nil {
		t.Fatal(err)
	}
	defer content.Close()
	var got []string
	archive := tar.NewReader(content)
	for header, err := archive.Next(); err == nil; header, err = archive.Next() {
		got = append(got, fmt.Sprint(header.FileInfo().Mode(), " ", header.Name))
	}
	want := []string{"Lrwxrwxrwx bin", "drwx------ usr", "drwxr-xr-x usr/bin", "-rwxr-xr-x usr/bin/sh"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTheSameSpecGivesTheSameArchive(t *testing.T) {
	spec := Spec{Programs: map[string][]byte{"a": {1}, "b": {2}, "c/d": {3}}, Links: map[string]string{"e": "a"}}
	var last []byte
	for range 5 {
		archive, err := spec.Archive("keelson.local/test:1")
		if err != nil {
			t.Fatal(err)
		}
		if last != nil && !bytes.Equal(archive, last) {
			t.Fatal("two archives differ")
		}
		last = archive
	}
}
