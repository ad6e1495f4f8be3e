package move

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// MySQL gives out JSON only as text, and that text loses two things: the server
// reads some doubles back with another last digit, and a DECIMAL or a date comes
// back as a double or a string. So the type of each value travels beside the text,
// and JSON_REPLACE puts in the values that the text alone would change.

// jsonTypes is the SQL for the types of a document and of all values in it, in the order of inOrder.
func jsonTypes(column string) string {
	// A TIME of over a day is not shown as it is stored. It gets a type that no copy can have.
	typeOf := func(value string) string {
		return fmt.Sprintf("IF(JSON_TYPE(%[1]s) = 'TIME' AND %[1]s <> CAST(CAST(JSON_UNQUOTE(%[1]s) AS TIME(6)) AS JSON), 'LONG TIME', JSON_TYPE(%[1]s))", value)
	}
	return fmt.Sprintf("CONCAT_WS(',', %s, (SELECT GROUP_CONCAT(COALESCE(%s, 'NULL') ORDER BY shardgene_n) "+
		"FROM JSON_TABLE(JSON_EXTRACT(%s, _utf8mb4'$**.*', _utf8mb4'$**[*]'), _utf8mb4'$[*]' "+
		"COLUMNS (shardgene_n FOR ORDINALITY, shardgene_value JSON PATH _utf8mb4'$')) shardgene_values))", typeOf(column), typeOf("shardgene_value"), column)
}

// jsonValue is a value in a document's text.
type jsonValue struct {
	parent *jsonValue
	// step leads to it from its parent, as ."name" or [0].
	step       string
	start, end int
	// opener is "{" or "[" for a container.
	opener   json.Delim
	children []*jsonValue
}

func (v *jsonValue) path() string {
	if v.parent == nil {
		return "$"
	}
	return v.parent.path() + v.step
}

// inOrder lists what the containers of one kind hold, as MySQL's paths $**.* and $**[*] do.
func (v *jsonValue) inOrder(opener json.Delim, list []*jsonValue) []*jsonValue {
	if v.opener == opener {
		list = append(list, v.children...)
	}
	for _, child := range v.children {
		list = child.inOrder(opener, list)
	}
	return list
}

type jsonReader struct {
	*json.Decoder
	text []byte
}

// next reads a token, and tells where it stands in the text.
func (r jsonReader) next() (token json.Token, start, end int, err error) {
	before := int(r.InputOffset())
	token, err = r.Token()
	end = int(r.InputOffset())
	return token, end - len(bytes.TrimLeft(r.text[before:end], " ,:")), end, err
}

func (r jsonReader) value(parent *jsonValue, step string) (*jsonValue, error) {
	token, start, end, err := r.next()
	v := &jsonValue{parent: parent, step: step, start: start, end: end}
	v.opener, _ = token.(json.Delim)
	if v.opener == 0 {
		return v, err
	}
	for r.More() {
		step := "[" + strconv.Itoa(len(v.children)) + "]"
		if v.opener == '{' {
			if _, start, end, err = r.next(); err != nil {
				return nil, err
			}
			step = "." + string(r.text[start:end])
		}
		child, err := r.value(v, step)
		if err != nil {
			return nil, err
		}
		v.children = append(v.children, child)
	}
	_, err = r.Token()
	return v, err
}

// writeJSON returns the SQL that rebuilds a document, and the text for its placeholder.
func writeJSON(text []byte, types []string) (sql string, arg []byte, err error) {
	const parsed = "CONVERT(? USING utf8mb4)"
	reader := jsonReader{json.NewDecoder(bytes.NewReader(text)), text}
	reader.UseNumber()
	root, err := reader.value(nil, "")
	if err != nil {
		return "", nil, err
	}
	values := root.inOrder('[', root.inOrder('{', []*jsonValue{root}))
	if len(values) != len(types) {
		return "", nil, errors.New("the server lists other values than its text has")
	}
	var replacements strings.Builder
	arg = slices.Clone(text)
	for i, v := range values {
		if exact := exactValue(types[i], string(text[v.start:v.end])); exact != "" {
			fmt.Fprintf(&replacements, ", _utf8mb4 x'%x', %s", v.path(), exact)
			copy(arg[v.start:], fmt.Sprintf("%-*s", v.end-v.start, "0")) // the parser rejects the largest doubles
		}
	}
	if replacements.Len() == 0 {
		return parsed, text, nil
	}
	return "JSON_REPLACE(" + parsed + replacements.String() + ")", arg, nil
}

// exactValue returns the SQL for a value that its text would not give back, or else nothing.
// What it cannot spell, such as a BIT, fails the comparison of the copy.
func exactValue(kind, text string) string {
	// A double of up to 15 digits is read exactly. A whole number is unsigned if it needs over 32 bits.
	const exactDigits, digitsOf32Bits = 15, 10
	_, fraction, _ := strings.Cut(text, ".")
	quoted := fmt.Sprintf("_utf8mb4 x'%x'", strings.Trim(text, `"`))
	switch {
	case kind == "DOUBLE" && (len(text) > exactDigits || strings.Contains(text, "e")):
		return "CAST(" + quoted + " AS DOUBLE)"
	case kind == "INTEGER" && len(text) >= digitsOf32Bits:
		return "CAST(" + quoted + " AS SIGNED)"
	case kind == "UNSIGNED INTEGER" && len(text) <= digitsOf32Bits:
		return "CAST(" + quoted + " AS UNSIGNED)"
	case kind == "DECIMAL":
		return fmt.Sprintf("CAST(%s AS DECIMAL(65, %d))", quoted, min(len(fraction), 30))
	case kind == "DATE":
		return "CAST(" + quoted + " AS DATE)"
	case kind == "DATETIME" || kind == "TIME":
		return "CAST(" + quoted + " AS " + kind + "(6))"
	case kind == "BLOB":
		// It is written as "base64:type15:...", with a line break after each 76 characters.
		encoded := strings.ReplaceAll(strings.TrimSuffix(text[strings.LastIndex(text, ":")+1:], `"`), `\n`, "")
		if raw, err := base64.StdEncoding.DecodeString(encoded); err == nil {
			return fmt.Sprintf("CAST(x'%x' AS BINARY)", raw)
		}
	}
	return ""
}
