package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
)

// A Certificate is a certificate with its key.
type Certificate struct {
	Certificate *x509.Certificate
	Key         *ecdsa.PrivateKey
	// Chain is presented after it.
	Chain []*x509.Certificate
}

// TLS returns the certificate as crypto/tls takes it.
func (c Certificate) TLS() tls.Certificate {
	return tls.Certificate{
		Certificate: append([][]byte{c.Certificate.Raw}, encode(c.Chain)...),
		PrivateKey:  c.Key,
		Leaf:        c.Certificate,
	}
}

// PEM returns the certificates and the key together. Kept in one file, they are
// replaced in one step, and no reader ever sees halves that do not match.
func (c Certificate) PEM() ([]byte, error) {
	key, err := KeyPEM(c.Key)
	return append(CertificatesPEM(append([]*x509.Certificate{c.Certificate}, c.Chain...)...), key...), err
}

// ParseCertificate is the inverse of [Certificate.PEM].
func ParseCertificate(data []byte) (Certificate, error) {
	pair, err := tls.X509KeyPair(data, data)
	if err != nil {
		return Certificate{}, err
	}
	key, ok := pair.PrivateKey.(*ecdsa.PrivateKey)
	if !ok {
		return Certificate{}, errors.New("the key is not an ECDSA key")
	}
	chain, err := decode(pair.Certificate[1:])
	return Certificate{pair.Leaf, key, chain}, err
}

// ParseCertificates returns the certificates in a PEM text, and skips its other blocks.
func ParseCertificates(text []byte) ([]*x509.Certificate, error) {
	var found [][]byte
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			found = append(found, block.Bytes)
		}
	}
	return decode(found)
}

func decode(list [][]byte) (certificates []*x509.Certificate, err error) {
	for _, der := range list {
		c, err := x509.ParseCertificate(der)
		if err != nil {
			return nil, err
		}
		certificates = append(certificates, c)
	}
	return certificates, nil
}

func encode(certificates []*x509.Certificate) (list [][]byte) {
	for _, c := range certificates {
		list = append(list, c.Raw)
	}
	return list
}

// CertificatesPEM encodes certificates.
func CertificatesPEM(certificates ...*x509.Certificate) (out []byte) {
	for _, c := range certificates {
		out = append(out, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Raw})...)
	}
	return out
}

// KeyPEM encodes a private key, in PKCS #8.
func KeyPEM(key crypto.Signer) ([]byte, error) {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), err
}
