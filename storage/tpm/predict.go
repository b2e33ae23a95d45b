package tpm

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/google/go-eventlog/register"
	"github.com/google/go-eventlog/tcg"
)

// A BootLog is what the firmware measured into PCR 7 in this boot. From it, the state of another boot can be predicted.
// The events are those of the TCG's PC Client Platform Firmware Profile, section 3.3.4.8.
type BootLog struct{ events []tcg.Event }

// ParseBootLog reads the firmware's event log, and checks that it leads to the state of this boot.
func ParseBootLog(data []byte, state BootState) (BootLog, error) {
	parsed, err := tcg.ParseEventLog(data, tcg.ParseOpts{AllowPadding: true})
	if err != nil {
		return BootLog{}, fmt.Errorf("read the firmware's event log: %w", err)
	}
	var log BootLog
	replayed := make(BootState, sha256.Size)
	for _, e := range parsed.Events(register.HashSHA256) {
		if e.Index == bootPCR && e.Type != tcg.NoAction {
			log.events = append(log.events, e)
			replayed = replayed.extended(e.Digest)
		}
	}
	if !bytes.Equal(replayed, state) {
		return BootLog{}, errors.New("the firmware's event log does not agree with the TPM")
	}
	return log, nil
}

// extended returns the PCR's value after it has measured a digest.
func (s BootState) extended(digest []byte) BootState {
	sum := sha256.Sum256(slices.Concat(s, digest))
	return sum[:]
}

// A Boot is how another boot differs from the one in a log.
type Boot struct {
	// Variables has the content of PK, KEK and db, by those names.
	Variables map[string][]byte
	// DBEntries are the entries of db that vouch for the loader and the kernel image, in that order. Each is an
	// EFI_SIGNATURE_DATA. There are none without Secure Boot.
	DBEntries [][]byte
	// Replaces reports whether an entry may have vouched for those two files in the logged boot.
	Replaces func(entry []byte) bool
}

// Predict returns the state that another boot ends in.
func (l BootLog) Predict(boot Boot) (BootState, error) {
	state := make(BootState, sha256.Size)
	// An entry of db is measured once, however many programs it vouches for.
	pending := slices.CompactFunc(slices.Clone(boot.DBEntries), bytes.Equal)
	for _, e := range l.events {
		if e.Type != tcg.EFIVariableDriverConfig && e.Type != tcg.EFIVariableAuthority {
			state = state.extended(e.Digest)
			continue
		}
		variable, err := tcg.ParseUEFIVariableData(bytes.NewReader(e.Data))
		if err != nil {
			return nil, fmt.Errorf("read the firmware's event log: %w", err)
		}
		var contents [][]byte
		content, isReplaced := boot.Variables[variable.VarName()]
		switch {
		case isReplaced && e.Type == tcg.EFIVariableDriverConfig:
			contents = [][]byte{content}
		case e.Type == tcg.EFIVariableAuthority && variable.VarName() == "db" && boot.Replaces(variable.VariableData):
			contents, pending = pending, nil
		default:
			state = state.extended(e.Digest)
			continue
		}
		state, err = state.withVariable(e.Digest, variable, contents)
		if err != nil {
			return nil, err
		}
	}
	if len(pending) > 0 {
		return nil, errors.New("the firmware's event log does not say which key vouched for the boot files")
	}
	return state, nil
}

// withVariable measures a variable once with each of the contents, in place of the event with the logged digest.
func (s BootState) withVariable(logged []byte, v tcg.UEFIVariableData, contents [][]byte) (BootState, error) {
	computed, err := variableDigest(v, v.VariableData)
	if err != nil || !bytes.Equal(computed, logged) {
		return nil, fmt.Errorf("the firmware does not measure %s as the specification says", v.VarName())
	}
	for _, content := range contents {
		digest, err := variableDigest(v, content)
		if err != nil {
			return nil, err
		}
		s = s.extended(digest)
	}
	return s, nil
}

// variableDigest returns what the firmware would measure for a variable with that content.
func variableDigest(v tcg.UEFIVariableData, content []byte) ([]byte, error) {
	v.VariableData = content
	encoded, err := v.Encode()
	if err != nil {
		return nil, err
	}
	sum := sha256.Sum256(encoded)
	return sum[:], nil
}
