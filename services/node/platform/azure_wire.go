package platform

import (
	"bytes"
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"net/http"
)

// azureWireURL is that of the wire server, through which a machine talks to its host.
const azureWireURL = "http://168.63.129.16"

// An azureGoal is the goal state. A report must name the current one.
type azureGoal struct {
	Incarnation string
	ContainerID string `xml:"Container>ContainerId"`
	InstanceID  string `xml:"Container>RoleInstanceList>RoleInstance>InstanceId"`
}

type azureHealth struct {
	XMLName     xml.Name `xml:"Health"`
	Incarnation string   `xml:"GoalStateIncarnation"`
	ContainerID string   `xml:"Container>ContainerId"`
	InstanceID  string   `xml:"Container>RoleInstanceList>Role>InstanceId"`
	State       string   `xml:"Container>RoleInstanceList>Role>Health>State"`
}

// azureReportReady tells Azure that the system has started, without which it fails the machine's creation. That says
// nothing of the seed or of Kubernetes. It is done at each boot: a repeat is harmless, and a disk cannot tell whether
// Azure has made a new machine of it.
func azureReportReady(ctx context.Context, m Machine, _ Node) error {
	header := map[string]string{"x-ms-agent-name": "keelson", "x-ms-version": "2012-11-30"}
	body, _, err := m.ask(ctx, request{url: azureWireURL + "/machine/?comp=goalstate", header: header})
	if err != nil {
		return err
	}
	var goal azureGoal
	if err := xml.Unmarshal(body, &goal); err != nil {
		return fmt.Errorf("read the goal state: %w", err)
	}
	if goal.Incarnation == "" || goal.ContainerID == "" || goal.InstanceID == "" {
		return errors.New("the goal state lacks its incarnation, its container or its instance")
	}
	report, err := xml.Marshal(azureHealth{
		Incarnation: goal.Incarnation,
		ContainerID: goal.ContainerID,
		InstanceID:  goal.InstanceID,
		State:       "Ready",
	})
	if err != nil {
		return err
	}
	header["Content-Type"] = "text/xml; charset=utf-8"
	_, _, err = m.ask(ctx, request{
		method: http.MethodPost,
		url:    azureWireURL + "/machine?comp=health",
		header: header,
		body:   bytes.NewReader(append([]byte(xml.Header), report...)),
	})
	return err
}
