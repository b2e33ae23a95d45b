package addons

import (
	"context"
	"encoding/base64"
	"encoding/pem"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// yield takes out of an object what its manifest has only as a placeholder for some controller to fill in. Applying
// that again would be a conflict, or with force would break what the controller has set up.
func (c client) yield(ctx context.Context, at place, o *unstructured.Unstructured) error {
	switch kindOfObject(o) {
	case definitionKind:
		dropBlankCA(part(*o), "spec", "conversion", "webhook", "clientConfig", "caBundle")
	case "APIService.apiregistration.k8s.io":
		dropBlankCA(part(*o), "spec", "caBundle")
	case "ClusterRole.rbac.authorization.k8s.io":
		if o.Object["aggregationRule"] != nil {
			delete(o.Object, "rules")
		}
	case "MutatingWebhookConfiguration.admissionregistration.k8s.io",
		"ValidatingWebhookConfiguration.admissionregistration.k8s.io":
		return c.yieldWebhooks(ctx, at, o)
	case "Secret":
		return c.yieldSecret(ctx, at, o)
	}
	return nil
}

// dropBlankCA reports whether the manifest leaves a CA bundle to others: it has none, or one without a certificate.
func dropBlankCA(p part, path ...string) bool {
	bundle, err := base64.StdEncoding.DecodeString(p.text(path...))
	if block, _ := pem.Decode(bundle); err != nil || block != nil { // The apiserver reports what is not base64.
		return false
	}
	unstructured.RemoveNestedField(p.Object, path...)
	return true
}

// yieldWebhooks also lets a webhook stay strict. Some are installed with the policy Ignore, and whoever fills in their
// CA then sets Fail.
func (c client) yieldWebhooks(ctx context.Context, at place, o *unstructured.Unstructured) error {
	lenient := map[string]part{}
	for _, webhook := range itemsAt(o, "webhooks") {
		if dropBlankCA(webhook, "clientConfig", "caBundle") && webhook.text("failurePolicy") == "Ignore" {
			lenient[webhook.text("name")] = webhook
		}
	}
	if len(lenient) == 0 {
		return nil
	}
	live, err := c.get(ctx, at)
	if err != nil || live == nil {
		return err
	}
	for _, webhook := range itemsAt(live, "webhooks") {
		wanted, ok := lenient[webhook.text("name")]
		key := fieldpath.KeyByFields("name", webhook.text("name"))
		policy := fieldpath.MakePathOrDie("webhooks", key, "failurePolicy")
		if ok && webhook.text("failurePolicy") == "Fail" && setByOthers(live, policy) {
			wanted.Object["failurePolicy"] = "Fail"
		}
	}
	return nil
}

// yieldSecret keeps the values that others have given to keys that are empty in the manifest. The keys stay in it,
// since a Secret's type or a pod may need them from the start.
func (c client) yieldSecret(ctx context.Context, at place, o *unstructured.Unstructured) error {
	var blank []string
	for _, field := range []string{"data", "stringData"} {
		values, _, _ := unstructured.NestedStringMap(o.Object, field) // The apiserver refuses what is not text.
		for key, value := range values {
			if value == "" {
				blank = append(blank, key)
			}
		}
	}
	if len(blank) == 0 {
		return nil
	}
	live, err := c.get(ctx, at)
	if err != nil || live == nil {
		return err
	}
	for _, key := range blank {
		value := part(*live).text("data", key)
		if value != "" && setByOthers(live, fieldpath.MakePathOrDie("data", key)) {
			unstructured.RemoveNestedField(o.Object, "stringData", key)
			if err := unstructured.SetNestedField(o.Object, value, "data", key); err != nil {
				return err
			}
		}
	}
	return nil
}

// setByOthers tells a value that somebody has filled in from one that an earlier manifest had.
func setByOthers(live *unstructured.Unstructured, field fieldpath.Path) bool {
	for _, entry := range live.GetManagedFields() {
		var fields fieldpath.Set
		if entry.Manager == fieldManager || entry.FieldsV1 == nil {
			continue
		}
		if fields.FromJSON(entry.FieldsV1.GetRawReader()) == nil && fields.Has(field) {
			return true
		}
	}
	return false
}
