package nodeconfig

import (
	"reflect"
	"slices"
	"testing"

	"github.com/keelson-os/keelson/api/config"
)

// fill gives every secret in and under v its own path as its text, and returns those.
func fill(v reflect.Value, path string) (secrets []config.Secret) {
	switch {
	case !v.CanSet():
	case v.Type() == reflect.TypeFor[config.Secret]():
		v.SetString(path)
		return []config.Secret{config.Secret(path)}
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		return fill(v.Elem(), path)
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		return fill(v.Index(0), path)
	case v.Kind() == reflect.Map:
		entry := reflect.New(v.Type().Elem()).Elem()
		secrets = fill(entry, path)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(reflect.Zero(v.Type().Key()), entry)
	case v.Kind() == reflect.Struct:
		for field, value := range v.Fields() {
			secrets = append(secrets, fill(value, path+"."+field.Name)...)
		}
	}
	return secrets
}

func TestEverySecretOfAnAssignmentIsKeptOutOfTheLogs(t *testing.T) {
	var a Assignment
	held := fill(reflect.ValueOf(&a).Elem(), "Assignment")
	if len(held) < 9 {
		t.Fatalf("only %v were found", held)
	}
	for _, secret := range held {
		if !slices.Contains(a.Secrets(), secret) {
			t.Errorf("%s is not among the secrets", string(secret))
		}
	}
}
