package smart

import (
	"encoding/binary"
	"fmt"
	"slices"
)

// These are pages of LOG SENSE, in SCSI's standards SPC and SBC.
const (
	supportedPages = 0x00
	solidStatePage = 0x11
	exceptionsPage = 0x2f
)

// readSCSI asks only for the pages that the disk lists.
func readSCSI(send sender) (Report, error) {
	const requestSense, senseSize = 0x03, 252
	state, err := send.fetch([]byte{requestSense, 0, 0, 0, senseSize, 0}, senseSize)
	if err != nil {
		return Report{}, err
	}
	if isStandby(state) {
		return Report{Health: Asleep}, nil
	}
	pages, err := logPage(send, supportedPages)
	if err != nil {
		return Report{}, err
	}
	r := Report{Health: Unknown}
	if slices.Contains(pages, exceptionsPage) {
		page, err := logPage(send, exceptionsPage)
		if err != nil {
			return Report{}, err
		}
		r.addException(parameter(page, 0))
	}
	if slices.Contains(pages, solidStatePage) {
		page, _ := logPage(send, solidStatePage) // the verdict stands without it
		if endurance := parameter(page, 1); len(endurance) >= 4 {
			r.setWear(int(endurance[3]))
		}
	}
	return r, nil
}

// addException takes a sense code, its qualifier and the temperature.
func (r *Report) addException(exception []byte) {
	if len(exception) < 2 {
		return
	}
	const failurePredicted, noTemperature = 0x5d, 0xff
	switch code := fmt.Sprintf("(code %02x/%02x)", exception[0], exception[1]); exception[0] {
	case 0:
		r.Health = OK
	case failurePredicted:
		r.note(Failing, "it predicts its own failure "+code)
	default:
		r.note(Warning, "it reports a warning "+code)
	}
	if len(exception) > 2 && exception[2] != 0 && exception[2] != noTemperature {
		r.Celsius = new(int(exception[2]))
	}
}

// senseCode returns the additional sense code and its qualifier, as one number.
func senseCode(sense []byte) uint16 {
	switch {
	case hasDescriptors(sense):
		return binary.BigEndian.Uint16(sense[2:])
	case len(sense) >= 14:
		return binary.BigEndian.Uint16(sense[12:])
	}
	return 0
}

// hasDescriptors tells the newer of the two formats of sense data from the fixed one.
func hasDescriptors(sense []byte) bool { return len(sense) >= 8 && sense[0]&0x7e == 0x72 }

// isStandby reports whether a disk is stopped, or in one of the standby conditions, by a timer or by a command.
func isStandby(sense []byte) bool {
	return slices.Contains([]uint16{0x0402, 0x0411, 0x5e02, 0x5e04, 0x5e09, 0x5e0a}, senseCode(sense))
}

// logPage returns a page without its header.
func logPage(send sender, page byte) ([]byte, error) {
	const logSense, cumulative, size = 0x4d, 0x40, 252
	data, err := send.fetch([]byte{logSense, 0, cumulative | page, 0, 0, 0, 0, 0, size, 0}, size)
	if err != nil {
		return nil, err
	}
	if data[0]&0x3f != page {
		return nil, errRefused
	}
	return data[4:min(4+int(binary.BigEndian.Uint16(data[2:])), size)], nil
}

// parameter returns the value of one of a page's parameters, or nil.
func parameter(page []byte, code uint16) []byte {
	for len(page) >= 4 {
		end := min(4+int(page[3]), len(page))
		if binary.BigEndian.Uint16(page) == code {
			return page[4:end]
		}
		page = page[end:]
	}
	return nil
}
