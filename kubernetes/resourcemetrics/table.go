package resourcemetrics

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	quota "k8s.io/apiserver/pkg/quota/v1"
	"k8s.io/metrics/pkg/apis/metrics"
)

// ConvertToTable gives "kubectl get" the columns that metrics-server has, which scripts may rely on.
func (readOnly) ConvertToTable(_ context.Context, object, _ runtime.Object) (*metav1.Table, error) {
	table := &metav1.Table{ColumnDefinitions: []metav1.TableColumnDefinition{
		{Name: "Name", Type: "string", Format: "name"},
		{Name: "cpu", Type: "string", Format: "quantity"},
		{Name: "memory", Type: "string", Format: "quantity"},
		{Name: "Window", Type: "string", Format: "duration"},
	}}
	addRow := func(item runtime.Object) error {
		name, used, err := totalOf(item)
		if err != nil {
			return err
		}
		row := metav1.TableRow{Object: runtime.RawExtension{Object: item}}
		row.Cells = append(row.Cells, name, used.Cpu().String(), used.Memory().String(), window.String())
		table.Rows = append(table.Rows, row)
		return nil
	}
	if meta.IsListType(object) {
		return table, meta.EachListItem(object, addRow)
	}
	return table, addRow(object)
}

func totalOf(item runtime.Object) (name string, used corev1.ResourceList, err error) {
	switch m := item.(type) {
	case *metrics.NodeMetrics:
		return m.Name, m.Usage, nil
	case *metrics.PodMetrics:
		for _, c := range m.Containers {
			used = quota.Add(used, c.Usage)
		}
		return m.Name, used, nil
	default:
		return "", nil, fmt.Errorf("a %T has no row", item)
	}
}
