package carry

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// MySQL gives out JSON only as text, and that text loses two things: the server
// reads some doubles back with another last digit, and a DECIMAL or a date comes
// back as a double or a string. So the type of each value travels beside the text,
// and JSON_REPLACE puts in the values that the text alone would change.

// jsonTypes returns the SQL for [the document's own type, [the count of its values, {position:
// type}]]. Positions count from 1, in the order of inOrder. Types that are unambiguous in the text
// all share position 0, to save space.
func jsonTypes(document string) string {
	const value, position = "shardgene_values.v", "shardgene_values.n"
	// A TIME of over a day is not shown as it is stored. It gets a type that cannot be rebuilt.
	longTime := fmt.Sprintf("JSON_TYPE(%[1]s) = 'TIME' AND %[1]s <> CAST(CAST(JSON_UNQUOTE(%[1]s) AS TIME(6)) AS JSON)", value)
	return fmt.Sprintf("JSON_ARRAY(JSON_TYPE(%[1]s), COALESCE((SELECT JSON_ARRAY(COUNT(*), JSON_OBJECTAGG("+
		"CONVERT(IF(JSON_TYPE(%[2]s) NOT IN ('STRING', 'OBJECT', 'ARRAY', 'BOOLEAN', 'NULL'), %[3]s, 0) USING utf8mb4), "+
		"IF(%[4]s, _utf8mb4'LONG TIME', JSON_TYPE(%[2]s)))) "+
		"FROM JSON_TABLE(JSON_EXTRACT(%[1]s, _utf8mb4'$**.*', _utf8mb4'$**[*]'), _utf8mb4'$[*]' "+
		"COLUMNS (n FOR ORDINALITY, v JSON PATH _utf8mb4'$')) shardgene_values), JSON_ARRAY(0, NULL)))", document, value, position, longTime)
}

// Document is a JSON value: a text to parse, and the values to put into it afterwards.
type Document struct {
	Text    []byte
	Patches []Patch
}

// Patch is a value that the text of its document would change.
type Patch struct {
	// Path is the value's JSON path. Cast is SQL that rebuilds the value, with a %s for Text.
	Path, Cast, Text string
}

// SQL returns an expression that rebuilds the document. parsed is the SQL for its parsed Text, and text
// returns the SQL for a patch's Text.
func (d Document) SQL(parsed string, text func(patch int) string) string {
	if len(d.Patches) == 0 {
		return parsed
	}
	var sql strings.Builder
	for i, p := range d.Patches {
		fmt.Fprintf(&sql, ", %s, "+p.Cast, Literal(p.Path), text(i))
	}
	return "JSON_REPLACE(" + parsed + sql.String() + ")"
}

// Literal writes text as SQL that means the same under any sql_mode and character set.
func Literal(text string) string { return fmt.Sprintf("_utf8mb4 x'%x'", text) }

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

// inOrder appends the children of all objects, or of all arrays, in the order of MySQL's path $**.* or $**[*].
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

// next reads a token, and returns its offsets in the text.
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

// ParseDocument builds a Document from the two values that [Read] selects for JSON. It fails for a value that
// SQL cannot write, such as a BIT.
func ParseDocument(text, types []byte) (Document, error) {
	var rootType string
	var count int
	var typeAt map[int]string
	if err := json.Unmarshal(types, &[]any{&rootType, &[]any{&count, &typeAt}}); err != nil {
		return Document{}, err
	}
	reader := jsonReader{json.NewDecoder(bytes.NewReader(text)), text}
	reader.UseNumber()
	root, err := reader.value(nil, "")
	if err != nil {
		return Document{}, err
	}
	values := root.inOrder('[', root.inOrder('{', []*jsonValue{root}))
	if len(values) != 1+count {
		return Document{}, errors.New("the server lists other values than the text of the JSON has")
	}
	d := Document{Text: bytes.Clone(text)}
	for i, v := range values {
		kind := typeAt[i]
		if i == 0 {
			kind = rootType
		}
		patch, err := patchFor(kind, string(text[v.start:v.end]))
		if err != nil {
			return Document{}, err
		}
		if patch.Cast != "" {
			patch.Path = v.path()
			d.Patches = append(d.Patches, patch)
			copy(d.Text[v.start:], "0"+strings.Repeat(" ", v.end-v.start-1)) // the parser rejects the largest doubles
		}
	}
	return d, nil
}

// patchFor returns the Patch for a value. Its Cast is empty if parsing the text gives the exact value.
func patchFor(kind, text string) (Patch, error) {
	// A double of up to 15 digits is read exactly. A whole number is unsigned if it needs over 32 bits.
	const exactDigits, digitsOf32Bits = 15, 10
	_, fraction, _ := strings.Cut(text, ".")
	as := func(typ string) (Patch, error) {
		return Patch{Cast: "CAST(%s AS " + typ + ")", Text: strings.Trim(text, `"`)}, nil
	}
	switch {
	case kind == "DOUBLE" && (len(text) > exactDigits || strings.Contains(text, "e")):
		return as("DOUBLE")
	case kind == "INTEGER" && len(text) >= digitsOf32Bits:
		return as("SIGNED")
	case kind == "UNSIGNED INTEGER" && len(text) <= digitsOf32Bits:
		return as("UNSIGNED")
	case kind == "DECIMAL":
		return as(fmt.Sprintf("DECIMAL(65, %d)", min(len(fraction), 30)))
	case kind == "DATE":
		return as("DATE")
	case kind == "DATETIME" || kind == "TIME":
		return as(kind + "(6)")
	case kind == "BLOB" && strings.HasPrefix(text, varbinaryMark):
		// A line break follows each 76 characters.
		raw, err := base64.StdEncoding.DecodeString(strings.NewReplacer(varbinaryMark, "", `\n`, "", `"`, "").Replace(text))
		return Patch{Cast: "CAST(UNHEX(LEFT(%s, " + strconv.Itoa(2*len(raw)) + ")) AS BINARY)", Text: hex.EncodeToString(raw)}, err
	case kind == "BLOB" || kind == "BIT" || kind == "OPAQUE" || kind == "LONG TIME":
		return Patch{}, errors.New("its JSON holds a BIT, a BLOB or a TIME of over a day")
	}
	return Patch{}, nil
}

// varbinaryMark begins the text of a VARBINARY within JSON.
const varbinaryMark = `"base64:type15:`
