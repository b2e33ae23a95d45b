package builder

import (
	"encoding/binary"
	"errors"
	"fmt"
	"path"
)

// microcodeDir is where the kernel looks before it starts the other CPUs. That works only because the initramfs is not
// compressed.
const microcodeDir = "kernel/x86/microcode/"

func (b *Builder) addMicrocode(t *tree) error {
	intel, err := b.intelMicrocode(t)
	if err != nil {
		return err
	}
	var amd []byte
	for _, name := range b.firmwareFiles("amd-ucode/") {
		if path.Ext(name) == ".bin" {
			amd = append(amd, t.fromDebian(name)...)
		}
	}
	if len(intel) == 0 || len(amd) == 0 {
		return errors.New("the packages lack the microcode for Intel's processors or for AMD's")
	}
	t.file(microcodeDir+"GenuineIntel.bin", intel)
	t.file(microcodeDir+"AuthenticAMD.bin", amd)
	return nil
}

// intelMicrocode returns each update once. Debian repeats an update in the file of every processor that it lists, and
// those copies are nearly a third of the whole.
func (b *Builder) intelMicrocode(t *tree) ([]byte, error) {
	var all []byte
	seen := map[string]bool{}
	for _, name := range b.firmwareFiles("intel-ucode/") {
		for rest := t.fromDebian(name); len(rest) > 0; {
			size, ok := intelUpdateSize(rest)
			if !ok {
				return nil, fmt.Errorf("%s is not a series of microcode updates", name)
			}
			if update := string(rest[:size]); !seen[update] {
				seen[update] = true
				all = append(all, update...)
			}
			rest = rest[size:]
		}
	}
	return all, nil
}

// intelUpdateSize reads the header of the first update, as volume 3 of Intel's manual describes it.
func intelUpdateSize(data []byte) (size int, ok bool) {
	const headerSize, dataSizeAt, totalSizeAt, oldestSize = 48, 28, 32, 2048
	if len(data) < headerSize || binary.LittleEndian.Uint32(data) != 1 {
		return 0, false
	}
	size = int(binary.LittleEndian.Uint32(data[totalSizeAt:]))
	if binary.LittleEndian.Uint32(data[dataSizeAt:]) == 0 {
		size = oldestSize
	}
	return size, size >= headerSize && size <= len(data)
}
