package helmchart

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"helm.sh/helm/v4/pkg/chart/common"
	chart "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/chart/v2/loader"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/cli/infile"
)

// An input is what the operator has given for a release, as far as it is on this computer.
type input struct {
	// chart is nil if it has to be downloaded.
	chart  *chart.Chart
	values common.Values
	// digest is the same on every computer, wherever the files are.
	digest string
}

func (r Release) read() (input, error) {
	values, err := r.readValues()
	if err != nil {
		return input{}, err
	}
	in := input{values: values}
	what := struct {
		Address, Version, Namespace string
		Files, Labels               map[string]string `json:",omitempty"`
		Values                      common.Values     `json:",omitempty"`
		Needs                       []string          `json:",omitempty"` // they may bring APIs that it looks for
		UpgradeCRDs                 bool
	}{
		Version:     r.Version,
		Namespace:   r.ChartNamespace(),
		Labels:      r.NamespaceLabels,
		Values:      values,
		Needs:       slices.Sorted(slices.Values(r.Needs)),
		UpgradeCRDs: r.UpgradeCRDs,
	}
	if r.ChartIsRemote() {
		what.Address = r.Chart
	} else {
		if in.chart, err = r.load(); err != nil {
			return input{}, err
		}
		what.Files = map[string]string{}
		for _, f := range in.chart.Raw { // git on Windows changes the line ends
			what.Files[f.Name] = digestOf(string(bytes.ReplaceAll(f.Data, []byte("\r\n"), []byte("\n"))))
		}
	}
	data, err := json.Marshal(what)
	in.digest = digestOf(string(data))
	return in, err
}

func digestOf(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

// load reads a chart on this computer.
func (r Release) load() (*chart.Chart, error) {
	path := infile.Within(r.Dir, r.Chart)
	info, err := os.Stat(path)
	if err != nil {
		return nil, fmt.Errorf("%w; a chart is a directory, an archive, or an address with oci:// or https://", err)
	}
	var c *chart.Chart
	if info.IsDir() {
		if _, err := os.Stat(filepath.Join(path, "Chart.yaml")); err != nil { // before all that is in it is read
			return nil, fmt.Errorf("%s is not a chart: %w", path, err)
		}
		c, err = loader.LoadDir(path)
	} else {
		c, err = loadArchive(path)
	}
	if err != nil {
		return nil, fmt.Errorf("read the chart %s: %w", path, err)
	}
	return c, checkVersion(c, r.Version)
}

func loadArchive(path string) (*chart.Chart, error) {
	data, err := infile.Regular(path, maxArchiveSize)
	if err != nil {
		return nil, err
	}
	return unpack(data)
}

// readValues merges the values as Helm does those of several --values.
func (r Release) readValues() (common.Values, error) {
	var texts []string
	for _, name := range r.ValuesFiles {
		path := infile.Within(r.Dir, name)
		data, err := infile.Regular(path, maxValuesSize)
		if err != nil {
			return nil, err
		}
		text, err := config.ReadValues(path, data)
		if err != nil {
			return nil, err
		}
		texts = append(texts, text)
	}
	merged := common.Values{}
	for i, text := range texts {
		values, err := loader.LoadValues(strings.NewReader(text))
		if err != nil { // it may quote a value
			return nil, fmt.Errorf("%s: Helm cannot read it; look for a key that is not text, a tag that does not "+
				"fit its value, or .inf or .nan without quotes", r.ValuesFiles[i])
		}
		merged = loader.MergeMaps(merged, values)
	}
	data, err := json.Marshal(r.Values)
	if err != nil {
		return nil, err
	}
	var inline common.Values
	if err := json.Unmarshal(data, &inline); err != nil {
		return nil, err
	}
	return loader.MergeMaps(merged, inline), nil
}
