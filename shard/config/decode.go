package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
	"unique"

	"go.yaml.in/yaml/v3"
)

// decoder fills a File from YAML nodes. The library's own decoding would quote
// a misplaced value, which may be a password, and would cut 4.5 down to 4.
type decoder struct {
	path  string
	lines map[string]int // by a value's place, such as shards[0].dsn
	// boundary is old_below if it was given as a time. It is converted to a number once the layout is known.
	boundary time.Time
	// values counts the values read so far. It is limited, since aliases let a small file expand without bound.
	values int
}

const mostValues = 500_000

// errorAt returns an error with the line of the value, or of the nearest value that encloses it.
func (d *decoder) errorAt(at, problem string) error {
	known := at
	for d.lines[known] == 0 && known != "" {
		known = known[:max(strings.LastIndexAny(known, ".["), 0)]
	}
	return fmt.Errorf("%w: %s:%d: %s", ErrInvalidConfig, d.path, max(d.lines[known], 1), strings.TrimPrefix(at+": "+problem, ": "))
}

var (
	quotedText = regexp.MustCompile(`anchor '.*'`)
	plainWord  = regexp.MustCompile(`^[\pL_ -]+$`)
	variable   = regexp.MustCompile(`\$\{(\w*)(\}?)`)
)

func (d *decoder) document(data []byte, f *File) error {
	var root, more yaml.Node
	documents := yaml.NewDecoder(bytes.NewReader(data))
	err := documents.Decode(&root)
	if err == nil {
		err = documents.Decode(&more)
		if err == nil && more.Content[0].Tag != "!!null" {
			err = fmt.Errorf("line %d: a second document; keep one", more.Line)
		}
	}
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return fmt.Errorf("%w: %s: %s; check the indentation, and put quotes around a DSN", ErrInvalidConfig, d.path,
			quotedText.ReplaceAllString(strings.TrimPrefix(err.Error(), "yaml: "), "anchor"))
	case len(root.Content) == 0:
		return d.errorAt("", "the file is empty; shardgene init writes one to start from")
	}
	return d.value("", root.Content[0], reflect.ValueOf(f).Elem())
}

func (d *decoder) value(at string, node *yaml.Node, into reflect.Value) error {
	if d.lines[at] == 0 {
		d.lines[at] = node.Line
	}
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	d.values++
	switch kind := into.Type(); {
	case d.values > mostValues:
		return d.errorAt(at, fmt.Sprintf("the file has more than %d values, with its aliases written out", mostValues))
	case node.Tag == "!!null":
		return nil
	case kind.Kind() == reflect.Slice:
		return d.list(at, node, into)
	case kind.Kind() == reflect.Map:
		return d.pairs(at, node, into)
	case kind.Kind() == reflect.Struct && kind != reflect.TypeFor[DSN]() && kind != reflect.TypeFor[Secret]() &&
		kind != reflect.TypeFor[time.Time]():
		return d.mapping(at, node, into)
	case node.Kind != yaml.ScalarNode:
		return d.errorAt(at, "must be a single value; put quotes around text that has special characters")
	}
	if at == "old_below" && strings.Contains(node.Value, "-") {
		into = reflect.ValueOf(&d.boundary).Elem()
	}
	if problem := scalar(node.Value, into); problem != "" {
		return d.errorAt(at, problem)
	}
	return nil
}

// list decodes a sequence. A single value counts as a list of one.
func (d *decoder) list(at string, node *yaml.Node, into reflect.Value) error {
	items := []*yaml.Node{node}
	if node.Kind == yaml.SequenceNode {
		items = node.Content
	}
	into.Set(reflect.MakeSlice(into.Type(), len(items), len(items)))
	for i, item := range items {
		if err := d.value(fmt.Sprintf("%s[%d]", at, i), item, into.Index(i)); err != nil {
			return err
		}
	}
	return nil
}

func (d *decoder) pairs(at string, node *yaml.Node, into reflect.Value) error {
	var pairs map[string]yaml.Node
	if node.Decode(&pairs) != nil {
		return d.errorAt(at, `must be "name: value" lines, with each name once`)
	}
	into.Set(reflect.MakeMap(into.Type()))
	for _, name := range slices.Sorted(maps.Keys(pairs)) {
		value := reflect.New(into.Type().Elem()).Elem()
		if pairs[name].Tag == "!!null" && value.Kind() == reflect.Struct {
			return d.errorAt(at, "has a name with nothing after it; check the indentation of its keys")
		}
		if err := d.value(at, new(pairs[name]), value); err != nil {
			return err
		}
		into.SetMapIndex(reflect.ValueOf(name), value)
	}
	return nil
}

