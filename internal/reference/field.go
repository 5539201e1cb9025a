package reference

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	k0s "atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/api/yamldoc"
)

// form is how a value is written.
type form string

const (
	text     form = "string"
	boolean  form = "boolean"
	integer  form = "integer"
	duration form = "duration"
	timeout  form = "duration or integer"
	textMap  form = "map of strings"
	section  form = "section"
	// object is a section whose keys another project defines.
	object form = "object"
	// nested is a section with the keys of the one around it.
	nested        form = "nested section"
	clusterConfig form = "ClusterConfig"
	anything      form = "any"
)

// The first words of a meaning that marks its field.
const (
	noEffect = "Has no effect"
	refused  = "Refused"
)

// field is one key of a config file. For a list, form, values and children are those of its items.
type field struct {
	key      string
	path     yamldoc.Path
	form     form
	list     bool
	required bool
	meaning  string
	values   []string
	// preset is the default as JSON, or empty.
	preset json.RawMessage
	// shorthand is the child whose value may stand for the whole section.
	shorthand string
	children  []field
}

// walker lists the fields of one file's types.
type walker struct {
	comments
	reader yamldoc.Schema
}

// keys lists those of a section, among them the ones that only the reader knows.
func (w walker) keys(defaults reflect.Value, at yamldoc.Path) ([]field, error) {
	fields, err := w.declared(defaults, at)
	add := func(messages map[yamldoc.Path]string, prefix string) {
		for _, path := range slices.Sorted(maps.Keys(messages)) {
			if key := string(path[strings.LastIndex(string(path), ".")+1:]); at.Key(key) == path {
				fields = append(fields, field{key: key, path: path, form: anything, meaning: sentence(prefix + messages[path])})
			}
		}
	}
	add(w.reader.Retired, "")
	add(w.reader.Refused, refused+": ")
	return fields, err
}

func (w walker) declared(defaults reflect.Value, at yamldoc.Path) ([]field, error) {
	var fields []field
	owner := defaults.Type()
	for member := range owner.Fields() {
		key, options, _ := strings.Cut(member.Tag.Get("json"), ",")
		value, own := defaults.FieldByIndex(member.Index), w.meanings[owner.Name()+"."+member.Name]
		switch {
		// The headers of a ClusterConfig are Kubernetes' types, and are described apart.
		case key == "-" || !member.IsExported() || member.Anonymous && member.Type.PkgPath() != owner.PkgPath():
		case key == "" && member.Anonymous:
			inlined, err := w.declared(value, at)
			if err != nil {
				return nil, err
			}
			for _, f := range inlined {
				f.meaning = cmp.Or(own, f.meaning)
				fields = append(fields, f)
			}
		default:
			f := field{key: key, path: at.Key(key), meaning: own}
			if tag := member.Tag.Get("enum"); tag != "" {
				f.values = strings.Split(tag, ",")
			}
			if err := w.complete(&f, value, owner); err != nil {
				return nil, err
			}
			f.required = options == "" && (f.list || f.form == text)
			fields = append(fields, f)
		}
	}
	return fields, nil
}

func (w walker) complete(f *field, value reflect.Value, owner reflect.Type) (err error) {
	value, inside := pointee(value), f.path
	if value.Type().PkgPath() == owner.PkgPath() {
		f.meaning = cmp.Or(f.meaning, w.meanings[value.Type().Name()])
	}
	if f.meaning == "" {
		return fmt.Errorf("%s has no description; give the field in %s a doc comment that starts with its name", f.path, owner)
	}
	if f.list = value.Kind() == reflect.Slice && value.Type() != reflect.TypeFor[json.RawMessage](); f.list {
		value, inside = firstItem(value), inside+"[]"
	}
	if f.values == nil {
		f.values = w.constants[value.Type().Name()]
	}
	switch f.form = formOf(value.Type()); {
	case f.form == "":
		return fmt.Errorf("%s has the type %s, which the reference cannot describe", f.path, value.Type())
	case value.Type() == owner:
		f.form = nested
	case f.path == embeddedConfig:
		f.form = clusterConfig
	case f.form == section:
		f.shorthand = w.reader.Shorthand[f.path]
		f.children, err = w.keys(value, inside)
	case !f.list && (!value.IsZero() || f.form == boolean && value.CanAddr()):
		f.preset, err = json.Marshal(value.Interface())
	}
	return err
}

// pointee follows a pointer. What a nil one gives has no address, as it stands for "unset" rather than for zero.
func pointee(value reflect.Value) reflect.Value {
	switch {
	case value.Kind() != reflect.Pointer:
		return value
	case !value.IsNil():
		return value.Elem()
	case value.Type().Elem().Kind() == reflect.Struct:
		return reflect.New(value.Type().Elem()).Elem()
	}
	return reflect.Zero(value.Type().Elem())
}

func firstItem(list reflect.Value) reflect.Value {
	if list.Len() > 0 {
		return list.Index(0)
	}
	return reflect.New(list.Type().Elem()).Elem()
}

func formOf(t reflect.Type) form {
	switch zero := reflect.Zero(t); {
	case t == reflect.TypeFor[metav1.Duration]():
		return duration
	case t == reflect.TypeFor[k0s.ChartTimeout]():
		return timeout
	case t == reflect.TypeFor[json.RawMessage]():
		return object
	case t == reflect.TypeFor[map[string]string]():
		return textMap
	case zero.CanInt(), zero.CanUint():
		return integer
	}
	return map[reflect.Kind]form{reflect.String: text, reflect.Bool: boolean, reflect.Struct: section}[t.Kind()]
}

// flatten lists fields and all below them. Those below a section without effect say so too.
func flatten(fields []field) []field {
	var all []field
	for _, f := range fields {
		all = append(all, f)
		for _, child := range flatten(f.children) {
			if strings.HasPrefix(f.meaning, noEffect) && !strings.HasPrefix(child.meaning, noEffect) {
				child.meaning = noEffect + ". " + child.meaning
			}
			all = append(all, child)
		}
	}
	return all
}
