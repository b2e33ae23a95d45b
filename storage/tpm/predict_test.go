package tpm

import (
	"bytes"
	"crypto/sha256"
	"strings"
	"testing"

	"github.com/google/go-eventlog/register"
	"github.com/google/go-eventlog/tcg"
	"github.com/google/go-eventlog/testdata"
)

// That a prediction comes true is shown under QEMU. This is a log of other firmware, with Secure Boot on.
func TestAPredictionChangesWithWhatIsMeasured(t *testing.T) {
	parsed, err := tcg.ParseEventLog(testdata.Rhel8EventLog, tcg.ParseOpts{})
	if err != nil {
		t.Fatal(err)
	}
	state, same := make(BootState, sha256.Size), Boot{Variables: map[string][]byte{}}
	for _, e := range parsed.Events(register.HashSHA256) {
		if e.Index != bootPCR {
			continue
		}
		state = state.extended(e.Digest)
		switch v, _ := tcg.ParseUEFIVariableData(bytes.NewReader(e.Data)); {
		case e.Type == tcg.EFIVariableDriverConfig:
			same.Variables[v.VarName()] = v.VariableData
		case e.Type == tcg.EFIVariableAuthority && v.VarName() == "db":
			same.DBEntries = [][]byte{v.VariableData, v.VariableData}
		}
	}
	same.Replaces = func(entry []byte) bool { return bytes.Equal(entry, same.DBEntries[0]) }
	if _, err := ParseBootLog(testdata.Rhel8EventLog, make(BootState, sha256.Size)); err == nil {
		t.Error("a log that is not the TPM's is believed")
	}
	log, err := ParseBootLog(testdata.Rhel8EventLog, state)
	if err != nil {
		t.Fatal(err)
	}
	if got, err := log.Predict(same); err != nil || !bytes.Equal(got, state) {
		t.Errorf("the same boot ends in %x, and not in %x: %v", got, state, err)
	}
	otherDB, twoKeys, unknownKey := same, same, same
	otherDB.Variables = map[string][]byte{"db": []byte("other")}
	twoKeys.DBEntries = [][]byte{same.DBEntries[0], []byte("other")}
	for name, boot := range map[string]Boot{"another db": otherDB, "two keys": twoKeys} {
		if got, err := log.Predict(boot); err != nil || bytes.Equal(got, state) {
			t.Errorf("with %s it ends in the same state: %v", name, err)
		}
	}
	unknownKey.Replaces = func([]byte) bool { return false }
	if _, err := log.Predict(unknownKey); err == nil || !strings.Contains(err.Error(), "which key") {
		t.Errorf("with none of its keys in the log: %v", err)
	}
}
