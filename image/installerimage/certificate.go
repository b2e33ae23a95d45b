package installerimage

import (
	"errors"

	"github.com/keelson-os/keelson/image/signing"
	"github.com/keelson-os/keelson/storage/esp"
)

// CertificateFile is the image key's certificate on a stick or a disc. A firmware's menu can add it to db from there.
// Such menus read only FAT, and take DER from a file that ends in .cer.
const CertificateFile = "KEELSON.CER"

// bootFiles returns what firmware finds on a stick or a disc: the program, and the certificate that vouches for it.
func bootFiles(program []byte) ([]esp.File, error) {
	signers, err := signing.Signers(program)
	if err != nil {
		return nil, err
	}
	if len(signers) == 0 {
		return nil, errors.New("the installer is not signed")
	}
	return []esp.File{{Name: esp.Loader, Data: program}, {Name: CertificateFile, Data: signers[0].Raw}}, nil
}
