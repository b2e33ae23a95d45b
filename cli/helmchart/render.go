package helmchart

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/template"
	"time"

	"helm.sh/helm/v4/pkg/chart/common"
	commonutil "helm.sh/helm/v4/pkg/chart/common/util"
	chart "helm.sh/helm/v4/pkg/chart/v2"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	"helm.sh/helm/v4/pkg/engine"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// A job is a chart that is ready to be rendered. Apart from the random functions, each rendering gives the same.
type job struct {
	chart   *chart.Chart
	values  common.Values
	options common.ReleaseOptions
	// definitions are the objects in crds/.
	definitions []*unstructured.Unstructured
	cluster     *clusterView
	now         time.Time
}

// prepare makes the checks that Helm makes before it renders. revision is that of the manifest in force, or 0.
func (r Release) prepare(ctx context.Context, c *chart.Chart, values common.Values, revision int) (*job, error) {
	if err := checkInstallable(c); err != nil {
		return nil, err
	}
	if err := chartutil.ProcessDependencies(c, values); err != nil {
		return nil, err
	}
	j := &job{chart: c, values: values, now: time.Now()}
	crds := c.CRDObjects() // those of subcharts come in no fixed order
	slices.SortFunc(crds, func(a, b chart.CRD) int { return strings.Compare(a.Filename, b.Filename) })
	for _, crd := range crds {
		objects, err := readObjects(string(crd.File.Data))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", crd.Filename, err)
		}
		j.definitions = append(j.definitions, objects...)
	}
	var err error
	if j.cluster, err = r.viewCluster(ctx, j.definitions); err != nil {
		return nil, err
	}
	kubernetes := j.cluster.capabilities.KubeVersion.String()
	if wanted := c.Metadata.KubeVersion; wanted != "" && !chartutil.IsCompatibleRange(wanted, kubernetes) {
		return nil, fmt.Errorf("the chart's kubeVersion is %s, and Kubernetes is %s", wanted, kubernetes)
	}
	// A manifest may be in force and never have been applied, as when its first hook has failed.
	installed, err := j.cluster.hasSecret(r.ChartNamespace(), recordName(r.Name))
	if err != nil {
		return nil, err
	}
	j.options = common.ReleaseOptions{Name: r.Name, Namespace: r.ChartNamespace(), Revision: 1, IsInstall: true}
	if installed && revision > 0 {
		j.options.Revision, j.options.IsInstall, j.options.IsUpgrade = revision+1, false, true
	}
	_, err = commonutil.ToRenderValues(c, values, j.options, j.cluster.capabilities) // it checks the schemas
	return j, err
}

func checkInstallable(c *chart.Chart) error {
	if v := c.Metadata.APIVersion; v != chart.APIVersionV1 && v != chart.APIVersionV2 {
		return fmt.Errorf("the chart has the apiVersion %s, and only v1 and v2 are known", v)
	}
	if kind := c.Metadata.Type; kind != "" && kind != "application" {
		return fmt.Errorf("a %s chart cannot be installed", kind)
	}
	for _, wanted := range c.Metadata.Dependencies {
		if !slices.ContainsFunc(c.Dependencies(), func(sub *chart.Chart) bool { return sub.Name() == wanted.Name }) {
			return fmt.Errorf(`the subchart %s is not in the chart's charts/; run "helm dependency build"`, wanted.Name)
		}
	}
	return nil
}

// render returns the text of each template. random stands in for the random functions.
func (j *job) render(ctx context.Context, random template.FuncMap) (map[string]string, error) {
	// Templates can change their values, so each rendering gets a copy.
	const skipSchemas = true // prepare has checked them
	top, err := commonutil.ToRenderValuesWithSchemaValidation(
		j.chart, j.values, j.options, j.cluster.capabilities, skipSchemas)
	if err != nil {
		return nil, err
	}
	functions := template.FuncMap{
		"lookup": j.cluster.lookup,
		"now":    func() time.Time { return j.now },
		"keys":   sortedKeys,
		"values": valuesByKey,
	}
	maps.Copy(functions, random)
	var files map[string]string
	done := make(chan error, 1)
	go func() { // A template cannot be interrupted, so it is left behind if ctx ends.
		var err error
		files, err = engine.Engine{CustomTemplateFuncs: functions}.RenderWithContext(ctx, j.chart, top)
		done <- err
	}()
	select {
	case err := <-done:
		maps.DeleteFunc(files, func(name, _ string) bool { return strings.HasSuffix(name, "NOTES.txt") })
		return files, err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// sortedKeys and valuesByKey are Helm's "keys" and "values", whose order is otherwise left to chance.
func sortedKeys(dicts ...tree) []string {
	keys := []string{}
	for _, dict := range dicts {
		keys = append(keys, slices.Sorted(maps.Keys(dict))...)
	}
	return keys
}

func valuesByKey(dict tree) []any {
	values := []any{}
	for _, key := range sortedKeys(dict) {
		values = append(values, dict[key])
	}
	return values
}
