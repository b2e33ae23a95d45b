package smart

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
)

// These are commands of ATA, and the features that choose what its command SMART does.
const (
	checkPowerMode = 0xe5
	readLogExt     = 0x2f
	smartCommand   = 0xb0

	smartReadData     = 0xd0
	smartReturnStatus = 0xda
)

const sectorSize = 512

// registers are those of an ATA command or of its result. low, mid and high are the bytes of the address.
type registers struct{ command, feature, count, low, mid, high byte }

func smart(feature byte) registers {
	return registers{command: smartCommand, feature: feature, mid: 0x4f, high: 0xc2}
}

func readATA(send sender, model string, spins bool) (Report, error) {
	power, err := ataResult(send, registers{command: checkPowerMode})
	if err != nil {
		return Report{}, err
	}
	if power.count <= 1 { // the two standby modes
		return Report{Health: Asleep}, nil
	}
	verdict, err := ataResult(send, smart(smartReturnStatus))
	if err != nil {
		return Report{}, err
	}
	r := Report{Health: Unknown}
	switch [2]byte{verdict.mid, verdict.high} {
	case [2]byte{0x4f, 0xc2}:
		r.Health = OK
	case [2]byte{0xf4, 0x2c}:
		r.note(Failing, "it predicts its own failure")
	}
	table, _ := ataSector(send, smart(smartReadData)) // the verdict stands without it
	attributes := parseAttributes(table)
	r.Celsius = attributes.celsius()
	if spins {
		if count := attributes.unreadableSectors(); count > 0 {
			r.note(Warning, fmt.Sprintf("it cannot read %d of its sectors", count))
		}
	} else if wear, ok := standardWear(send, model); ok {
		r.setWear(wear)
	} else if wear, ok := attributes.wear(model); ok {
		r.setWear(wear)
	}
	return r, nil
}

// passThrough wraps a command in SCSI's ATA PASS-THROUGH (16), as the standard SAT defines it.
func passThrough(r registers, protocol, flags byte) []byte {
	command := []byte{
		0x85, protocol << 1, flags,
		0, r.feature, 0, r.count, 0, r.low, 0, r.mid, 0, r.high,
		0, r.command, 0,
	}
	if r.command == readLogExt {
		command[1] |= 1 // it has 48-bit registers
	}
	return command
}

// ataSector runs a command that returns one sector.
func ataSector(send sender, r registers) ([]byte, error) {
	const dataIn, sectorsFromDevice = 4, 0x0e
	r.count = 1
	return send.fetch(passThrough(r, dataIn, sectorsFromDevice), sectorSize)
}

// ataResult runs a command that answers in its registers, which come back as sense data.
func ataResult(send sender, r registers) (registers, error) {
	const noData, returnRegisters = 3, 0x20
	sense, err := send(passThrough(r, noData, returnRegisters), nil)
	if err != nil {
		return registers{}, err
	}
	const failed = 0x21 // the bits of the status for an error and for a fault
	if d := statusDescriptor(sense); d != nil && d[13]&failed == 0 {
		return registers{count: d[5], mid: d[9], high: d[11]}, nil
	}
	const hasRegisters = 0x001d
	if !hasDescriptors(sense) && senseCode(sense) == hasRegisters && sense[4]&failed == 0 {
		return registers{count: sense[6], mid: sense[10], high: sense[11]}, nil
	}
	return registers{}, errRefused
}

// statusDescriptor returns the descriptor "ATA Status Return", or nil.
func statusDescriptor(sense []byte) []byte {
	if !hasDescriptors(sense) {
		return nil
	}
	const kind, size = 0x09, 14
	for rest := sense[8:]; len(rest) >= size; rest = rest[min(2+int(rest[1]), len(rest)):] {
		if rest[0] == kind {
			return rest[:size]
		}
	}
	return nil
}

// standardWear returns the "Percentage Used Endurance Indicator" of the log of device statistics.
func standardWear(send sender, model string) (percent int, ok bool) {
	// This one locks up when its log directory is read. The kernel knows that, but does not filter our commands.
	if strings.HasPrefix(model, "SATADOM-ML 3ME") {
		return 0, false
	}
	const statistics, solidState = 0x04, 7
	directory, err := ataSector(send, registers{command: readLogExt})
	if err != nil || binary.LittleEndian.Uint16(directory[2*statistics:]) <= solidState {
		return 0, false
	}
	page, err := ataSector(send, registers{command: readLogExt, low: statistics, mid: solidState})
	const supportedAndValid = 0xc0
	if err != nil || page[2] != solidState || page[15]&supportedAndValid != supportedAndValid {
		return 0, false
	}
	return int(page[8]), true
}

// attributes are SMART's, by ID. No standard defines them, so only those are used on which makers agree.
type attributes map[byte]attribute

type attribute struct {
	// normalised counts down, mostly from 100.
	normalised byte
	raw        uint16
}

func parseAttributes(table []byte) attributes {
	all := attributes{}
	if len(table) != sectorSize {
		return all
	}
	const count, size = 30, 12
	for entry := range slices.Chunk(table[2:2+count*size], size) {
		all[entry[0]] = attribute{normalised: entry[3], raw: binary.LittleEndian.Uint16(entry[5:])}
	}
	return all
}

func (a attributes) celsius() *int {
	const temperature, airflowTemperature = 194, 190
	for _, id := range []byte{temperature, airflowTemperature} {
		if degrees := int(a[id].raw & 0xff); 0 < degrees && degrees < 128 {
			return &degrees
		}
	}
	return nil
}

// unreadableSectors is for a hard disk. Some SSDs count other things under these IDs.
func (a attributes) unreadableSectors() uint16 {
	const pending, uncorrectable = 197, 198
	return max(a[pending].raw, a[uncorrectable].raw)
}

// wear is for an SSD without the standard indicator. Each maker counts the life that is left under an ID of its own.
func (a attributes) wear(model string) (percent int, ok bool) {
	makers := map[string]byte{"SAMSUNG": 177, "INTEL": 233, "CRUCIAL": 202, "CT": 202, "MICRON": 202, "KINGSTON": 231}
	for prefix, id := range makers {
		left, has := a[id]
		if has && strings.HasPrefix(strings.ToUpper(model), prefix) && 1 <= left.normalised && left.normalised <= 100 {
			return 100 - int(left.normalised), true
		}
	}
	return 0, false
}
