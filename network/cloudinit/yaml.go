package cloudinit

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"

	"github.com/keelson-os/keelson/api/textfile"
)

// maxList is the most links that a file may have, and the most words in a list.
const maxList = 256

// Unmarshal reads one of cloud-init's files, in YAML or JSON, as a person or a program has saved it.
func Unmarshal[T any](data []byte, into *T) error {
	text, err := toText(data)
	if err != nil {
		return err
	}
	return onOneLine(yaml.Unmarshal(text, into))
}

func toText(data []byte) ([]byte, error) {
	if len(data) > MaxSize {
		return nil, fmt.Errorf("it is larger than %d KiB", MaxSize>>10)
	}
	return textfile.Decode(data)
}

func decode[T any](node *yaml.Node, into *T) error { return onOneLine(node.Decode(into)) }

// onOneLine keeps only the first of several faults.
func onOneLine(err error) error {
	if err == nil {
		return nil
	}
	if faults, ok := errors.AsType[*yaml.TypeError](err); ok {
		err = errors.New(faults.Errors[0])
	}
	first, _, _ := strings.Cut(err.Error(), "\n")
	return fmt.Errorf("%.300s", first)
}

// otherKeys are those of a mapping that its struct has no field for.
type otherKeys = map[string]yaml.Node

// A number may be in quotes, as templates write it.
type number int

func (n *number) UnmarshalYAML(node *yaml.Node) error {
	value, err := strconv.Atoi(node.Value)
	if err != nil {
		return fmt.Errorf("line %d: %.40q is not a whole number", node.Line, node.Value)
	}
	*n = number(value)
	return nil
}

// A toggle is true or false in any of the spellings that cloud-init takes, or nil if it is not given.
type toggle struct{ value *bool }

func (t *toggle) UnmarshalYAML(node *yaml.Node) error {
	switch strings.ToLower(node.Value) {
	case "true", "yes", "y", "on", "1":
		t.value = new(true)
	case "false", "no", "n", "off", "0":
		t.value = new(false)
	default:
		return fmt.Errorf("line %d: %.40q is neither true nor false", node.Line, node.Value)
	}
	return nil
}

func (t toggle) isOn() bool { return t.value != nil && *t.value }

// Words are a list, or one text with spaces or commas in it.
type words []string

func (w *words) UnmarshalYAML(node *yaml.Node) error {
	texts := []string{node.Value}
	if node.Kind != yaml.ScalarNode {
		if err := node.Decode(&texts); err != nil {
			return err
		}
	}
	*w = strings.FieldsFunc(strings.Join(texts, " "), func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	if len(*w) > maxList {
		return fmt.Errorf("line %d: the list has more than %d entries", node.Line, maxList)
	}
	return nil
}
