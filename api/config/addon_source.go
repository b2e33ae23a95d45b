package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// An AddonSource says where an add-on's objects come from, if not from its manifest. Only an operator's file has one.
// The CLI turns it into a manifest, and a cluster takes nothing else.
type AddonSource struct {
	// In place of `manifest`: a YAML or JSON file, or a directory of them. The path is relative to this file.
	File string `json:"file,omitempty"`
	// In place of `manifest`: a Helm chart's directory or archive, relative to this file, or its address:
	// `oci://HOST/PATH`, `https://HOST/PATH.tgz`, or `https://REPOSITORY/NAME`. The release has the add-on's name.
	Chart string `json:"chart,omitempty"`
	// The chart's version, or a range such as `1.18.x`. By default it is the newest, when the add-on is first applied.
	Version string `json:"version,omitempty"`
	// The chart's namespace, which is created if it is missing; `default` by default. It cannot change later.
	Namespace string `json:"namespace,omitempty"`
	// Labels for the chart's namespace, such as `pod-security.kubernetes.io/enforce: privileged`.
	NamespaceLabels map[string]string `json:"namespaceLabels,omitempty"`
	// Files of values for the chart, relative to this file. A later one overrides an earlier one.
	ValuesFiles []string `json:"valuesFiles,omitempty"`
	// Values for the chart, which override those of `valuesFiles`. `null` removes one of the chart's defaults.
	Values Object `json:"values,omitempty"`
	// `true` keeps the definitions in the chart's `crds/` up to date. Otherwise they are only created, as Helm does.
	UpgradeCRDs bool `json:"upgradeCRDs,omitempty"`
}

// HasSource reports whether the add-on's manifest has yet to be made from a file or a chart.
func (s AddonSource) HasSource() bool { return s.File != "" || s.Chart != "" }

// ChartIsRemote reports whether the chart is named by an address, and not by a path.
func (s AddonSource) ChartIsRemote() bool { return strings.Contains(s.Chart, "://") }

// ChartNamespace returns the namespace of the chart's release.
func (s AddonSource) ChartNamespace() string { return cmp.Or(s.Namespace, "default") }

// maxReleaseName is Helm's limit. Charts count on it when they make names of their own.
const maxReleaseName = 53

func checkAddonSources(fault faultFunc, addons []Addon) {
	labelled := map[string]Addon{} // by namespace
	for i, a := range addons[:min(len(addons), maxListLength)] {
		path := itemPath("addons", i)
		if a.File != "" && a.Chart != "" || a.HasSource() && a.Manifest != "" {
			fault(path, errors.New("an add-on has only one of manifest, file and chart"))
		}
		if strings.Contains(a.File, "://") {
			fault(path+".file", errors.New("it must be a path; download the file, and keep it beside this one"))
		}
		if a.Chart == "" {
			a.checkNoChart(fault.in(path))
			continue
		}
		a.checkChart(fault.in(path))
		if len(a.NamespaceLabels) == 0 {
			continue
		}
		if other, ok := labelled[a.ChartNamespace()]; ok && !maps.Equal(other.NamespaceLabels, a.NamespaceLabels) {
			fault(path+".namespaceLabels",
				fmt.Errorf("add-on %s gives this namespace other labels; set them in one of the two", other.Name))
		}
		labelled[a.ChartNamespace()] = a
	}
}

func (s AddonSource) checkNoChart(fault faultFunc) {
	for name, isSet := range map[string]bool{
		"version":         s.Version != "",
		"namespace":       s.Namespace != "",
		"namespaceLabels": len(s.NamespaceLabels) > 0,
		"valuesFiles":     len(s.ValuesFiles) > 0,
		"values":          len(s.Values) > 0,
		"upgradeCRDs":     s.UpgradeCRDs,
	} {
		if isSet {
			fault(name, errors.New("it is only for an add-on with a chart"))
		}
	}
}

func (a Addon) checkChart(fault faultFunc) {
	if len(a.Name) > maxReleaseName {
		fault("name", fmt.Errorf("has %d characters, and a chart's release may have %d", len(a.Name), maxReleaseName))
	}
	fault("namespace", CheckName(a.ChartNamespace()))
	fault("valuesFiles", checkLength(len(a.ValuesFiles)))
	for _, key := range sortedKeys(a.NamespaceLabels) {
		fault("namespaceLabels."+key, checkNamespaceLabel(key, a.NamespaceLabels[key]))
	}
	if a.ChartIsRemote() {
		fault("chart", checkChartAddress(a.Chart))
	}
}

func checkNamespaceLabel(key, value string) error {
	mode, isPodSecurity := strings.CutPrefix(key, "pod-security.kubernetes.io/")
	if isPodSecurity && slices.Contains([]string{"enforce", "audit", "warn"}, mode) {
		return checkOneOf(value, "privileged", "baseline", "restricted")
	}
	return checkLabel(key, value)
}

// checkChartAddress never quotes the address, which may hold a password or a token.
func checkChartAddress(address string) error {
	u, err := url.Parse(address)
	switch {
	case err != nil || u.Hostname() == "" || u.Scheme != "https" && u.Scheme != "oci":
		return errors.New("an address must be a URL that begins with https:// or oci://")
	case u.User != nil:
		return errors.New(`the address must not hold a user or a password; ` +
			`those of "helm registry login" and "helm repo add" are used`)
	case strings.Trim(u.Path, "/") == "":
		return errors.New("the address must end in the chart's name, or in that of its archive")
	}
	return nil
}

// checkResolved keeps an add-on whose source has not been read from counting as one with no objects.
func checkResolved(fault faultFunc, addons []Addon) {
	for i, a := range addons {
		if a.HasSource() {
			fault(itemPath("addons", i),
				errors.New("a cluster takes only manifests; the keelson command makes one from a file or a chart"))
		}
	}
}

// ReadManifest returns the text of a file of Kubernetes objects, checked as an add-on's manifest is.
// Its errors begin with name.
func ReadManifest(name string, data []byte) (string, error) {
	return readYAMLFile(name, data, func(text string) []error {
		_, faults := Addon{Manifest: text}.documents()
		return faults
	})
}

// ReadValues returns the text of a file of values for a chart. It refuses what YAML would drop without a word.
func ReadValues(name string, data []byte) (string, error) {
	return readYAMLFile(name, data, func(text string) []error {
		if strings.TrimSpace(text) == "" { // as a failed decryption leaves it; the chart would get its defaults
			return []error{errors.New("it is empty; if no values are meant, write {}")}
		}
		r := &manifestReader{bytesLeft: maxValuesSize}
		for d := range splitDocuments(text) {
			r.offset = d.line
			r.values(text[d.from:d.to])
		}
		return slices.Concat(r.faults, r.losses)
	})
}

// maxValuesSize holds for a file of values with its aliases expanded.
const maxValuesSize = MaxSize

func (r *manifestReader) values(document string) {
	root, err := onlyDocument(document)
	switch {
	case err != nil:
		r.fault(syntaxFault(document, err))
	case root == nil || isNull(root):
	case root.Kind != yaml.MappingNode:
		r.fault(root.Line, errors.New("it must be a mapping of keys to values"))
	default:
		r.inspect(root, 0)
	}
}

func readYAMLFile(name string, data []byte, check func(text string) []error) (string, error) {
	d := newDecoder()
	text := d.text(data)
	if len(d.faults) > 0 {
		return "", d.report(name)
	}
	var errs []error
	for _, err := range check(text) {
		errs = append(errs, fmt.Errorf("%s: %w", name, err))
	}
	return text, errors.Join(errs...)
}
