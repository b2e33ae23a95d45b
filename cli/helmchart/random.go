package helmchart

import (
	"bytes"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"reflect"
	"strings"
	"text/template"
	"time"

	"github.com/Masterminds/sprig/v3"
)

// maxCalls is how often one rendering may call a random function.
const maxCalls = 2000

// expiryNotice is how long before a generated certificate's end the user is told.
const expiryNotice = 30 * 24 * time.Hour

// A generator is a kind of random function. A value of one can stand in for that of another of the same kind.
type generator struct {
	kind string
	// derived says that its value is valid only for the same arguments: a certificate, or the hash of a password.
	derived bool
}

// generators returns the templates' functions that give another value at each call, by name.
func generators() map[string]generator {
	all := map[string]generator{"randInt": {kind: "number"}, "genPrivateKey": {kind: "key"}, "genCA": {kind: "CA"}}
	for name := range strings.FieldsSeq("randAlphaNum randAlpha randAscii randNumeric randBytes uuidv4") {
		all[name] = generator{kind: "text"}
	}
	for name := range strings.FieldsSeq(`genCAWithKey genSelfSignedCert genSelfSignedCertWithKey genSignedCert
		genSignedCertWithKey htpasswd bcrypt encryptAES shuffle`) {
		all[name] = generator{kind: name, derived: true}
	}
	return all
}

// A generated is one call of a random function.
type generated struct {
	Function string `json:"function"`
	// Arguments is a digest of them.
	Arguments string          `json:"arguments"`
	Value     json.RawMessage `json:"value"`
	// Places are the fields that depend on the value, such as "Secret shop/db: data.password".
	Places []string `json:"places"`
	// Unused says that the manifest no longer depends on it. It is kept in case its place comes back.
	Unused bool `json:"unused,omitempty"`
}

func (g generated) isNowhere() bool { return len(g.Places) == 0 }

// certificate returns nil if the value is something else.
func (g generated) certificate() *x509.Certificate {
	var pair struct{ Cert string }
	_ = json.Unmarshal(g.Value, &pair) // other values leave it empty
	block, _ := pem.Decode([]byte(pair.Cert))
	if block == nil {
		return nil
	}
	cert, _ := x509.ParseCertificate(block.Bytes)
	return cert
}

// isDue reports whether the value is a certificate to replace. One that a CA has signed is replaced early, since nobody
// has to trust anything new for that. One that signs itself is replaced only when the user has asked.
func (g generated) isDue(asked bool) bool {
	cert := g.certificate()
	switch {
	case cert == nil:
		return false
	case strings.HasPrefix(g.Function, "genSignedCert"):
		return time.Until(cert.NotAfter) < max(cert.NotAfter.Sub(cert.NotBefore)/3, expiryNotice)
	}
	return asked && time.Until(cert.NotAfter) < expiryNotice
}

// A tape stands in for the random functions during one rendering. It plays values back, and records all calls.
type tape struct {
	// wanted has what the calls are to return, by their number. A call that has no entry draws a new value.
	wanted map[int]generated
	// avoid has, by a call's number, a value that it should not draw.
	avoid map[int]json.RawMessage
	calls []generated
}

// replay returns a tape that repeats an earlier rendering.
func replay(calls []generated) *tape {
	t := &tape{wanted: map[int]generated{}, avoid: map[int]json.RawMessage{}}
	for i, call := range calls {
		t.wanted[i] = call
	}
	return t
}

func (t *tape) functions() template.FuncMap {
	functions, helms, known := template.FuncMap{}, sprig.TxtFuncMap(), generators()
	for name := range known {
		// The type of certificates is not exported, so only reflection can give a function the same signature.
		f := reflect.ValueOf(helms[name])
		functions[name] = reflect.MakeFunc(f.Type(), func(arguments []reflect.Value) []reflect.Value {
			return t.call(name, known, f, arguments)
		}).Interface()
	}
	return functions
}

// call panics for an error, as not every function can return one. The template reports it with its position.
func (t *tape) call(name string, known map[string]generator, f reflect.Value, in []reflect.Value) []reflect.Value {
	number := len(t.calls)
	if number >= maxCalls {
		panic(fmt.Errorf("the chart calls random functions more than %d times", maxCalls))
	}
	var arguments strings.Builder
	for _, argument := range in {
		fmt.Fprintf(&arguments, "%#v,", argument)
	}
	call := generated{Function: name, Arguments: digestOf(arguments.String())}
	wanted := t.wanted[number]
	fits := known[wanted.Function].kind == known[name].kind &&
		(!known[name].derived || wanted.Arguments == call.Arguments)
	value := reflect.New(f.Type().Out(0))
	var out []reflect.Value
	if fits && json.Unmarshal(wanted.Value, value.Interface()) == nil {
		call.Value, out = wanted.Value, []reflect.Value{value.Elem(), reflect.Zero(reflect.TypeFor[error]())}
	} else {
		call.Value, out = draw(f, in, t.avoid[number])
	}
	t.calls = append(t.calls, call)
	return out[:f.Type().NumOut()]
}

func draw(f reflect.Value, in []reflect.Value, avoid json.RawMessage) (value json.RawMessage, out []reflect.Value) {
	const tries = 50 // a single digit is often the same again, and "randAlpha 0" always
	for range tries {
		out = f.Call(in)
		value, _ = json.Marshal(out[0].Interface()) // text, a number, or two texts
		if !bytes.Equal(value, avoid) {
			break
		}
	}
	return value, out
}
