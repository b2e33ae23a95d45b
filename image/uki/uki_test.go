package uki_test

import (
	"bytes"
	"testing"

	"github.com/keelson-os/keelson/image/imagetest"
	"github.com/keelson-os/keelson/image/uki"
)

func TestSplittingAndBuildingAgainDropsOnlyTheSignature(t *testing.T) {
	kernel, _ := imagetest.Parts(t)
	signed, err := imagetest.Key(t).Sign(kernel)
	imagetest.Must(t, err)
	stub, sections, err := uki.Split(signed)
	imagetest.Must(t, err)
	again, err := uki.Build(stub, sections...)
	imagetest.Must(t, err)
	if !bytes.Equal(again, kernel) {
		t.Error("the image differs from the unsigned one")
	}
}

func TestAKernelImageNamesItsReleaseAndItsRoot(t *testing.T) {
	kernel, slot := imagetest.Parts(t)
	release, root, err := uki.Describe(bytes.NewReader(kernel))
	imagetest.Must(t, err)
	if release.Version != imagetest.Release().Version || !root.Is(slot) {
		t.Errorf("it names %+v and %v", release, root)
	}
}

func TestOtherFilesAreRefused(t *testing.T) {
	kernel, _ := imagetest.Parts(t)
	for name, file := range map[string][]byte{
		"no program":      []byte("text"),
		"another program": imagetest.Program(t),
		"a cut image":     kernel[:len(imagetest.Program(t))+8],
	} {
		if _, _, err := uki.Describe(bytes.NewReader(file)); err == nil {
			t.Errorf("%s was described", name)
		}
		if _, _, err := uki.Split(file); err == nil {
			t.Errorf("%s was split", name)
		}
	}
}

func TestSectionsThatDoNotFitTheHeaderAreRefused(t *testing.T) {
	if _, err := uki.Build(imagetest.Program(t), make([]uki.Section, 64)...); err == nil {
		t.Error("their headers overwrote the program")
	}
}
