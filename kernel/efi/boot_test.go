package efi

import (
	"bytes"
	"encoding/hex"
	"io/fs"
	"testing"

	"github.com/google/uuid"
)

func TestAnOptionIsEncodedAsTheSpecificationSays(t *testing.T) {
	option := Option{
		Title:  "K",
		File:   "/a",
		Number: 1,
		Start:  0x800,
		Size:   0x100000,
		GUID:   uuid.MustParse("00112233-4455-6677-8899-aabbccddeeff"),
	}
	want := "01000000" + "3800" + "4b000000" + // active, the path's length, the title
		"04012a00" + "01000000" + "0008000000000000" + "0000100000000000" + // the partition
		"33221100554477668899aabbccddeeff" + "0202" +
		"04040a00" + "5c0061000000" + // the file
		"7fff0400"
	if got := hex.EncodeToString(option.encode()); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestAnOptionReplacesItsNamesakeOrTakesAFreeNumber(t *testing.T) {
	for name, c := range map[string]struct {
		menu map[int]string
		want int
	}{
		"an empty menu":          {nil, 0},
		"a gap":                  {map[int]string{0: "PXE", 2: "Shell"}, 1},
		"a namesake after a gap": {map[int]string{0: "PXE", 5: "Keelson"}, 5},
		"a longer title":         {map[int]string{0: "Keelson installer"}, 1},
	} {
		menu := map[Variable][]byte{}
		for n, title := range c.menu {
			menu[optionVariable(n)] = Option{Title: title}.encode()
		}
		got, err := chooseNumber("Keelson", func(v Variable) ([]byte, error) {
			if menu[v] == nil {
				return nil, fs.ErrNotExist
			}
			return menu[v], nil
		})
		if err != nil || got != c.want {
			t.Errorf("%s: got %d, want %d: %v", name, got, c.want, err)
		}
	}
}

func TestAFullBootMenuIsNotOverwritten(t *testing.T) {
	taken := func(Variable) ([]byte, error) { return Option{Title: "other"}.encode(), nil }
	if n, err := chooseNumber("Keelson", taken); err == nil {
		t.Errorf("it takes number %d", n)
	}
}

func TestTheOtherOptionsKeepTheirOrder(t *testing.T) {
	got := moveToFront([]byte{1, 0, 7, 0, 0, 7}, []byte{7, 0})
	if want := []byte{7, 0, 1, 0, 0, 7}; !bytes.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
