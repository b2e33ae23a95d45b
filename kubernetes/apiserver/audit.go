package apiserver

import (
	_ "embed" // for the policy
	"log/slog"

	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/server"
	auditlog "k8s.io/apiserver/plugin/pkg/audit/log"

	"github.com/keelson-os/keelson/base/logs"
)

//go:embed audit.yaml
var auditPolicy string

type auditWriter struct{ log *logs.Writer }

func (w auditWriter) Write(event []byte) (int, error) {
	w.log.Append(logs.Audit, slog.LevelInfo, string(event))
	return len(event), nil
}

// recordAudit sends the servers' events to the node's log, beside wherever the operator's flags send them.
func recordAudit(log *logs.Writer, servers ...*server.Config) {
	backend := auditlog.NewBackend(auditWriter{log}, auditlog.FormatJson, auditv1.SchemeGroupVersion)
	if theirs := servers[0].AuditBackend; theirs != nil {
		backend = audit.Union(theirs, backend)
	}
	for _, s := range servers {
		s.AuditBackend = backend
	}
}
