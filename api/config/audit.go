package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// auditRule is the part of upstream's PolicyRule that has rules beyond its types.
type auditRule struct {
	Level                                   string
	OmitStages, Namespaces, NonResourceURLs []string
	Resources                               []struct {
		Group                    string
		Resources, ResourceNames []string
	}
}

// checkAuditPolicy refuses a policy with which the apiserver would not start.
func checkAuditPolicy(fault faultFunc, policy Object) {
	var whole struct {
		OmitStages []string
		Rules      []auditRule
	}
	if err := json.Unmarshal(toJSON(policy), &whole); err != nil {
		fault("", err)
		return
	}
	checkAuditStages(fault, whole.OmitStages)
	for i, rule := range whole.Rules {
		rule.check(fault.in(itemPath("rules", i)))
	}
}

func (r auditRule) check(fault faultFunc) {
	fault("level", checkOneOf(r.Level, "None", "Metadata", "Request", "RequestResponse"))
	checkAuditStages(fault, r.OmitStages)
	if len(r.NonResourceURLs) > 0 && len(r.Resources)+len(r.Namespaces) > 0 {
		fault("nonResourceURLs", errors.New("a rule cannot have them beside resources or namespaces"))
	}
	for i, url := range r.NonResourceURLs {
		if url != "*" && (!strings.HasPrefix(url, "/") || strings.Contains(strings.TrimSuffix(url, "*"), "*")) {
			fault(itemPath("nonResourceURLs", i), fmt.Errorf("%q must begin with /, and have * only at its end", url))
		}
	}
	for i, resources := range r.Resources {
		if resources.Group != "" && resources.Group != "*" {
			fault(itemPath("resources", i)+".group", checkDomain(resources.Group))
		}
		if len(resources.ResourceNames) > 0 && len(resources.Resources) == 0 {
			fault(itemPath("resources", i)+".resourceNames", errors.New("they need resources beside them"))
		}
	}
}

func checkAuditStages(fault faultFunc, stages []string) {
	known := []string{"RequestReceived", "ResponseStarted", "ResponseComplete", "Panic"}
	for i, stage := range stages {
		fault(itemPath("omitStages", i), checkOneOf(stage, known...))
	}
}
