package tpm

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/go-tpm/tpm2"
	"github.com/google/go-tpm/tpm2/transport"
)

// A Clock is a reading of the TPM's own clock, in milliseconds. It runs while the TPM has power. Nobody can set it
// back, but a power cut loses the time since the TPM last saved it.
type Clock uint64

// Add returns the reading after a further time.
func (c Clock) Add(d time.Duration) Clock { return c + Clock(d.Milliseconds()) }

// Sub returns the time from an earlier reading to c.
func (c Clock) Sub(earlier Clock) time.Duration { return time.Duration(c-earlier) * time.Millisecond }

// Clock reads the TPM's clock.
func (d Device) Clock() (Clock, error) {
	t, err := d()
	if err != nil {
		return 0, err
	}
	defer t.Close()
	read, err := tpm2.ReadClock{}.Execute(t)
	if err != nil {
		return 0, fmt.Errorf("read the TPM's clock: %w", err)
	}
	return Clock(read.CurrentTime.ClockInfo.Clock), nil
}

// ErrExpired says that a seal's time is over.
var ErrExpired = errors.New("the time for which the key was sealed is over")

// A deadline is the rule "the clock is below this". It is TPM2_PolicyCounterTimer, which go-tpm lacks: see the TPM 2.0
// Library, part 3, section 23.10.
type deadline Clock

// comparison returns the rule's operand, offset and operation.
func (d deadline) comparison() []byte {
	const clockOffset = 8 // in TPMS_TIME_INFO
	data := binary.BigEndian.AppendUint64(nil, uint64(d))
	data = binary.BigEndian.AppendUint16(data, clockOffset)
	return binary.BigEndian.AppendUint16(data, uint16(tpm2.TPMEOUnsignedLT))
}

func (d deadline) update(policy *tpm2.PolicyCalculator) error {
	arguments := sha256.Sum256(d.comparison())
	return policy.Update(tpm2.TPMCCPolicyCounterTimer, arguments[:])
}

func (d deadline) execute(t transport.TPM, session tpm2.TPMHandle) error {
	const headerSize, codeOffset, operandSize = 10, 6, 8
	body := binary.BigEndian.AppendUint32(nil, uint32(session))
	body = binary.BigEndian.AppendUint16(body, operandSize)
	body = append(body, d.comparison()...)
	header := binary.BigEndian.AppendUint16(nil, uint16(tpm2.TPMSTNoSessions))
	header = binary.BigEndian.AppendUint32(header, uint32(headerSize+len(body)))
	header = binary.BigEndian.AppendUint32(header, uint32(tpm2.TPMCCPolicyCounterTimer))
	reply, err := t.Send(slices.Concat(header, body))
	if err != nil {
		return err
	}
	if len(reply) < headerSize {
		return errors.New("the TPM's reply is too short")
	}
	switch code := tpm2.TPMRC(binary.BigEndian.Uint32(reply[codeOffset:])); code {
	case tpm2.TPMRCSuccess:
		return nil
	case tpm2.TPMRCPolicy:
		return ErrExpired
	default:
		return code
	}
}
