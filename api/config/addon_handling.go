package config

import "strings"

// The events at which a hook runs. They are Helm's.
const (
	PreInstall  = "pre-install"
	PostInstall = "post-install"
	PreUpgrade  = "pre-upgrade"
	PostUpgrade = "post-upgrade"
)

// When a hook's object is deleted. They are Helm's too.
const (
	BeforeHookCreation = "before-hook-creation"
	HookSucceeded      = "hook-succeeded"
	HookFailed         = "hook-failed"
)

// Hooks have annotations of Keelson's own, so that the output of "helm template" in a manifest stays plain objects.
const (
	hookAnnotation       = "keelson.io/hook"
	hookDeleteAnnotation = "keelson.io/hook-delete"
	firstAnnotation      = "keelson.io/before-hooks"
	createOnlyAnnotation = "keelson.io/create-only"
	policyAnnotation     = "helm.sh/resource-policy"
)

// Handling is how the cluster treats one object of an add-on. With the zero value it keeps the object applied.
type Handling struct {
	// Hooks has the events at which the object is created. An event's hooks run in the order of the manifest.
	Hooks []string
	// Delete says when a hook's object is deleted.
	Delete []string
	// First puts the object before all hooks.
	First bool
	// CreateOnly leaves the object as it is, if it exists.
	CreateOnly bool
	// Keep releases the object when it is dropped, and never deletes it.
	Keep bool
}

// HandlingOf reads an object's annotations.
func HandlingOf(annotations map[string]string) Handling {
	list := func(key string) []string {
		return strings.FieldsFunc(annotations[key], func(r rune) bool { return r == ',' || r == ' ' })
	}
	h := Handling{
		First:      annotations[firstAnnotation] == "true",
		CreateOnly: annotations[createOnlyAnnotation] == "true",
		Keep:       strings.EqualFold(strings.TrimSpace(annotations[policyAnnotation]), "keep"),
	}
	if hooks := list(hookAnnotation); len(hooks) > 0 {
		h.Hooks, h.Delete = hooks, list(hookDeleteAnnotation)
		if len(h.Delete) == 0 {
			h.Delete = []string{BeforeHookCreation}
		}
	}
	return h
}

// Annotations returns those from which [HandlingOf] reads h.
func (h Handling) Annotations() map[string]string {
	annotations := map[string]string{}
	if len(h.Hooks) > 0 {
		annotations[hookAnnotation] = strings.Join(h.Hooks, ",")
	}
	if len(h.Delete) > 0 {
		annotations[hookDeleteAnnotation] = strings.Join(h.Delete, ",")
	}
	if h.First {
		annotations[firstAnnotation] = "true"
	}
	if h.CreateOnly {
		annotations[createOnlyAnnotation] = "true"
	}
	if h.Keep {
		annotations[policyAnnotation] = "keep"
	}
	return annotations
}
