package pki

import (
	"crypto/tls"
	"crypto/x509"
)

// Outside returns the settings for calling a server of the operator's. It trusts the PEM
// authorities alone, which the configuration has checked, or with none the system's.
func Outside(authorities string) *tls.Config {
	secure := &tls.Config{MinVersion: tls.VersionTLS12}
	if authorities != "" {
		secure.RootCAs = x509.NewCertPool()
		secure.RootCAs.AppendCertsFromPEM([]byte(authorities))
	}
	return secure
}
