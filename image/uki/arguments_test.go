package uki_test

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/image/imagetest"
	"github.com/keelson-os/keelson/image/signing"
	"github.com/keelson-os/keelson/image/uki"
)

// withLine returns a kernel image whose command line has been edited by hand.
func withLine(t *testing.T, before, after string) []byte {
	t.Helper()
	kernel, _ := imagetest.Parts(t)
	return imagetest.Edited(t, kernel, uki.CommandLine, func(line []byte) []byte {
		return []byte(before + string(line) + after)
	})
}

func lineOf(t *testing.T, image []byte) (line string) {
	t.Helper()
	imagetest.Edited(t, image, uki.CommandLine, func(data []byte) []byte {
		line = string(data)
		return data
	})
	return line
}

func TestArgumentsReplaceThoseAddedBeforeAndTheSerialConsole(t *testing.T) {
	built := withLine(t, "console=tty0 console=ttyS0,115200 ", "")
	image := built
	for _, c := range []struct {
		arguments []string
		begins    string
	}{
		{[]string{"console=ttyS1,9600", `acpi_osi="Windows 2020"`}, "console=tty0 quiet keelson.root="},
		{[]string{"hugepages=4"}, "console=tty0 console=ttyS0,115200 quiet keelson.root="},
	} {
		var err error
		image, err = uki.WithArguments(image, c.arguments)
		imagetest.Must(t, err)
		line := lineOf(t, image)
		if !strings.HasPrefix(line, c.begins) || !strings.HasSuffix(line, " "+strings.Join(c.arguments, " ")) {
			t.Errorf("the line is %s", line)
		}
		if got, err := uki.Arguments(bytes.NewReader(image)); err != nil || !slices.Equal(got, c.arguments) {
			t.Errorf("its arguments are %q: %v", got, err)
		}
		_, _, err = uki.Describe(bytes.NewReader(image))
		imagetest.Must(t, err)
	}
	if bare, err := uki.WithArguments(image, nil); err != nil || !bytes.Equal(bare, built) {
		t.Errorf("without arguments it is not the image that was built: %v", err)
	}
}

func TestNoImageThatCouldStartAnotherInitIsMadeOrSigned(t *testing.T) {
	kernel, _ := imagetest.Parts(t)
	if _, err := uki.WithArguments(kernel, []string{"rdinit=/bin/sh"}); err == nil {
		t.Error("the argument was added")
	}
	stub, sections, err := uki.Split(kernel)
	imagetest.Must(t, err)
	twoLines, err := uki.Build(stub, append(sections, uki.Section{Name: uki.CommandLine, Data: []byte("rdinit=/x")})...)
	imagetest.Must(t, err)
	key := imagetest.Key(t)
	for name, image := range map[string][]byte{
		"before the root":  withLine(t, "rdinit=/x ", ""),
		"after the root":   withLine(t, "", ` "rdinit=/x"`),
		"in the root":      withLine(t, "", "\xa0rdinit=/x"),
		"a second root":    withLine(t, "", " keelson.root=00"),
		"a line cut short": withLine(t, strings.Repeat("a ", 1024), ""),
		"a second line":    twoLines,
	} {
		if _, err := uki.Sign(image, key); err == nil {
			t.Errorf("%s: it was signed", name)
		}
	}
}

func TestTheCarriedLoaderIsSignedByTheImagesKeyAlone(t *testing.T) {
	image, _ := imagetest.Parts(t)
	for range 2 { // the second key is the one after a rotation
		key := imagetest.Key(t)
		signed, err := uki.Sign(image, key)
		imagetest.Must(t, err)
		loader, err := uki.CarriedLoader(bytes.NewReader(signed))
		imagetest.Must(t, err)
		for name, program := range map[string][]byte{"the loader": loader, "the image": signed} {
			signers, err := signing.Signers(program)
			if err != nil || len(signers) != 1 || !signers[0].Equal(key.Certificate) {
				t.Errorf("%s has %d signers: %v", name, len(signers), err)
			}
		}
		if image, err = uki.Sign(signed, key); err != nil || !bytes.Equal(image, signed) {
			t.Fatalf("signing again has changed it: %v", err)
		}
	}
}
