package iscsi

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"github.com/keelson-os/keelson/base/atomicfile"
)

// defaults is the first iscsid.conf, which some drivers read or edit. The kubelet and the drivers log in to targets
// themselves, and only where a pod needs them.
const defaults = "node.startup = manual\n"

// nameFor is the same for as long as the node is. Targets learn the name, so it does not give the machine ID away.
func nameFor(machineID string) string {
	return fmt.Sprintf("iqn.2026-01.io.keelson:%.12x", sha256.Sum256([]byte("iSCSI initiator "+machineID)))
}

var nameLine = regexp.MustCompile(`(?m)^\s*InitiatorName\s*=\s*([[:graph:]]{1,223})`)

// ensureSettings writes the files that are missing, and returns the initiator's name. It keeps what an operator or a
// driver has written.
func ensureSettings(dir, machineID string) (string, error) {
	if _, err := ensureFile(filepath.Join(dir, "iscsid.conf"), defaults); err != nil {
		return "", err
	}
	file := filepath.Join(dir, "initiatorname.iscsi")
	text, err := ensureFile(file, "InitiatorName="+nameFor(machineID)+"\n")
	if err != nil {
		return "", err
	}
	if line := nameLine.FindSubmatch(text); line != nil {
		return string(line[1]), nil
	}
	return file + " names no initiator; remove it and restart this service", nil
}

// ensureFile returns a file's content. It fills one that is empty, as a pod's hostPath may leave it.
func ensureFile(path, content string) ([]byte, error) {
	text, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if len(bytes.TrimSpace(text)) > 0 {
		return text, nil
	}
	return []byte(content), atomicfile.WriteFile(path, []byte(content), 0o644)
}
