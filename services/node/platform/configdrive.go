package platform

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"

	"github.com/keelson-os/keelson/api/textfile"
	"github.com/keelson-os/keelson/network/cloudinit"
)

// A config drive is OpenStack's format, which other hypervisors write too.
const (
	configDriveLabel  = "config-2"
	openStackMetaData = "openstack/latest/meta_data.json"
	openStackUserData = "openstack/latest/user_data"
)

type openStackMeta struct {
	UUID     string `json:"uuid"`
	Name     string `json:"name"`
	Hostname string `json:"hostname"`
	Zone     string `json:"availability_zone"`
	// Interfaces leads to a file in Debian's format.
	Interfaces struct {
		Path string `json:"content_path"`
	} `json:"network_config"`
}

func readOpenStackMeta(files cloudFiles) (meta openStackMeta, err error) {
	data, err := files(openStackMetaData)
	if err != nil {
		return meta, err
	}
	if data, err = textfile.Decode(data); err == nil {
		err = json.Unmarshal(data, &meta)
	}
	if err != nil {
		return meta, fmt.Errorf("read %s: %w", openStackMetaData, err)
	}
	return meta, nil
}

// isOpenStack goes by the machine's ID, in place of which Proxmox writes a SHA-1 of its other files.
func (meta openStackMeta) isOpenStack() bool {
	return regexp.MustCompile(`^(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`).MatchString(meta.UUID)
}

// readNovaMeta returns [fs.ErrNotExist] for another hypervisor's.
func readNovaMeta(files cloudFiles) (openStackMeta, error) {
	meta, err := readOpenStackMeta(files)
	if err == nil && !meta.isOpenStack() {
		return meta, fmt.Errorf("look for a UUID in %s: %w", openStackMetaData, fs.ErrNotExist)
	}
	return meta, err
}

// readNetwork prefers network_data.json, which says more than the older file.
func (meta openStackMeta) readNetwork(files cloudFiles, into *Instance) error {
	name, parse := "openstack/latest/network_data.json", cloudinit.ParseOpenStack
	data, err := files(name)
	if errors.Is(err, fs.ErrNotExist) && meta.Interfaces.Path != "" {
		name, parse = path.Join("openstack", path.Clean("/"+meta.Interfaces.Path)), cloudinit.ParseInterfaces
		data, err = files(name)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil {
		into.takeNetwork(name, data, parse)
	}
	return err
}
