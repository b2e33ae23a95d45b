package signing_test

import (
	"bytes"
	"encoding/binary"
	"encoding/pem"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/keelson-os/keelson/image/imagetest"
	"github.com/keelson-os/keelson/image/signing"
)

func TestSbverifyTakesTheSignatureAndOnlyTheRightDatabaseDoes(t *testing.T) {
	key, other := imagetest.Key(t), imagetest.Key(t)
	kernel, _ := imagetest.Parts(t)
	signed, err := key.Sign(kernel)
	imagetest.Must(t, err)
	program, certificate := filepath.Join(t.TempDir(), "signed"), filepath.Join(t.TempDir(), "pem")
	encoded := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: key.Certificate.Raw})
	imagetest.Must(t, os.WriteFile(program, signed, 0o600))
	imagetest.Must(t, os.WriteFile(certificate, encoded, 0o600))
	out, err := exec.CommandContext(t.Context(), "sbverify", "--cert", certificate, program).CombinedOutput()
	if err != nil {
		t.Errorf("%v: %s", err, out)
	}
	database := func(settings []signing.Setting, err error) []byte {
		imagetest.Must(t, err)
		const timeSize = 16
		return settings[0].Data[timeSize+binary.LittleEndian.Uint32(settings[0].Data[timeSize:]):]
	}
	imagetest.Must(t, signing.CheckTrusted(signed, database(key.Enrolment())))
	imagetest.Must(t, signing.CheckTrusted(signed, database(other.Enrolment(key.Certificate))))
	if signing.CheckTrusted(signed, database(other.Enrolment())) == nil ||
		signing.CheckTrusted(kernel, database(key.Enrolment())) == nil {
		t.Error("a program is trusted that the database's key did not sign")
	}
}

func TestAKeyAlwaysGetsTheSameCertificate(t *testing.T) {
	key := imagetest.Key(t)
	again, err := signing.SelfCertified(key.PrivateKey)
	if err != nil || !bytes.Equal(again.Certificate.Raw, key.Certificate.Raw) {
		t.Errorf("it differs: %v", err)
	}
}
