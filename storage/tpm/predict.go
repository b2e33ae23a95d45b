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
	for _, e := range parsed.Events(register.HashSHA256) {
		if e.Index == bootPCR && e.Type != tcg.NoAction {
			log.events = append(log.events, e)
		}
	}
	if !bytes.Equal(log.State(), state) {
		return BootLog{}, errors.New("the firmware's event log does not agree with the TPM")
	}
	return log, nil
}

// State returns the state that the log leads to.
func (l BootLog) State() BootState {
	state := make(BootState, sha256.Size)
	for _, e := range l.events {
		state = state.extended(e.Digest)
	}
	return state
}

// AfterRestart returns the log of the next boot, and whether that differs. It does if keys were changed in the
// firmware's menu, and the machine went on from there: this boot has then measured both the old keys and the new.
func (l BootLog) AfterRestart() (next BootLog, differs bool) {
	// first has the places of the variables that every boot measures, before the separator.
	first, separated := map[string]int{}, false
	for _, e := range l.events {
		separated = separated || e.Type == tcg.Separator
		name := configuredBy(e)
		at, known := first[name]
		if separated && known && !bytes.Equal(next.events[at].Digest, e.Digest) {
			next.events[at], differs = e, true
			continue
		}
		if !separated && name != "" {
			first[name] = len(next.events)
		}
		next.events = append(next.events, e)
	}
	return next, differs
}

// configuredBy returns the name of the variable whose content an event measures, or "".
func configuredBy(e tcg.Event) string {
	if e.Type != tcg.EFIVariableDriverConfig {
		return ""
	}
	variable, err := tcg.ParseUEFIVariableData(bytes.NewReader(e.Data))
	if err != nil {
		return ""
	}
	return variable.VarName()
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
	if _, differs := l.AfterRestart(); differs {
		return nil, errors.New("the firmware's keys were changed while the machine started; reboot it first")
	}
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
