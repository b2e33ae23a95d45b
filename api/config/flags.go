package config

import (
	"crypto/tls"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

func (e ExtraArgs) byComponent() map[string]map[string]string {
	return map[string]map[string]string{
		"apiserver":         e.APIServer,
		"controllerManager": e.ControllerManager,
		"scheduler":         e.Scheduler,
		"kubelet":           e.Kubelet,
	}
}

func (e ExtraArgs) isEmpty() bool {
	return len(e.APIServer)+len(e.ControllerManager)+len(e.Scheduler)+len(e.Kubelet) == 0
}

// each visits every flag, with upstream's name for its type.
func (e ExtraArgs) each(visit func(component, name, kind, value string)) {
	if e.isEmpty() {
		return
	}
	kinds := upstream().Flags
	for component, flags := range e.byComponent() {
		for _, name := range sortedKeys(flags) {
			visit(component, name, kinds[component][name], flags[name])
		}
	}
}

func isInteger(kind string) bool {
	return slices.Contains([]string{"int", "int32", "int64", "uint", "uint32", "uint64"}, kind)
}

// makeDecimal rewrites the numbers that upstream's flags would read as octal.
// It is not one of the defaults, since a stored 010 has meant 8 all along.
func (e ExtraArgs) makeDecimal() {
	e.each(func(component, name, kind, value string) {
		if isInteger(kind) {
			e.byComponent()[component][name] = decimal(value)
		}
	})
}

func (e ExtraArgs) checkWorkable(fault faultFunc) {
	e.each(func(component, name, kind, value string) {
		fault(component+"."+name, checkFlagValue(name, kind, value))
	})
}

// checkFlagValue leaves a value of the wrong type to [checkFlag].
func checkFlagValue(name, kind, value string) error {
	switch name {
	case "audit-log-format":
		return checkOneOf(value, "json", "legacy")
	case "audit-log-mode", "audit-webhook-mode":
		return checkOneOf(value, "batch", "blocking", "blocking-strict")
	case "service-account-jwks-uri":
		if value != "" && !Secret(value).Hidden() {
			return checkURL(value, "https")
		}
	case "tls-min-version":
		return checkTLSVersion(value)
	case "tls-cipher-suites":
		for suite := range strings.FieldsFuncSeq(value, func(r rune) bool { return r == ',' }) {
			if err := checkCipherSuite(suite); err != nil {
				return err
			}
		}
	}
	number, ok := flagNumber(kind, value)
	// For these, upstream takes a negative number to mean no limit.
	unlimited := []string{
		"terminated-pod-gc-threshold", "kube-api-qps",
		"maximum-dead-containers", "maximum-dead-containers-per-container",
	}
	switch {
	case !ok:
		return nil
	case strings.HasSuffix(kind, "int32") && number != float64(int32(number)):
		return fmt.Errorf("is %s, which is out of range", value)
	case name == "goaway-chance" && (number < 0 || number > 0.02):
		return fmt.Errorf("is %s, and must be from 0 to 0.02", value)
	case name == "service-account-max-token-expiration" && number > 0 && number < float64(time.Hour):
		return fmt.Errorf("is %s, and must be 1h or more", value)
	case strings.Contains(name, "concurrent") && number < 1:
		return fmt.Errorf("is %s, and must be 1 or more: it is the number of workers", value)
	case number < 0 && !slices.Contains(unlimited, name):
		return fmt.Errorf("is %s, and must not be negative", value)
	}
	return nil
}

func flagNumber(kind, value string) (number float64, ok bool) {
	switch {
	case isInteger(kind):
		whole, err := strconv.ParseInt(value, 0, 64)
		return float64(whole), err == nil
	case kind == "duration":
		d, err := time.ParseDuration(value)
		return float64(d), err == nil
	case kind == "float32" || kind == "float64":
		number, err := strconv.ParseFloat(value, 64)
		return number, err == nil
	}
	return 0, false
}

func checkTLSVersion(name string) error {
	if name == "" {
		return nil
	}
	return checkOneOf(name, "VersionTLS10", "VersionTLS11", "VersionTLS12", "VersionTLS13")
}

func checkCipherSuite(name string) error {
	// Upstream also takes the names that these two had before Go 1.14.
	known := []string{"TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305", "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305"}
	for _, suite := range slices.Concat(tls.CipherSuites(), tls.InsecureCipherSuites()) {
		known = append(known, suite.Name)
	}
	if !slices.Contains(known, name) {
		return unknownName("cipher suite", name, known)
	}
	return nil
}