func (d *decoder) mapping(at string, node *yaml.Node, into reflect.Value) error {
	var keys []string
	for field := range into.Type().Fields() {
		keys = append(keys, field.Tag.Get("yaml"))
	}
	known := strings.Join(keys, ", ")
	if node.Kind != yaml.MappingNode {
		return d.errorAt(at, `must be "key: value" lines, with keys from: `+known)
	}
	pairs, ok := mergedPairs(node, map[*yaml.Node]bool{})
	if !ok {
		return d.errorAt(at, `"<<" must be followed by the alias of "key: value" lines, such as *first, or by a list of those`)
	}
	seen := map[string]bool{}
	for _, pair := range pairs {
		key := pair[0].Value
		field := slices.Index(keys, key)
		if utf8.RuneCountInString(key) > 40 || !plainWord.MatchString(key) {
			key = "(not shown)"
		}
		place := strings.TrimPrefix(at+"."+key, ".")
		d.lines[place] = pair[0].Line
		switch {
		case field < 0:
			return d.errorAt(place, "unknown key; use one of: "+known)
		case seen[key]:
			return d.errorAt(place, "is given twice; keep one")
		}
		seen[key] = true
		if err := d.value(place, pair[1], into.Field(field)); err != nil {
			return err
		}
	}
	return nil
}

// mergedPairs returns a mapping's keys and values, with those that "<<" brings in.
// Its own keys win, and then those of the earlier merge.
func mergedPairs(node *yaml.Node, visited map[*yaml.Node]bool) (pairs [][]*yaml.Node, ok bool) {
	var sources []*yaml.Node
	for pair := range slices.Chunk(node.Content, 2) {
		switch {
		case pair[0].Tag != "!!merge":
			pairs = append(pairs, pair)
		case pair[1].Kind == yaml.SequenceNode:
			sources = append(sources, pair[1].Content...)
		default:
			sources = append(sources, pair[1])
		}
	}
	visited[node] = true
	for _, source := range sources {
		source = cmp.Or(source.Alias, source)
		if visited[source] {
			continue
		}
		inherited, ok := mergedPairs(source, visited)
		if !ok {
			return nil, false
		}
		for _, pair := range inherited {
			if !slices.ContainsFunc(pairs, func(own []*yaml.Node) bool { return own[0].Value == pair[0].Value }) {
				pairs = append(pairs, pair)
			}
		}
	}
	return pairs, node.Kind == yaml.MappingNode
}

func scalar(text string, into reflect.Value) (problem string) {
	var err error
	switch target := into.Addr().Interface().(type) {
	case *DSN:
		text, problem = expand(text)
		*target = DSN{unique.Make(text)}
		return problem
	case *Secret:
		*target = Secret{unique.Make(text)}
	case *string:
		*target = text
	case **regexp.Regexp:
		problem = "must be a regular expression, best in single quotes"
		_, err = regexp.Compile(text)
		if err == nil {
			*target, err = regexp.Compile("^(?:" + text + ")$")
		}
	case *bool:
		problem, err = "must be true or false", yaml.Unmarshal([]byte(text), target)
	case *time.Duration:
		problem = "must be a duration such as 30s or 5m"
		*target, err = time.ParseDuration(text)
	case *time.Time:
		problem = "must be a date such as 2024-01-01, or a time such as 2024-01-01T00:00:00+08:00"
		if *target, err = time.Parse(time.DateOnly, text); err != nil {
			*target, err = time.Parse(time.RFC3339, text)
		}
	default:
		var n uint64
		problem = "must be a whole number, 0 or above"
		n, err = strconv.ParseUint(text, 10, 63)
		into.SetInt(int64(n))
	}
	if err == nil {
		return ""
	}
	return problem
}

// expand replaces each ${NAME} by that environment variable. It runs after parsing, so a value is never read as YAML.
func expand(text string) (expanded, problem string) {
	expanded = variable.ReplaceAllStringFunc(text, func(reference string) string {
		parts := variable.FindStringSubmatch(reference)
		value, set := os.LookupEnv(parts[1])
		switch {
		case parts[1] == "" || parts[2] == "":
			problem = `has "${" that does not start a ${NAME}; put such a password in a variable`
		case !set && problem == "":
			problem = "the variable " + parts[1] + " is not set; export it"
		}
		return value
	})
	return expanded, problem
}
