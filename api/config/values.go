package config

import (
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// An Object is JSON whose fields are upstream's to define.
type Object map[string]json.RawMessage

// A Duration is written as Go writes one, and may begin with days.
type Duration time.Duration

// MarshalText implements [encoding.TextMarshaler].
func (d Duration) MarshalText() ([]byte, error) { return []byte(time.Duration(d).String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (d *Duration) UnmarshalText(data []byte) error {
	text := string(data)
	if days, rest, ok := strings.Cut(text, "d"); ok {
		if count, err := strconv.ParseFloat(days, 64); err == nil {
			text = strconv.FormatFloat(24*count, 'f', -1, 64) + "h" + rest
		}
	}
	parsed, err := time.ParseDuration(text)
	if err != nil {
		return errors.New("use a duration such as 90s, 15m, 12h or 7d")
	}
	*d = Duration(parsed)
	return nil
}

var (
	namePattern = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)
	hostPattern = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9.-]{0,251}[a-zA-Z0-9])?(:[0-9]{1,5})?$`)
)

// CheckName reports whether name can name a cluster or a node.
func CheckName(name string) error {
	if !namePattern.MatchString(name) {
		return fmt.Errorf("%q is not a valid name: use 1 to 63 lower-case letters, digits and inner hyphens", name)
	}
	return nil
}

func checkHost(host string) error {
	if !hostPattern.MatchString(host) {
		return fmt.Errorf("%q is not a host name with an optional port", host)
	}
	return nil
}

func checkDomain(name string) error {
	isInvalid := func(label string) bool { return CheckName(label) != nil }
	if len(name) > 253 || slices.ContainsFunc(strings.Split(name, "."), isInvalid) {
		return fmt.Errorf("%q is not a domain name in lower case", name)
	}
	return nil
}

// checkPattern returns an error unless the whole text matches. It compiles the pattern each time, so that a
// boot compiles only those that its configuration needs.
func checkPattern(text, pattern, what string) error {
	if !regexp.MustCompile("^(" + pattern + ")$").MatchString(text) {
		return fmt.Errorf("%.300q is not %s", text, what)
	}
	return nil
}

// checkURL never quotes a URL that may hold a password.
func checkURL(text string, schemes ...string) error {
	u, err := url.Parse(text)
	switch {
	case strings.Contains(text, "@"):
		return errors.New("the URL must not hold a user or a password")
	case err != nil || u.Hostname() == "" || !slices.Contains(schemes, u.Scheme):
		return fmt.Errorf("%q is not a URL that begins with %s://", text, strings.Join(schemes, ":// or "))
	}
	return nil
}

func checkCAs(pem string) error {
	if pem != "" && !x509.NewCertPool().AppendCertsFromPEM([]byte(pem)) {
		return errors.New("it holds no PEM certificate")
	}
	return nil
}

func parseAddress(text string) (netip.Addr, error) {
	address, err := netip.ParseAddr(text)
	if err != nil || address.Zone() != "" || address.Is4In6() {
		return netip.Addr{}, fmt.Errorf("%q is not an IP address without a prefix length", text)
	}
	return address, nil
}

// canonicalMAC returns an address in the form 52:54:00:ab:cd:01, and other text as it is.
// It accepts colons, dashes, dots or nothing between the digits.
func canonicalMAC(text string) string {
	digits := strings.NewReplacer(":", "", "-", "", ".", "").Replace(text)
	if len(digits) == 12 {
		if mac, err := net.ParseMAC(digits[:4] + "." + digits[4:8] + "." + digits[8:]); err == nil {
			return mac.String()
		}
	}
	return text
}

func checkMAC(text string) error {
	if mac, err := net.ParseMAC(text); text != "" && (err != nil || len(mac) != 6) {
		return fmt.Errorf("%q is not a hardware address such as 52:54:00:ab:cd:01", text)
	}
	return nil
}
