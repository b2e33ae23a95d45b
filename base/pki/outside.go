package pki

import (
	"crypto/tls"
	"crypto/x509"
)

// Outside returns the settings for calling a server of the operator's. It trusts only the given CAs, which are in PEM
// and have been checked with the configuration. With none, it trusts the system's.
func Outside(cas string) *tls.Config {
	secure := &tls.Config{MinVersion: tls.VersionTLS12}
	if cas != "" {
		secure.RootCAs = x509.NewCertPool()
		secure.RootCAs.AppendCertsFromPEM([]byte(cas))
	}
	return secure
}
